package main

import (
	"fmt"
	"runtime"
)

var (
	allConform   = fate{"conform, every one", func(r *reading, all uint64) bool { return r.last().Conform.Packets == all }}
	passesGroups = fate{"pass the top group", func(r *reading, all uint64) bool { return mostly(r.Groups[0].Conform.Packets, all) }}
	floodGroup   = fate{"be refused by the group", func(r *reading, all uint64) bool { return r.Groups[0].Exceed.Packets >= all/10*9 }}
)

// sharedWorkloads has CPUs meet at one bucket: two of them, and all of a larger host's.
func sharedWorkloads() []workload {
	underGroup := func(name, rate string, cpus int, f fate, atMost float64) workload {
		return workload{
			name:    "16,777,216 sources under a " + name,
			policy:  "groups: [{name: total, " + rate + "}]\n" + oneRule("per: src, rate: 1000pps, max-flows: 1048576, parent: total"),
			traffic: traffic{sources: 1 << 24, cpus: cpus}, fate: f, against: clockOnly, atMost: atMost,
			floor: floorAfterRule(2, 1<<20),
		}
	}
	const beyondAllCPUs = "rate: 1000mpps"
	on := func(cpus int) []workload {
		where := fmt.Sprintf(", %d CPUs", cpus)
		return []workload{
			{name: "one bucket, conforming" + where, policy: oneRule(beyondAllCPUs), traffic: traffic{cpus: cpus}, fate: allConform, against: oneCPU, atMost: 1.25},
			underGroup("group"+where, beyondAllCPUs, cpus, conforms, 2.4),
			underGroup("flooded group"+where, "rate: 100kpps", cpus, floodGroup, 1.8),
		}
	}
	all := append([]workload{underGroup("group", beyondAllCPUs, 1, conforms, 2.2), underGroup("flooded group", "rate: 100kpps", 1, floodGroup, 0)}, on(2)...)
	if runtime.NumCPU() > 2 {
		all = append(all, on(runtime.NumCPU())...)
	}
	return all
}
