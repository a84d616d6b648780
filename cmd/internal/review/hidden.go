package review

import (
	"math"
	"slices"

	"github.com/xdp-policer/policer/policy"
)

// FirstHider returns the index of the first rule that matches every packet that m does, or -1.
func FirstHider(rules []policy.Rule, m *policy.Match) int {
	target := regionOf(m)
	for i := range rules {
		if regionOf(&rules[i].Match).covers(target) {
			return i
		}
	}
	return -1
}

// hiding says that the rule at one index hides the rule at a later one.
type hiding struct{ hider, hidden int }

// searchBudget bounds the comparisons at a second or two. Only tens of thousands
// of rules that overlap in every field use it up.
const searchBudget = 40_000_000

// findHidden compares each rule with those before it, and also returns how many it got through.
func findHidden(rules []policy.Rule) (found []hiding, searched int) {
	regions := make([]region, len(rules))
	x := index{cells: make(map[cell][]int32, len(rules))}
	for i := range rules {
		if x.steps > searchBudget {
			return found, i
		}
		regions[i] = regionOf(&rules[i].Match)
		if hider := x.firstCovering(regions, regions[i]); hider >= 0 {
			// Whatever this rule hides, its hider hides too, so it need not be filed.
			found = append(found, hiding{hider, i})
		} else if i+1 < len(rules) {
			for _, b := range regions[i] {
				x.file(&b, int32(i))
			}
		}
	}
	return found, len(rules)
}

// index files each box under one of its fields, by the aligned blocks that hold
// its spans. A box that covers another holds any one of the other's values, so
// only the blocks around that value need looking at.
type index struct {
	cells map[cell][]int32
	// widths lists the sizes of block in use, by family and field.
	widths [policy.Other + 1][fieldCount][]int
	// unlimited lists the boxes that limit no field, by family.
	unlimited [policy.Other + 1][]int32
	steps     int
}

// cell is a block of values, named by its last. It has no padding, so it hashes in one go.
type cell struct {
	last  value
	shape uint64
}

func cellOf(family policy.Family, f field, v value, width int) cell {
	return cell{v.filled(width), uint64(family)<<16 | uint64(f)<<8 | uint64(width)}
}

func (x *index) file(b *box, rule int32) {
	if len(b.limits) == 0 {
		x.unlimited[b.family] = append(x.unlimited[b.family], rule)
		return
	}
	l := x.leastCrowded(b)
	widths := &x.widths[b.family][l.field]
	for _, s := range l.spans {
		c := cellOf(b.family, l.field, s.first, s.width())
		x.cells[c] = append(x.cells[c], rule)
		if !slices.Contains(*widths, s.width()) {
			*widths = append(*widths, s.width())
		}
	}
}

// leastCrowded picks the limit that best tells the box from those filed so far.
// Every rule that shares a crowded cell has to search it, so crowds count for
// more in the fields that have few values.
func (x *index) leastCrowded(b *box) limit {
	best, least := b.limits[0], math.MaxInt
	if len(b.limits) == 1 {
		return best
	}
	for _, l := range b.limits {
		s := l.spans[0]
		crowd := 1 + len(x.cells[cellOf(b.family, l.field, s.first, s.width())])
		if l.field >= proto {
			crowd *= 256
		}
		if crowd < least {
			best, least = l, crowd
		}
	}
	return best
}

func (x *index) firstCovering(regions []region, target region) int {
	b, first := &target[0], -1
	search := func(rules []int32) {
		x.steps += 1 + len(rules)
		i := slices.IndexFunc(rules, func(rule int32) bool { return regions[rule].covers(target) })
		if i >= 0 && (first < 0 || int(rules[i]) < first) {
			first = int(rules[i])
		}
	}
	search(x.unlimited[b.family])
	for _, l := range b.limits {
		for _, width := range x.widths[b.family][l.field] {
			search(x.cells[cellOf(b.family, l.field, l.spans[0].first, width)])
		}
	}
	return first
}
