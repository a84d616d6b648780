package main

import (
	"fmt"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/loader"
)

// tcExperiments need tcx, and so Linux 6.6.
func tcExperiments(rounds int) []experiment {
	const section = "In tc mode"
	var all []experiment
	for _, w := range []workload{
		{name: "one IPv4 source, conforming", policy: oneRule("per: src, " + ample), fate: conforms},
		{name: "one IPv4 source, refused", policy: oneRule("per: src, rate: 1000pps"), fate: refused},
	} {
		all = append(all, experiment{section, w.name, func() ([]result, error) { return w.timeAtTC(rounds) }})
	}
	return append(all,
		experiment{section, "over veth, one source", func() ([]result, error) { return timeTCOverVeth("one source, refused", 1, rounds) }},
		experiment{section, "over veth, 100,000 sources", func() ([]result, error) { return timeTCOverVeth("100,000 sources, conforming", 100_000, rounds) }},
		experiment{section, "one TCP stream", func() ([]result, error) { return streamUnderALimit(rounds) }})
}

func applyIn(mode loader.Mode, bed *testbed.Bed, text string) error {
	parsed, err := parse(text)
	if err == nil {
		_, err = loader.Namespace(bed.Inside.Path()).Apply(testbed.Device, parsed, loader.Options{Mode: mode})
	}
	return err
}

func onDevice(bed *testbed.Bed, f func(ifindex int) error) error {
	return bed.Inside.Edit(testbed.Device, func(device netlink.Link) error {
		return bed.Inside.Do(func() error { return f(device.Attrs().Index) })
	})
}

func (w *workload) timeAtTC(rounds int) ([]result, error) {
	h, err := newHarness(0)
	if err != nil {
		return nil, err
	}
	defer h.Close()
	atTC := *h
	atTC.Harness, atTC.Sweep, atTC.UnderTest = h.TcHarness, h.TcHarness, h.TcUnderTest

	subject := &policed{}
	if subject.bed, err = testbed.New(); err != nil {
		return nil, err
	}
	defer subject.close()
	if err := applyIn(loader.TC, subject.bed, w.policy); err != nil {
		return nil, err
	}
	err = onDevice(subject.bed, func(ifindex int) error {
		chain, err := link.QueryPrograms(link.QueryOptions{Target: ifindex, Attach: ebpf.AttachTCXIngress})
		if err == nil {
			subject.program, err = ebpf.NewProgramFromID(chain.Programs[0].ID)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	times, err := w.race(&atTC, []contender{{doNothing, h.TcDropAll}, {clockOnly, h.TcClockOnly}, {thePolicer, subject.program}}, rounds, subject)
	if err != nil {
		return nil, err
	}
	return []result{compare(w.name, "ns", times, string(clockOnly), target{AtMost: 1.5})}, nil
}

func dropByTC(bed *testbed.Bed) error {
	h, err := newHarness(0)
	if err != nil {
		return err
	}
	defer h.Close()
	return onDevice(bed, func(ifindex int) error {
		return link.RawAttachProgram(link.RawAttachProgramOptions{Target: ifindex, Program: h.TcDropAll, Attach: ebpf.AttachTCXIngress})
	})
}

func timeTCOverVeth(work string, sources, rounds int) ([]result, error) {
	var field []limiter
	for _, l := range limiters {
		if l.name == thePolicer {
			l.dropAll, l.enforce = dropByTC, func(bed *testbed.Bed, each limit) error { return applyIn(loader.TC, bed, each.policy()) }
		}
		if l.name != nftables {
			field = append(field, l)
		}
	}
	frames, added := framesFrom(0, sources), map[string]samples{}
	for range rounds {
		for _, l := range field {
			extra, _, err := l.time(frames)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", l.name, err)
			}
			added[l.name] = append(added[l.name], extra)
		}
	}
	return []result{compare("over veth, "+work+": added time", "ns", added, hashlimit, target{AtMost: 0.5})}, nil
}

// streamUnderALimit has three veth pairs take short turns, since throughput drifts.
func streamUnderALimit(rounds int) ([]result, error) {
	const unpoliced, turnsInRound, turn = "no policer", 8, 50 * time.Millisecond
	beds := map[string]*testbed.Bed{}
	for name, mode := range map[string]loader.Mode{unpoliced: "", thePolicer: loader.TC, "native mode": loader.Native} {
		bed, err := testbed.New()
		if err != nil {
			return nil, err
		}
		defer bed.Close()
		if mode != "" {
			if err := applyIn(mode, bed, "rules: [{name: all, rate: 500gbit}]"); err != nil {
				return nil, err
			}
		}
		if err := bed.Address(); err != nil {
			return nil, err
		}
		beds[name] = bed
	}
	rates := map[string]samples{}
	for range rounds {
		turns := map[string]samples{}
		for range turnsInRound {
			for name, bed := range beds {
				bytes, took, err := bed.Transfer(turn)
				if err != nil {
					return nil, fmt.Errorf("%s: %w", name, err)
				}
				turns[name] = append(turns[name], float64(8*bytes)/float64(took))
			}
		}
		for name, s := range turns {
			rates[name] = append(rates[name], s.figure().Median)
		}
	}
	return []result{compare("one TCP stream over veth, under a limit that it never reaches", "Gbit/s", rates, unpoliced, target{AtLeast: 0.9})}, nil
}
