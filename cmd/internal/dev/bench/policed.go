package main

import (
	"cmp"
	"fmt"
	"os/exec"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

// policed is the shipped program, attached as the commands attach it, to a device of its own.
type policed struct {
	bed     *testbed.Bed
	program *ebpf.Program
}

func newPoliced(text string) (*policed, error) {
	return policedBy(func(bed *testbed.Bed) error { return applyText(bed, text) })
}

// newPolicedOnTwo has the policer on a second device too.
func newPolicedOnTwo(text string) (*policed, error) {
	return policedBy(func(bed *testbed.Bed) error {
		second := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "b1"}, PeerName: "a1"}
		parsed, err := parse(text)
		if err := cmp.Or(err, bed.Inside.Netlink.LinkAdd(second)); err != nil {
			return err
		}
		return apply(bed.Inside, testbed.Device+","+second.Name, parsed)
	})
}

// otherBinary, unless empty, is another build whose program is timed beside this one's.
var otherBinary string

func newPolicedBy(binary, text string) (*policed, error) {
	return policedBy(func(bed *testbed.Bed) error {
		return bed.Inside.Do(func() error {
			apply := exec.Command(binary, "apply", testbed.Device, "-")
			apply.Stdin = strings.NewReader(text)
			if said, err := apply.CombinedOutput(); err != nil {
				return fmt.Errorf("%s: %w: %s", binary, err, said)
			}
			return nil
		})
	})
}

func policedBy(attach func(*testbed.Bed) error) (_ *policed, err error) {
	p := &policed{}
	if p.bed, err = testbed.New(); err != nil {
		return nil, err
	}
	if err = attach(p.bed); err == nil {
		p.program, err = programOn(p.bed)
	}
	if err != nil {
		p.bed.Close()
		return nil, err
	}
	return p, nil
}

func parse(text string) (*policy.Policy, error) {
	return policy.Parse("policy", strings.NewReader(text))
}

func applyText(bed *testbed.Bed, text string) error {
	parsed, err := parse(text)
	if err != nil {
		return err
	}
	return apply(bed.Inside, testbed.Device, parsed)
}

func apply(n *testbed.Namespace, device string, p *policy.Policy) error {
	return n.Do(func() error {
		_, err := loader.Apply(device, p, loader.Options{Mode: loader.Native})
		return err
	})
}

func detach(bed *testbed.Bed) error {
	return bed.Inside.Do(func() error { return loader.Detach(testbed.Device) })
}

func programOn(bed *testbed.Bed) (*ebpf.Program, error) {
	link, err := bed.Inside.Netlink.LinkByName(testbed.Device)
	if err != nil {
		return nil, err
	}
	return ebpf.NewProgramFromID(ebpf.ProgramID(link.Attrs().Xdp.ProgId))
}

func (p *policed) close() {
	p.program.Close()
	p.bed.Close()
}

// reading is the state of a device's policer.
type reading struct {
	policy.Counters
	policy *policy.Policy
	memory uint64
	// flows are those that hold a bucket in any table.
	flows uint32
}

func read(n *testbed.Namespace, device string) (r reading, err error) {
	err = n.Do(func() error {
		view, err := loader.Open(device)
		if err != nil {
			return err
		}
		defer view.Close()
		tables, err := view.Tables()
		if err != nil {
			return err
		}
		for _, t := range tables {
			r.flows += t.Flows
		}
		r.policy, r.memory = view.Policy, view.Memory
		r.Counters, err = view.Counters()
		return err
	})
	return r, err
}

// fate is what a workload is meant to do to its packets.
type fate struct {
	name  string
	holds func(r *reading, all uint64) bool
}

func mostly(some, all uint64) bool { return some >= all-all/50 }

func (r *reading) last() *policy.RuleCounters { return &r.Rules[len(r.Rules)-1] }

var (
	conforms = fate{"conform at the last rule", func(r *reading, all uint64) bool { return mostly(r.last().Conform.Packets, all) }}
	refused  = fate{"drop at the last rule", func(r *reading, all uint64) bool { return mostly(r.last().Dropped.Packets, all) }}
	matches  = fate{"match a rule", func(r *reading, _ uint64) bool { return r.Unmatched.Packets+r.Malformed.Packets == 0 }}
	staysIn  = fate{"keep 950,000 flows live", func(r *reading, _ uint64) bool { return r.flows >= 950_000 }}
)

// check guards against timing the wrong path.
func (p *policed) check(f fate, packets uint64) error {
	r, err := read(p.bed.Inside, testbed.Device)
	if err == nil && !f.holds(&r, packets) {
		err = fmt.Errorf("%d packets were meant to %s, but left %d flows and %+v", packets, f.name, r.flows, *r.last())
	}
	return err
}
