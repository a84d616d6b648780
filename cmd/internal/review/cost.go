package review

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/internal/packets"
	"github.com/xdp-policer/policer/policy"
)

// MemoryWarnings is empty unless the policy takes more than 1 GiB of kernel memory.
func MemoryWarnings(p *policy.Policy, bytes uint64) []string {
	if bytes <= 1<<30 {
		return nil
	}
	var tables []*policy.Rule
	for _, list := range [][]policy.Rule{p.Groups, p.Rules} {
		for i := range list {
			if r := &list[i]; r.Per != (policy.FlowKey{}) || r.Fair != (policy.Fairness{}) {
				tables = append(tables, r)
			}
		}
	}
	room := func(r *policy.Rule) uint32 { return cmp.Or(r.MaxFlows, policy.DefaultMaxFlows) }
	slices.SortStableFunc(tables, func(a, b *policy.Rule) int { return cmp.Compare(room(b), room(a)) })
	var names []string
	for _, r := range tables[:min(len(tables), report.MostNames)] {
		names = append(names, r.Name)
	}
	remedy := "every rule has counters on each CPU, so use fewer rules, such as one with per in place of many"
	if names != nil {
		remedy = "lower max-flows in " + report.SomeOf(names, len(tables)) + ", or give fewer rules a table of flows"
	}
	return []string{"the policy takes " + humanize.IBytes(bytes) + " of kernel memory, even with no traffic: " + remedy}
}

// The classifier sorts rules by a field that tells them apart. Rules that no field
// does are split among many trees, which take long to build and which a packet
// walks one by one. Compiling them to find out takes seconds, so a sample is asked.
const (
	leastTangled = 10_000
	// crowd is how many rules may overlap one in a field that still tells it apart.
	crowd = 512
	// tangledFields is how many fields must cut across other rules' values.
	tangledFields = 3

	probes, sampled = 100, 2000
)

func (v *reviewer) checkTangle() {
	if len(v.Rules) < leastTangled {
		return
	}
	var maker packets.Maker
	random := rand.New(rand.NewPCG(1, 1))
	sample, origins := make([]packets.Box, sampled), make([]int, sampled)
	for i := range sample {
		origins[i] = random.IntN(len(v.Rules))
		sample[i] = maker.Append(nil, &v.Rules[origins[i]].Match)[0]
	}
	count, example := 0, 0
	for i := range probes {
		if isTangled(&sample[i], sample[probes:], crowd*sampled/len(v.Rules)) {
			count, example = count+len(v.Rules)/probes, origins[i]
		}
	}
	if r := &v.Rules[example]; count >= leastTangled {
		v.add(r, nil, "about %s rules, such as %s, overlap many others in every field that they test, so the policy takes seconds to load, "+
			"its lookup table up to hundreds of MiB, and each packet many steps: give each rule an address or port of its own", humanize.Comma(int64(count)), r.Name)
	}
}

func isTangled(b *packets.Box, others []packets.Box, few int) bool {
	crossing := 0
	for f := packets.Kind + 1; f < packets.Fields; f++ {
		if b.Sets[f] == nil {
			continue
		}
		same, across := 0, 0
		for i := range others {
			switch s := others[i].Sets[f]; {
			case s == b.Sets[f]:
				same++
			case s != nil && s.Meets(b.Sets[f]):
				across++
			}
		}
		if same+across <= few {
			return false
		}
		if across > few {
			crossing++
		}
	}
	return crossing >= tangledFields
}
