package classify

import (
	"net/netip"
	"testing"

	"github.com/xdp-policer/policer/policy"
)

// shape is a kind of policy that users write, or that is hard to compile.
type shape struct {
	name string
	// size is the number of rules or, for one rule, of prefixes.
	size  int
	rules func(d dice, size int) []policy.Rule
}

func each(match func(d dice, i int) policy.Match) func(dice, int) []policy.Rule {
	return func(d dice, size int) []policy.Rule {
		rules := make([]policy.Rule, size)
		for i := range rules {
			rules[i].Match = match(d, i)
		}
		return rules
	}
}

func host(i int) []netip.Prefix {
	return []netip.Prefix{netip.PrefixFrom(netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)}), 32)}
}

func (d dice) ports(widest uint32) []policy.Range {
	first := d.Uint32N(65536 - widest)
	return []policy.Range{{First: first, Last: first + d.Uint32N(widest)}}
}

func mixed(d dice, _ int) policy.Match {
	return policy.Match{
		Src: d.prefixes(1, 4, 16, 28), Dst: d.prefixes(1, 4, 16, 28),
		Proto: one(pick[uint32](d, 6, 17)), DstPort: d.ports(1000),
	}
}

func mixedWithGaps(d dice, i int) policy.Match {
	m := mixed(d, i)
	switch i % 3 {
	case 0:
		m.Src = nil
	case 1:
		m.Dst = nil
	}
	return m
}

func contiguousHost(_ dice, i int) policy.Match { return policy.Match{Dst: host(i)} }

func randomHost(d dice, _ int) policy.Match { return policy.Match{Dst: d.prefixes(1, 4, 32, 32)} }

func subscriber(_ dice, i int) policy.Match {
	v6 := netip.AddrFrom16([16]byte{0x20, 1, 0xd, 0xb8, byte(i >> 16), byte(i >> 8), byte(i)})
	return policy.Match{Dst: append(host(i), netip.PrefixFrom(v6, 56))}
}

func sourceOrTarget(d dice, i int) policy.Match {
	if i%2 == 0 {
		return policy.Match{Src: d.prefixes(1, 4, 32, 32)}
	}
	return randomHost(d, i)
}

var shapes = []shape{
	{"ten rules", 10, each(mixedWithGaps)},
	{"mixed", 1000, each(mixed)},
	{"mixed with keys left out", 1000, each(mixedWithGaps)},
	{"contiguous hosts", 100_000, each(contiguousHost)},
	{"random hosts", 100_000, each(randomHost)},
	{"subscribers", 200_000, each(subscriber)},
	{"services before subscribers", 200_000, each(func(d dice, i int) policy.Match {
		if i < 20 {
			return policy.Match{Proto: one(d.proto()), DstPort: d.ports(2)}
		}
		return subscriber(d, i)
	})},
	{"one list of IPv6 hosts", 1_000_000, func(d dice, size int) []policy.Rule {
		return []policy.Rule{{Match: policy.Match{Src: d.prefixes(size, 16, 128, 128)}}}
	}},
	{"two lists in one rule", 1_000_000, func(d dice, size int) []policy.Rule {
		return []policy.Rule{{Match: policy.Match{Src: d.prefixes(size/2, 4, 24, 32), Dst: d.prefixes(size/2, 4, 24, 32)}}}
	}},
	{"sources and targets", 200_000, each(sourceOrTarget)},
	{"overlapping", 200_000, each(func(d dice, _ int) policy.Match {
		return policy.Match{Src: d.prefixes(1, 4, 8, 32), Dst: d.prefixes(1, 4, 8, 32), DstPort: d.ports(30000)}
	})},
	{"overlapping everywhere", 200_000, each(func(d dice, _ int) policy.Match {
		return policy.Match{Src: d.prefixes(1, 4, 0, 4), SrcPort: d.ports(30000), DstPort: d.ports(30000), Length: d.ports(30000)}
	})},
	{"every key", 200_000, each(func(d dice, _ int) policy.Match {
		m := d.match(4)
		m.Length = d.ports(100)
		return m
	})},
}

func BenchmarkCompile(b *testing.B) {
	for _, s := range shapes {
		b.Run(s.name, func(b *testing.B) {
			d := seeded(1)
			rules := s.rules(d, s.size)
			b.ReportAllocs()
			var table *Table
			for b.Loop() {
				table = mustCompile(b, rules, defaultSlack)
			}
			b.ReportMetric(float64(len(table.Data))/(1<<20), "MiB")
			b.ReportMetric(float64(table.Trees), "trees")
			b.ReportMetric(float64(table.Depth), "depth")
			b.ReportMetric(meanSteps(table, rules), "steps/match")
		})
	}
}

func meanSteps(table *Table, rules []policy.Rule) float64 {
	d := seeded(2)
	var total, matched float64
	for range 2000 {
		if rule, steps := walk(table, d.probe(rules)); rule >= 0 {
			total += float64(steps)
			matched++
		}
	}
	return total / matched
}
