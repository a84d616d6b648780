// Package loader attaches a policer to a network device, changes its policy
// and reads what it has done.
//
// The kernel holds all state, so policing goes on after the process exits, and
// any later process can take it up. Every change takes effect in one step, or
// not at all.
//
// A device is named as "eth0" or "eth0:ingress" for what it receives, and as
// "eth0:egress" for what it sends. These two hooks share nothing.
//
// Several devices, as in "eth0,eth1" or "eth0,eth1:egress", get one policer, with one
// set of buckets, lists and counters. The name of any of them then reaches it. A change
// that needs a new program takes effect on one of them after another.
//
// Functions act in the network namespace of the calling thread, and the methods
// of a [Namespace] in that one. All need CAP_SYS_ADMIN; those that change a
// device need CAP_NET_ADMIN too. For want of these, they return an error that
// matches [os.ErrPermission].
package loader

import (
	"cmp"
	"errors"
	"time"

	"github.com/xdp-policer/policer/loader/internal/hook"
	"github.com/xdp-policer/policer/policy"
)

// Mode is where in a packet's path the policer runs.
type Mode string

// The modes.
const (
	// Auto is Native where the driver allows it and it sees frames as they were on
	// the wire, and TC elsewhere.
	Auto Mode = "auto"
	// Native runs in the driver, before the kernel allocates anything for a packet.
	Native Mode = "native"
	// Generic is XDP on any Ethernet device. It is slower, and counts a merged frame as one packet.
	Generic Mode = "generic"
	// TC works on any device and in both directions, beside other tools' programs.
	// It counts a merged frame as its segments.
	TC Mode = "tc"
)

func (m Mode) isChosen() bool { return m != "" && m != Auto }

// Options adjust a change. The zero value suits most.
type Options struct {
	// Mode is for a device that has no policer yet. The default is Auto.
	Mode Mode
	// MaxFlows is the room of each rule that does not set its own. Zero keeps
	// the device's, which starts as [policy.DefaultMaxFlows].
	MaxFlows uint32
	// DryRun checks and describes the change without making it.
	DryRun bool
	// ConfirmWithin makes the change provisional: see [AwaitConfirm].
	ConfirmWithin time.Duration
	// Index, unless zero, picks a single device whatever its name has become. The name
	// then gives only the direction.
	Index int
}

// Change describes what a call did.
type Change struct {
	// Before is empty if the device had no policer. In After, shares of the
	// link's speed have become rates.
	Before, After *policy.Policy
	// Attached tells that the device, or one of several, had no policer.
	Attached bool
	// Reloaded tells that the change needed a new program, not just a map update.
	Reloaded bool
	Device   Device
	// InstalledFQ and RemovedFQ tell that fq took the place of the default qdisc, or gave it back.
	InstalledFQ, RemovedFQ bool
	// A pointer keeps Change comparable.
	lists *[]ListChange
}

// Lists are those whose entries changed.
func (c *Change) Lists() []ListChange {
	if c.lists == nil {
		return nil
	}
	return *c.lists
}

// Attach gives a device a policer with an empty policy. A policer that is
// there keeps its policy, and is brought up to this release.
func Attach(device string, o Options) (*Change, error) {
	return Update(device, o, func(*policy.Policy) error { return nil })
}

// Apply replaces a device's policy, and attaches first if need be. A rule keeps
// its counters while it keeps its name, and its buckets while it also keeps its
// kind of meter, its flow key and its room.
// It reads the file of each list whose Entries are nil, as [policy.Policy.ReadLists] does.
func Apply(device string, p *policy.Policy, o Options) (*Change, error) {
	return update(device, o, func(*policy.Policy) (*policy.Policy, error) {
		after := p.Clone()
		return after, after.ReadLists(".")
	})
}

// Update applies the policy that edit makes of a copy of the one in force. No
// other writer comes between. If edit fails, nothing changes.
func Update(device string, o Options, edit func(*policy.Policy) error) (*Change, error) {
	return update(device, o, func(before *policy.Policy) (*policy.Policy, error) {
		after := before.Clone()
		return after, edit(after)
	})
}

// Detach removes a device's policer, of whatever release. It does nothing if
// there is none. Devices that are not named keep a policer that they share.
func Detach(device string) error {
	named, err := byName(device)()
	if err != nil {
		return err
	}
	for _, h := range named {
		err = errors.Join(err, detach(h))
	}
	return err
}

func detach(h *hook.Hook) error {
	w, err := lockSite(again(h))
	if err != nil {
		return err
	}
	defer w.close()
	// This hook may be the only one to lead to the latest program.
	if _, err := w.moveOn(w.those(func(m *member) bool { return m != w.member && w.lags(m) })); err != nil {
		return err
	}
	return w.detach(w.member)
}

func update(device string, o Options, next func(*policy.Policy) (*policy.Policy, error)) (*Change, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	find := byName(device)
	if _, direction := SplitHook(device); o.Index != 0 {
		find = byIndex(o.Index, direction == Egress)
	}
	w, err := lockSite(find)
	if err != nil {
		return nil, err
	}
	defer w.close()
	prepare := w.mend
	if o.DryRun {
		prepare = w.checkNoStray
	}
	if err := prepare(); err != nil {
		return nil, err
	}
	return w.update(o, next)
}

// update is the one path that every change of a policy takes.
func (w *writer) update(o Options, next func(*policy.Policy) (*policy.Policy, error)) (*Change, error) {
	before, err := w.settled(o)
	if err != nil {
		return nil, err
	}

	after := *before
	after.MaxFlows = cmp.Or(o.MaxFlows, before.MaxFlows)
	if after.Policy, err = next(before.Policy); err != nil {
		return nil, err
	}
	if err := after.Policy.SetLinkSpeed(w.speed()); err != nil {
		return nil, err
	}
	if err := after.Policy.Validate(); err != nil {
		return nil, err
	}
	if err := cmp.Or(w.checkShaping(after.Policy), w.checkMark(after.Policy)); err != nil {
		return nil, err
	}

	refills, err := w.planRefills(before.Policy, after.Policy)
	if err != nil {
		return nil, err
	}
	change := &Change{Before: before.Policy, After: after.Policy, Attached: len(w.newcomers()) > 0, lists: &refills}
	switch w.reloaded = false; {
	case o.DryRun:
		err = checkSize(&after)
	case o.ConfirmWithin > 0:
		err = w.enforceOnTrial(&after, o)
	default:
		err = w.enforce(&after, o.Mode)
	}
	if err != nil {
		return nil, err
	}
	change.Device, change.Reloaded, change.InstalledFQ, change.RemovedFQ = w.describe(&after), w.reloaded, w.installedFQ, w.removedFQ
	return change, nil
}

func (o Options) check() error {
	switch {
	case o.Mode.isChosen() && o.Mode != Native && o.Mode != Generic && o.Mode != TC:
		return invalidf("mode %q is unknown: use auto, native, generic or tc", o.Mode)
	case o.MaxFlows > policy.MaxFlows:
		return invalidf("max-flows %d is above the limit of %d", o.MaxFlows, policy.MaxFlows)
	case o.ConfirmWithin < 0:
		return invalidf("the time to confirm within, %v, is negative", o.ConfirmWithin)
	}
	return nil
}

// ErrNotAttached is matched by the error for a device that has no policer.
var ErrNotAttached = errors.New("no policer")
