package loader

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/xdp-policer/policer/loader/internal/hook"
	"github.com/xdp-policer/policer/loader/internal/record"
	"github.com/xdp-policer/policer/policy"
)

// Direction tells a device's two hooks apart. Each has a policy of its own.
type Direction string

// The directions.
const (
	// Ingress is what a device receives.
	Ingress Direction = "ingress"
	// Egress is what a device sends.
	Egress Direction = "egress"
)

// SplitHook takes "eth0", "eth0:ingress" or "eth0:egress" apart.
func SplitHook(name string) (device string, direction Direction) {
	if at := strings.LastIndexByte(name, ':'); at >= 0 {
		if direction = Direction(strings.ToLower(name[at+1:])); direction == Ingress || direction == Egress {
			return name[:at], direction
		}
	}
	return name, Ingress
}

// Device describes a hook of a network device, and how its policer is attached.
type Device struct {
	// Name is as in "eth0,eth1" for several devices, and Index is then that of one of them.
	Name  string
	Index int
	// Mode is empty for a device with no policer.
	Mode Mode
	// Fallback is the reason why Auto did not take native mode on ingress, if it did not.
	Fallback string
	// MaxFlows is the room of each rule that does not set its own.
	MaxFlows uint32
	// LargestFrame is the MTU plus the Ethernet header, if there is one.
	LargestFrame int
	// VLANOffload tells that the device strips VLAN tags before the policer sees them.
	VLANOffload bool
	// Observing tells that the policy is metered and counted, but not enforced.
	Observing bool
	// Unconfirmed tells that the last change is to be undone in ConfirmIn.
	Unconfirmed bool
	ConfirmIn   time.Duration

	Direction Direction
	// Kind is as in "ip link add type", with "tuntap" for a tun or tap, and "device" for hardware.
	Kind string
	// Ethernet tells that packets have an Ethernet header.
	Ethernet bool
	// Ports names a bridge's ports, with spaces between them.
	Ports string
	// Preceded tells that another tool's tc program or filter runs before the policer.
	Preceded bool
	// SkipsStackedTags tells that pcp leaves a frame with two VLAN tags unmarked.
	SkipsStackedTags bool
	Shaping          Shaping
	// ChainedBy names a device with rx-gro-list on, of whose merged frames dscp and ecn mark only
	// the first segment. It is set for a policy that marks, and only a [Change] looks beyond this device.
	ChainedBy string
	// Lags tells of one of the [Device.Members] that it still has the policy before the
	// latest, because a change is under way or was killed. The next change mends that.
	Lags bool

	// A pointer keeps Device comparable.
	members *[]Device
}

// Members describes each of several devices, in order of name. A single one is its own member.
func (d Device) Members() []Device {
	if d.members == nil {
		return []Device{d}
	}
	return slices.Clone(*d.members)
}

// Hook is the name that this package's functions take: "eth0", or "eth0:egress".
func (d Device) Hook() string {
	if d.Direction == Egress {
		return d.Name + ":" + string(Egress)
	}
	return d.Name
}

// Lookup describes a hook as it is without a policer. It needs no privileges.
func Lookup(device string) (Device, error) {
	named, err := byName(device)()
	if err != nil {
		return Device{}, err
	}
	s := &site{}
	for _, h := range named {
		s.add(&member{hook: h}, nil)
	}
	s.member = s.members[0]
	s.sort()
	return s.describe(&record.Record{}), nil
}

// MembersOf describes the devices that are named, and those that share their policer. It reads no policy.
func MembersOf(device string) ([]Device, error) {
	s, err := openSite(byName(device))
	if err != nil {
		return nil, err
	}
	defer s.current.Close()
	return s.describe(&record.Record{}).Members(), nil
}

// ErrNoDevice is matched by the error for a device that does not exist.
var ErrNoDevice = hook.ErrNoDevice

// hookFinder returns at least one hook, and all of one direction.
type hookFinder func() ([]*hook.Hook, error)

func byName(name string) hookFinder {
	return func() (hooks []*hook.Hook, err error) {
		names, direction := SplitHook(name)
		found, err := hook.ByNames(names)
		switch {
		case errors.Is(err, hook.ErrNoDevice) && strings.Contains(names, ":") && strings.Contains(names, ","):
			err = fmt.Errorf("%w; the direction comes once, as in eth0,eth1:egress", err)
		case errors.Is(err, hook.ErrNoDevice) && strings.Contains(names, ":"):
			err = fmt.Errorf("%w; after a colon comes ingress or egress", err)
		}
		for _, device := range found {
			hooks = append(hooks, &hook.Hook{Device: device, Egress: direction == Egress})
		}
		return hooks, err
	}
}

func byIndex(index int, egress bool) hookFinder { return again(hookAt(index, egress)) }

// hookAt is enough for again.
func hookAt(index int, egress bool) *hook.Hook {
	return &hook.Hook{Device: &hook.Device{Index: index}, Egress: egress}
}

// again finds hooks as they are now, whatever their names have become.
func again(hooks ...*hook.Hook) hookFinder {
	return func() (now []*hook.Hook, err error) {
		for _, h := range hooks {
			found, err := hook.ByIndex(h.Index)
			if err != nil {
				return nil, err
			}
			now = append(now, &hook.Hook{Device: found, Egress: h.Egress})
		}
		return now, nil
	}
}

func indexesOf(hooks []*hook.Hook) (indexes []int) {
	for _, h := range hooks {
		indexes = append(indexes, h.Index)
	}
	return indexes
}

// describe gives several devices the largest frame, and each drawback, that any of them has.
func (s *site) describe(r *record.Record) Device {
	need, members := s.needOf(r.Policy), make([]Device, len(s.members))
	for i, m := range s.members {
		members[i] = m.describe(r)
		members[i].Shaping, members[i].Lags = m.describeShaping(need), s.lags(m)
	}
	d := members[slices.Index(s.members, s.member)]
	if d.Fallback = r.Fallback; len(members) == 1 {
		return d
	}
	d.Name, d.Lags, d.members = s.names(), false, &members
	for _, m := range members {
		d.LargestFrame, d.VLANOffload, d.Preceded = max(d.LargestFrame, m.LargestFrame), d.VLANOffload || m.VLANOffload, d.Preceded || m.Preceded
		d.ChainedBy = cmp.Or(d.ChainedBy, m.ChainedBy)
		d.Shaping.Lacks, d.Shaping.Tight = cmp.Or(d.Shaping.Lacks, m.Shaping.Lacks), cmp.Or(d.Shaping.Tight, m.Shaping.Tight)
	}
	return d
}

func (m *member) describe(r *record.Record) Device {
	h := m.hook
	d := Device{
		Name: h.Name, Index: h.Index, Direction: Ingress, Kind: h.Kind, Ethernet: h.Ethernet,
		MaxFlows: r.MaxFlows, LargestFrame: h.MTU, Preceded: m.preceded,
	}
	if h.Egress {
		d.Direction = Egress
	}
	if h.Ethernet {
		const ethernetHeader = 14
		d.LargestFrame += ethernetHeader
	}
	if m.policed {
		d.Mode = Mode(m.slot.Mode())
	}
	d.VLANOffload = m.slot != nil && m.slot.Mode() != hook.TC && h.StripsVLANTags()
	d.SkipsStackedTags = m.slot != nil && h.Target(m.slot.Mode()).OldVLANPush
	if d.Mode == TC && !h.Egress && marksIP(r.Policy) && h.ChainsSegments() {
		d.ChainedBy = h.Name
	}
	if h.Kind == "bridge" {
		ports, _ := h.Ports() // only for advice, and a change may already be in force
		d.Ports = strings.Join(ports, " ")
	}
	d.Observing = r.Policy != nil && r.Policy.Observe
	if r.Trial != nil {
		d.Unconfirmed, d.ConfirmIn = true, max(timeLeft(r.Trial), 0)
	}
	return d
}

// describe also asks the devices that may forward to the hook, which is too slow for a reader of many.
func (w *writer) describe(r *record.Record) Device {
	d := w.site.describe(r)
	isFromTheWire := !w.hook.Egress && d.Kind == "device"
	if d.Mode != TC || d.ChainedBy != "" || isFromTheWire || !marksIP(r.Policy) {
		return d
	}
	others, _ := hook.Devices() // only for advice, and a change may already be in force
	if at := slices.IndexFunc(others, (*hook.Device).ChainsSegments); at >= 0 {
		d.ChainedBy = others[at].Name
	}
	return d
}

func marksIP(p *policy.Policy) bool {
	return p != nil && slices.ContainsFunc(p.Rules, func(r policy.Rule) bool {
		return (r.Conform.Do|r.Exceed.Do|r.Violate.Do)&(policy.MarkDSCP|policy.MarkECN) != 0
	})
}
