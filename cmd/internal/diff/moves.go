package diff

import (
	"cmp"
	"slices"

	"github.com/xdp-policer/policer/internal/packets"
)

// mostComparisons bounds the search for moves that matter at about a second.
const mostComparisons = 20_000_000

// moved returns the fewest rules whose moving explains the new order: those
// outside a longest run, gaps allowed, of rising origins.
func moved(origin []int) (indexes []int) {
	var ends []int // ends[n] is the lowest origin that ends a run of n+1
	runBefore := make([]int, len(origin))
	for i, old := range origin {
		if old < 0 {
			continue
		}
		n, _ := slices.BinarySearch(ends, old)
		if runBefore[i] = n; n == len(ends) {
			ends = append(ends, old)
		}
		ends[n] = old
	}
	wanted := len(ends) - 1
	for i, old := range slices.Backward(origin) {
		switch {
		case old < 0:
		case runBefore[i] == wanted:
			wanted--
		default:
			indexes = append(indexes, i)
		}
	}
	slices.Reverse(indexes)
	return indexes
}

// crossings finds the rules that have changed places with one that matches some of the same packets.
type crossings struct {
	origin  []int
	regions []packets.Region
	found   []bool
	steps   int
}

// run is some of the values that a rule accepts in one field.
type run struct {
	packets.Span
	rule int
}

// crossed returns nil if too many rules overlap to tell. It sweeps along one field,
// so that rules which that field tells apart are never compared.
func (p pairing) crossed() []bool {
	c := crossings{origin: p.origin, regions: make([]packets.Region, len(p.after)), found: make([]bool, len(p.after))}
	var maker packets.Maker
	for i := range p.after {
		if p.origin[i] >= 0 {
			c.regions[i] = maker.Append(nil, &p.after[i].Match)
		}
	}
	var open []run
	for _, next := range c.runsIn(c.mostVaried()) {
		open = slices.DeleteFunc(open, func(r run) bool { return r.Last.Compare(next.First) < 0 })
		if c.steps += len(open); c.steps > mostComparisons {
			return nil
		}
		for _, r := range open {
			c.compare(r.rule, next.rule)
		}
		open = append(open, next)
	}
	return c.found
}

func (c *crossings) compare(a, b int) {
	if (a < b) != (c.origin[a] < c.origin[b]) && (!c.found[a] || !c.found[b]) && c.regions[a].Meets(c.regions[b]) {
		c.found[a], c.found[b] = true, true
	}
}

// mostVaried returns the field in which the rules accept the most different sets.
func (c *crossings) mostVaried() packets.Field {
	var counts [packets.Fields]int
	seen := map[*packets.Set]packets.FieldSet{}
	for _, region := range c.regions {
		for b := range region {
			for f, s := range region[b].Sets {
				if s != nil && seen[s]&(1<<f) == 0 {
					seen[s] |= 1 << f
					counts[f]++
				}
			}
		}
	}
	return packets.Field(slices.Index(counts[:], slices.Max(counts[:])))
}

// runsIn sorts the runs of all the rules by where they start.
func (c *crossings) runsIn(f packets.Field) (runs []run) {
	anyValue := &packets.Set{Edges: []packets.Point{{}}}
	for rule, region := range c.regions {
		for b := range region {
			for span := range cmp.Or(region[b].Sets[f], anyValue).Spans() {
				runs = append(runs, run{span, rule})
			}
		}
	}
	slices.SortFunc(runs, func(a, b run) int { return a.First.Compare(b.First) })
	return runs
}
