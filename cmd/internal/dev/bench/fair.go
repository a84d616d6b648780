package main

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/cilium/ebpf"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

const benchRegulars = 10_000

// fairExperiments flood a fair bucket, and then leave one calm. The harness sends from one port.
func fairExperiments(rounds int) []experiment {
	const (
		mostMemory = 4 << 20
		guard      = ", fair: [src, sport], remember: 1h"
		// usualLength is that of the regulars' frames, unless they are the same as the harness's.
		usualLength, sameLength = 100, 0
	)
	flooded := fate{"drop, in 4 MiB", func(r *reading, all uint64) bool {
		return r.last().Dropped.Packets >= all-all/10 && r.memory <= mostMemory
	}}
	fresh := func(name string, t traffic) workload {
		return workload{name: name, policy: oneRule("rate: 10kpps" + guard), traffic: t, fate: flooded, atMost: 2.5}
	}
	learned := func(name string, t traffic, length int) workload {
		t.sources = 1 << 24
		return workload{name: "10,000 regulars, " + name, policy: oneRule("rate: 50kpps" + guard), traffic: t, fate: flooded, atMost: 3, prepare: teach(t.ipv6, length)}
	}
	calm := func(name string, t traffic) workload {
		t.sources = benchRegulars
		return workload{name: name, policy: oneRule(ample + guard), traffic: t, fate: conforms, atMost: 2, prepare: teach(t.ipv6, sameLength)}
	}

	var all []experiment
	add := func(section string, workloads ...workload) {
		for _, w := range workloads {
			w.against = clockOnly
			all = append(all, experiment{section, w.name, func() ([]result, error) { return w.time(rounds) }})
		}
	}
	add("A flooded fair bucket",
		fresh("one source", traffic{}),
		fresh("2,000 sources", traffic{sources: 2000}),
		fresh("16,777,216 sources", traffic{sources: 1 << 24}),
		learned("forged IPv4", traffic{}, usualLength),
		learned("forged IPv4, two CPUs", traffic{cpus: 2}, usualLength),
		learned("forged IPv6", traffic{ipv6: true}, usualLength),
		learned("forged IPv6, two CPUs", traffic{ipv6: true, cpus: 2}, usualLength),
		learned("forged copies of their packets", traffic{}, sameLength),
		workload{name: "16,777,216 sources, by src without remember", policy: oneRule("rate: 10kpps, fair: src"), traffic: traffic{sources: 1 << 24}, fate: flooded, atMost: 2.5},
		workload{
			name: "one child of a group, two CPUs", policy: "groups: [{name: link, rate: 10kpps, fair: children}]\n" + oneRule("parent: link"),
			traffic: traffic{cpus: 2}, fate: flooded, atMost: 2.5,
		},
	)
	add("A calm fair bucket",
		calm("10,000 IPv4 regulars", traffic{}),
		calm("10,000 IPv6 regulars", traffic{ipv6: true}),
		calm("10,000 IPv4 regulars, two CPUs", traffic{cpus: 2}),
	)
	return all
}

// teach sends from the harness's first sources, well within the rate, until all are regulars.
func teach(ipv6 bool, length int) func(*policed) error {
	const batch, pause, mostPasses = 50, 2 * time.Millisecond, 20
	return func(p *policed) error {
		frames := make([][]byte, benchRegulars)
		for n := range frames {
			address := source(uint32(n))
			if ipv6 {
				address, _ = netip.AddrFromSlice(slices.Concat(testbed.PeerIPv6.AsSlice()[:4], address.AsSlice(), testbed.PeerIPv6.AsSlice()[8:]))
			}
			frames[n] = testbed.UDP{Src: address, Length: length}.Frame()
		}
		for range mostPasses {
			for some := range slices.Chunk(frames, batch) {
				for _, frame := range some {
					if _, err := p.program.Run(&ebpf.RunOptions{Data: frame}); err != nil {
						return err
					}
				}
				time.Sleep(pause)
			}
			// Two sources may have one name.
			if r, err := read(p.bed.Inside, testbed.Device); err != nil || r.last().Regulars >= benchRegulars-5 {
				return err
			}
		}
		return errors.New("the sources did not become regulars")
	}
}
