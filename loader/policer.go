package loader

import (
	"cmp"
	"errors"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/loader/internal/heap"
	"github.com/xdp-policer/policer/loader/internal/hook"
	"github.com/xdp-policer/policer/loader/internal/instance"
	"github.com/xdp-policer/policer/loader/internal/record"
	"github.com/xdp-policer/policer/policy"
)

// Policer is a read-only view of a device's policer. Its fields are as of
// [Open]; its methods read the live state of those rules. It is not safe for
// concurrent use.
type Policer struct {
	Device Device
	// Policy must not be changed while the view is in use.
	Policy *policy.Policy
	// Memory is the kernel memory of the program and its maps, in bytes.
	Memory uint64

	instance *instance.Instance
	policyID ebpf.MapID
	entries  []*policy.Rule
	named    map[string]int
	heap     *heap.Heap
	now      func() uint64
}

// Devices lists the hooks that have a policer, as [Device.Hook] names them, with
// each device's ingress first. A policer on several devices is listed once, as "eth0,eth1".
func Devices() ([]string, error) {
	devices, err := hook.Devices()
	if err != nil {
		return nil, err
	}
	type hookID struct {
		index  int
		egress bool
	}
	var names []string
	listed := map[hookID]bool{}
	for _, device := range devices {
		for _, egress := range []bool{false, true} {
			if listed[hookID{device.Index, egress}] {
				continue
			}
			s, err := openSite(byIndex(device.Index, egress))
			switch {
			case errors.Is(err, hook.ErrNoDevice):
			case err != nil:
				return nil, err
			case s.current != nil:
				if len(s.strays()) > 0 {
					s.members = []*member{s.member}
				}
				for _, m := range s.members {
					listed[hookID{m.hook.Index, egress}] = true
				}
				names = append(names, s.String())
				s.current.Close()
			}
		}
	}
	return names, nil
}

// Open reads a device's policy from the kernel. It waits for no writer.
func Open(device string) (_ *Policer, err error) {
	s, err := openPoliced(byName(device))
	if err != nil {
		return nil, err
	}
	in := s.current
	defer in.CloseOnError(&err)
	// An edit between this and the reading only makes the view seem outdated. An id that
	// cannot be read does the same.
	id, _ := in.PolicyID()
	if err := s.read(); err != nil {
		return nil, err
	}
	p := viewOf(in, kernelNow)
	p.Device, p.policyID = s.describe(in.Record), id
	p.Memory, err = in.Memory()
	return p, err
}

// IsCurrent reports whether a view from [Open] still has the policy that is in force under
// its device's name. It is far cheaper than opening a large policy again.
func (p *Policer) IsCurrent() bool { return isInForce(byName(p.Device.Hook()), p.policyID) }

// openPoliced is openSite for a hook that must have a policer.
func openPoliced(find hookFinder) (*site, error) {
	s, err := openSite(find)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(s.checkPoliced(), s.checkNoStray()); err != nil {
		s.current.Close()
		return nil, err
	}
	return s, nil
}

func viewOf(in *instance.Instance, now func() uint64) *Policer {
	return &Policer{
		Policy: in.Record.Policy, instance: in, entries: record.Entries(in.Record.Policy),
		heap: heap.Open(in.Pages(), unix.PROT_READ), now: now,
	}
}

// Close releases the view. Policing goes on.
func (p *Policer) Close() error {
	p.heap.Close()
	p.instance.Close()
	return nil
}
