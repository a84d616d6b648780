package main

// fairExperiments flood a fair bucket. The harness sends from one port.
func fairExperiments(rounds int) []experiment {
	const mostMemory = 4 << 20
	flooded := fate{"drop, in 4 MiB", func(r *reading, all uint64) bool {
		return r.last().Dropped.Packets >= all-all/10 && r.memory <= mostMemory
	}}
	guarded := oneRule("rate: 10kpps, fair: [src, sport], remember: 1h")
	children := "groups: [{name: link, rate: 10kpps, fair: children}]\n" + oneRule("parent: link")

	var all []experiment
	for _, w := range []workload{
		{name: "one source", policy: guarded},
		{name: "2,000 sources", policy: guarded, traffic: traffic{sources: 2000}},
		{name: "16,777,216 sources", policy: guarded, traffic: traffic{sources: 1 << 24}},
		{name: "16,777,216 sources, two CPUs", policy: guarded, traffic: traffic{sources: 1 << 24, cpus: 2}},
		{name: "16,777,216 IPv6 sources, two CPUs", policy: guarded, traffic: traffic{sources: 1 << 24, ipv6: true, cpus: 2}},
		{name: "16,777,216 sources, by src alone", policy: oneRule("rate: 10kpps, fair: src, remember: 1h"), traffic: traffic{sources: 1 << 24}},
		{name: "one child of a group, two CPUs", policy: children, traffic: traffic{cpus: 2}},
	} {
		w.fate, w.against, w.atMost = flooded, clockOnly, 2.5
		all = append(all, experiment{"A flooded fair bucket", w.name, func() ([]result, error) { return w.time(rounds) }})
	}
	return all
}
