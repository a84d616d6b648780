package loader

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/loader/internal/hook"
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

	instance *instance
	entries  []*policy.Rule
	named    map[string]int
	heap     *heap
	now      func() uint64
}

// Devices lists the hooks that have a policer, as [Device.Hook] names them, with
// each device's ingress first.
func Devices() ([]string, error) {
	devices, err := hook.Devices()
	if err != nil {
		return nil, err
	}
	var names []string
	for _, device := range devices {
		for _, egress := range []bool{false, true} {
			s, err := openSite(byIndex(device.Index, egress))
			switch {
			case errors.Is(err, hook.ErrNoDevice):
			case err != nil:
				return nil, err
			case s.current != nil:
				names = append(names, s.hook.String())
				s.current.close()
			}
		}
	}
	return names, nil
}

// Open reads a device's policy from the kernel. It waits for no writer.
func Open(device string) (_ *Policer, err error) {
	s, err := openSite(byName(device))
	if err != nil {
		return nil, err
	}
	in := s.current
	if in == nil {
		return nil, cmp.Or(s.checkNoForeignXDP(), fmt.Errorf("%s has %w", s.hook, ErrNotAttached))
	}
	defer in.closeOnError(&err)
	if err := in.read(s.hook.String()); err != nil {
		return nil, err
	}
	p := in.view(kernelNow)
	p.Device = s.describe(in.record)
	p.Memory, err = in.memory()
	return p, err
}

func (in *instance) view(now func() uint64) *Policer {
	return &Policer{Policy: in.record.policy, instance: in, entries: entries(in.record.policy), now: now}
}

// Close releases the view. Policing goes on.
func (p *Policer) Close() error {
	p.unmapState()
	p.instance.close()
	return nil
}

func (p *Policer) mapState() error {
	if p.instance.stamp.Layout != layoutVersion {
		return fmt.Errorf("the policer on %s is from an earlier release, whose counters and buckets this one cannot read: attach again to take it over",
			p.Device.Hook())
	}
	if p.heap == nil {
		p.heap = newHeap(p.instance.maps[bpfMapPolicerHeap], unix.PROT_READ)
	}
	return nil
}

func (p *Policer) unmapState() {
	if p.heap != nil {
		p.heap.close()
		p.heap = nil
	}
}

func (in *instance) memory() (uint64, error) {
	// An array that can be mapped takes whole pages, and one more for its header.
	mappable := func(bytes int) uint64 {
		page := os.Getpagesize()
		return uint64((bytes+page-1)/page+1) * uint64(page)
	}
	program, err := in.program.Info()
	if err != nil {
		return 0, err
	}
	total, _ := program.Memlock()
	code, _ := program.JitedSize()
	total += uint64(code) + mappable(in.capacity)
	for name, m := range in.maps {
		if name == pageMap {
			continue
		}
		info, err := m.Info()
		if err != nil {
			return 0, err
		}
		own, _ := info.Memlock()
		total += own
	}
	if list := in.maps[bpfMapPolicerHeap]; list != nil {
		for number := range list.MaxEntries() {
			var page ebpf.MapID
			if list.Lookup(number, &page) == nil {
				total += mappable(int(pageBytes))
			}
		}
	}
	return total, nil
}
