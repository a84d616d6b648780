package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/cilium/ebpf"

	"github.com/xdp-policer/policer/loader"
)

// shapingExperiments time private copies of the tc program, since a policy that delays
// attaches only where the kernel has fq. The harness reads the clock for them.
func shapingExperiments(rounds int) []experiment {
	const (
		// Packets come faster than these rates, but not for long enough to reach max-delay.
		waits    = "rate: 2mpps, burst: 1, exceed: delay, max-delay: 5s"
		allWait  = "rate: 4pps, burst: 1, exceed: delay, max-delay: 5s, queue: fifo"
		policing = "policing"
	)
	var all []experiment
	add := func(name, shaped string, against yardstick, other string, sources uint32, atMost float64) {
		all = append(all, experiment{"Shaping", name, func() ([]result, error) {
			times, err := timeShaper(shaped, against, other, sources, rounds)
			if err != nil {
				return nil, err
			}
			return []result{compare(name, "ns", times, string(against), target{AtMost: atMost})}, nil
		}})
	}
	add("a departure, fifo", oneRule("per: src, queue: fifo, "+waits), policing, oneRule("per: src, "+ample), 1, 1.3)
	add("a departure, codel", oneRule("per: src, "+waits), policing, oneRule("per: src, "+ample), 1, 1.5)
	add("a departure, the last of 100,000 subscribers", hostRules(100_000, waits), singleOne, hostRules(1, waits), 1, 1.3)
	add("a departure, fifo, 100,000 subscribers all busy", hostRules(100_000, allWait), policing, hostRules(100_000, ample), 100_000, 1.3)
	return append(all, experiment{"Shaping", "5,000 shaped subscribers", func() ([]result, error) { return weighSubscribers(min(rounds, slowRounds)) }})
}

// weighSubscribers leaves out fq, and the packets that wait in it.
func weighSubscribers(rounds int) ([]result, error) {
	p, err := parse("groups: [{name: tower, rate: 10gbit, fair: children}]\n" + hostRules(5000, "rate: 100mbit, exceed: delay, parent: tower"))
	if err != nil {
		return nil, err
	}
	var mebibytes samples
	for range rounds {
		var shaper *loader.Simulator
		bytes, err := weigh(func() (err error) {
			shaper, err = loader.NewTCSimulator(p, 0, true)
			return err
		})
		if shaper != nil {
			shaper.Close()
		}
		if err != nil {
			return nil, err
		}
		mebibytes = append(mebibytes, bytes/(1<<20))
	}
	return []result{alone("5,000 shaped subscribers", "MiB", mebibytes, 16)}, nil
}

func timeShaper(shaped string, against yardstick, other string, sources uint32, rounds int) (map[string]samples, error) {
	h, err := newHarness(0)
	if err != nil {
		return nil, err
	}
	defer h.Close()
	atTC := *h
	atTC.Harness, atTC.UnderTest = h.TcClockHarness, h.TcUnderTest

	var field []contender
	var shaper *loader.Simulator
	for i, name := range []yardstick{against, thePolicer} {
		p, err := parse([]string{other, shaped}[i])
		if err != nil {
			return nil, err
		}
		if shaper, err = loader.NewTCSimulator(p, 0, true); err != nil {
			return nil, err
		}
		defer shaper.Close()
		program, err := newestProgram()
		if err != nil {
			return nil, err
		}
		defer program.Close()
		field = append(field, contender{name, program})
	}
	times := map[string]samples{}
	for range rounds {
		for _, c := range field {
			took, err := atTC.time(c.program, traffic{sources: sources}, timedPackets)
			if err != nil {
				return nil, err
			}
			times[string(c.name)] = append(times[string(c.name)], took)
		}
	}
	return times, checkDelayed(shaper, uint64(rounds)*timedPackets)
}

// checkDelayed guards against timing the wrong path, or another's program.
func checkDelayed(shaper *loader.Simulator, sent uint64) error {
	counters, err := shaper.Counters()
	var delayed uint64
	for i := range counters.Rules {
		delayed += counters.Rules[i].Delayed.Packets
	}
	if err == nil && delayed < sent/2 {
		err = fmt.Errorf("most of %d packets were meant to be delayed, but %d were", sent, delayed)
	}
	return err
}

func newestProgram() (*ebpf.Program, error) {
	var id ebpf.ProgramID
	for {
		next, err := ebpf.ProgramGetNextID(id)
		if errors.Is(err, os.ErrNotExist) {
			return ebpf.NewProgramFromID(id)
		}
		if err != nil {
			return nil, err
		}
		id = next
	}
}
