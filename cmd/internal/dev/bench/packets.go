package main

import (
	"fmt"

	"github.com/cilium/ebpf"
)

// yardstick is what a workload's target is a multiple of.
type yardstick string

const (
	doNothing  yardstick = "nothing"
	clockOnly  yardstick = "clock-only"
	lruHash    yardstick = "LRU hash"
	lpmTrie    yardstick = "LPM lookup"
	singleOne  yardstick = "one rule"
	oneCPU     yardstick = "one CPU"
	leastWork  yardstick = "floor"
	oneDevice  yardstick = "one device"
	otherBuild yardstick = "other build"
)

// workload is a policy and traffic to time through BPF_PROG_TEST_RUN.
type workload struct {
	name    string
	policy  string
	traffic traffic
	fate    fate
	against yardstick
	// atMost is the target, or 0 for none.
	atMost float64
	// lruRate adds the LRU program, at so many packets a second for each source.
	lruRate uint64
	// single is the policy of the "one rule" yardstick.
	single string
	// sweeps is how many packets a program gets from every source right before each timing.
	sweeps int
	// floor, unless nil, adds a program that only makes the same loads.
	floor *floor
	// prepare, unless nil, brings the policer into the state that is to be timed.
	prepare func(*policed) error
}

func packetExperiments(rounds int) []experiment {
	const (
		perSource = "per: src, " + ample
		perFlow   = "per: flow, " + ample
		large     = ", max-flows: 1048576"
	)
	flood := func(name string, t traffic, rate uint64, f fate, atMost float64) workload {
		return workload{
			name: name, policy: oneRule(fmt.Sprintf("per: src, rate: %dpps", rate) + large), traffic: t,
			fate: f, against: lruHash, atMost: atMost, lruRate: rate,
		}
	}
	plain := func(name, settings string, t traffic, f fate, atMost float64) workload {
		return workload{name: name, policy: oneRule(settings), traffic: t, fate: f, against: clockOnly, atMost: atMost}
	}
	meter := func(name, settings string, atMost float64) workload {
		return plain(name, "per: src, rate: 100gbit"+settings, traffic{}, conforms, atMost)
	}
	// Buckets refill while the other programs run, so each round has to make the flows live again.
	live := flood("1,000,000 live flows at 1pps", traffic{sources: 1_000_000}, 1, staysIn, 0.7)
	live.sweeps, live.floor = 2, floorAfterRule(2, 64<<20)
	hosts := hostRules(100_000, ample)
	subscribers := func(name string, cpus int) workload {
		return workload{
			name: name, policy: towers(5000), traffic: traffic{sources: 5000, cpus: cpus},
			fate: passesGroups, against: clockOnly, atMost: 2.8, floor: floorAmong(5000, 3),
		}
	}

	var all []experiment
	add := func(section string, workloads ...workload) {
		for _, w := range workloads {
			all = append(all, experiment{section, w.name, func() ([]result, error) { return w.time(rounds) }})
		}
	}
	add("One flow",
		workload{name: "one IPv4 source, conforming", policy: oneRule(perSource), fate: conforms, against: clockOnly, atMost: 1.3, lruRate: 200e6, floor: floorAfterRule(1, cacheLine)},
		workload{name: "one IPv4 source, refused", policy: oneRule("per: src, rate: 1000pps"), fate: refused, against: clockOnly, atMost: 1.3, lruRate: 1000},
		plain("one IPv6 source, conforming", perSource, traffic{ipv6: true}, conforms, 0),
		plain("one IPv4 5-tuple, conforming", perFlow, traffic{}, conforms, 0),
		plain("one IPv4 pair of addresses, conforming", "per: [src, dst], "+ample, traffic{}, conforms, 0),
		plain("one IPv6 5-tuple, conforming", perFlow, traffic{ipv6: true}, conforms, 1.6),
		plain("one IPv6 5-tuple, refused", "per: flow, rate: 1000pps", traffic{ipv6: true}, refused, 1.6),
		plain("one source on two CPUs, refused", "per: src, rate: 1000pps", traffic{cpus: 2}, refused, 1.5),
		plain("one source on two CPUs, conforming", perSource, traffic{cpus: 2}, conforms, 0),
		workload{name: "one source, a policer on two devices", policy: oneRule(perSource), fate: conforms, against: oneDevice, atMost: 1.05},
	)
	add("Many flows",
		flood("1,000 sources at 1000pps", traffic{sources: 1000}, 1000, matches, 0),
		flood("100,000 sources at 1000pps", traffic{sources: 100_000}, 1000, conforms, 0),
		flood("1,000,000 sources at 1000pps", traffic{sources: 1_000_000}, 1000, conforms, 0),
		flood("16,777,216 sources at 1000pps", traffic{sources: 1 << 24}, 1000, conforms, 0.2),
		flood("16,777,216 sources at 1000pps, two CPUs", traffic{sources: 1 << 24, cpus: 2}, 1000, conforms, 0),
		flood("1,048,576 Zipf sources at 1000pps", traffic{sources: 1 << 20, zipf: true}, 1000, matches, 0),
		live,
		plain("16,777,216 IPv6 5-tuples at 1000pps", "per: flow, rate: 1000pps"+large, traffic{sources: 1 << 24, ipv6: true}, conforms, 0),
	)
	add("Many rules",
		workload{name: "1,000 mixed rules, the last matching", policy: mixedRules(1000, perSource), fate: conforms, against: singleOne, single: oneRule(perSource), atMost: 1.3},
		workload{name: "100,000 host rules, the last matching", policy: hosts, fate: conforms, against: singleOne, single: hostRules(1, ample), atMost: 1.3},
		workload{name: "100,000 host rules, all matching", policy: hosts, traffic: traffic{sources: 100_000}, fate: matches, against: lpmTrie, atMost: 0.55, floor: floorAmong(100_000, 1)},
		subscribers("5,000 busy subscribers under two levels of fair groups", 1),
		subscribers("5,000 busy subscribers under two levels of fair groups, two CPUs", 2),
	)
	add("Match keys", contentWorkloads()...)
	add("Meters",
		plain("one bucket for the rule", ample, traffic{}, conforms, 0),
		plain("token bucket at an awkward rate", "per: src, rate: 123456789012bit", traffic{}, conforms, 0),
		meter("leaky bucket", ", algorithm: leaky-bucket", 0),
		meter("RFC 2697", ", excess-burst: 1mb", 1.6),
		meter("RFC 2698", ", peak-rate: 200gbit", 1.6),
		meter("RFC 4115", ", excess-rate: 100gbit", 1.6),
		meter("fixed window", ", algorithm: fixed-window, window: 10ms", 1.6),
		meter("sliding window", ", algorithm: sliding-window, window: 10ms", 1.6),
		meter("token bucket with a ban, conforming", ", ban: 10m", 0),
		plain("token bucket with a ban, banned", "per: src, rate: 1000pps, ban: 10m", traffic{}, refused, 0),
		meter("token bucket and a DSCP mark", ", conform: dscp af11", 0),
		workload{name: "a rule under three groups", policy: threeGroups + oneRule(perSource+", parent: subnet"), fate: conforms, against: clockOnly, atMost: 2.5},
	)
	add("Shared buckets", sharedWorkloads()...)
	return all
}

// contender is a program in a workload.
type contender struct {
	name    yardstick
	program *ebpf.Program
}

// trafficFor is the same for all contenders, but for the one that has a single CPU.
func (w *workload) trafficFor(c contender) traffic {
	t := w.traffic
	if c.name == oneCPU {
		t.cpus = 1
	}
	return t
}

func (w *workload) time(rounds int) ([]result, error) {
	h, err := newHarness(w.lruRate)
	if err != nil {
		return nil, err
	}
	defer h.Close()
	newSubject := newPoliced
	if w.against == oneDevice {
		newSubject = newPolicedOnTwo
	}
	subject, err := newSubject(w.policy)
	if err != nil {
		return nil, err
	}
	defer subject.close()
	if w.prepare != nil {
		if err := w.prepare(subject); err != nil {
			return nil, err
		}
	}

	field := []contender{{doNothing, h.Nothing}, {clockOnly, h.ClockOnly}}
	if w.lruRate > 0 {
		field = append(field, contender{lruHash, h.Lru})
	}
	if w.against == lpmTrie {
		if err := h.fillTrie(); err != nil {
			return nil, err
		}
		field = append(field, contender{lpmTrie, h.Lpm})
	}
	if w.against == singleOne {
		single, err := newPoliced(w.single)
		if err != nil {
			return nil, err
		}
		defer single.close()
		field = append(field, contender{singleOne, single.program})
	}
	if w.against == oneCPU || w.against == oneDevice {
		single, err := newPoliced(w.policy)
		if err != nil {
			return nil, err
		}
		defer single.close()
		field = append(field, contender{w.against, single.program})
	}
	if w.floor != nil {
		least, err := w.floor.load()
		if err != nil {
			return nil, err
		}
		defer least.Close()
		field = append(field, contender{leastWork, least.LeastWork})
	}
	if otherBinary != "" {
		other, err := newPolicedBy(otherBinary, w.policy)
		if err != nil {
			return nil, err
		}
		defer other.close()
		field = append(field, contender{otherBuild, other.program})
	}
	times, err := w.race(h, append(field, contender{thePolicer, subject.program}), rounds, subject)
	if err != nil {
		return nil, err
	}
	return []result{compare(w.name, "ns", times, string(w.against), target{AtMost: w.atMost})}, nil
}

const timedPackets = 300_000

// race has the programs take turns. The policer's is the last of each round.
func (w *workload) race(h *harness, field []contender, rounds int, subject *policed) (map[string]samples, error) {
	times := map[string]samples{}
	var sent uint64
	for round := range rounds {
		for _, c := range field {
			warm, err := w.warmUp(h, c, round == 0)
			if err != nil {
				return nil, err
			}
			took, err := h.time(c.program, w.trafficFor(c), timedPackets)
			if err != nil {
				return nil, err
			}
			times[string(c.name)] = append(times[string(c.name)], took)
			if c.name == thePolicer {
				sent += warm + timedPackets*w.traffic.streams()
			}
		}
		if round == 0 || round == rounds-1 || w.sweeps > 0 {
			if err := subject.check(w.fate, sent); err != nil {
				return nil, err
			}
		}
	}
	return times, nil
}

// warmUp fills a program's table and the caches, and returns how many packets that took.
func (w *workload) warmUp(h *harness, c contender, isFirst bool) (uint64, error) {
	const leadIn, largestTable = 100_000, 1 << 20
	if c.name == doNothing || c.name == clockOnly {
		return 0, nil
	}
	sweeps, some := w.sweeps, w.traffic
	if isFirst {
		sweeps++
	}
	some.sources = min(max(some.sources, 1), largestTable)
	for range sweeps {
		if err := h.sweep(c.program, some); err != nil {
			return 0, err
		}
	}
	_, err := h.time(c.program, w.trafficFor(c), leadIn)
	return uint64(sweeps)*uint64(some.sources) + leadIn*w.traffic.streams(), err
}
