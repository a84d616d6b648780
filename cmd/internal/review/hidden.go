package review

import (
	"math"
	"slices"

	"github.com/xdp-policer/policer/internal/packets"
	"github.com/xdp-policer/policer/policy"
)

// FirstHider returns the index of the first rule that matches every packet that m does, or -1.
func FirstHider(rules []policy.Rule, m *policy.Match) int {
	var maker packets.Maker
	var region packets.Region
	target := maker.Append(nil, m)
	for i := range rules {
		if region = maker.Append(region[:0], &rules[i].Match); region.Covers(target) {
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
	var maker packets.Maker
	regions := make([]packets.Region, len(rules))
	x := index{cells: make(map[cell][]int32, len(rules))}
	for i := range rules {
		if x.steps > searchBudget {
			return found, i
		}
		regions[i] = maker.Append(nil, &rules[i].Match)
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
	// widths lists the sizes of block in use, by field.
	widths [packets.Fields][]int
	// unlimited lists the boxes that test only the kind.
	unlimited []int32
	steps     int
}

// cell is a block of values, named by its last. It has no padding, so it hashes in one go.
type cell struct {
	last  packets.Point
	shape uint64
}

func cellOf(f packets.Field, p packets.Point, width int) cell {
	return cell{p.Filled(width), uint64(f)<<8 | uint64(width)}
}

func (x *index) file(b *packets.Box, rule int32) {
	f := x.leastCrowded(b)
	if f == packets.Kind {
		x.unlimited = append(x.unlimited, rule)
		return
	}
	for s := range b.Sets[f].Spans() {
		c := cellOf(f, s.First, s.Width())
		x.cells[c] = append(x.cells[c], rule)
		if !slices.Contains(x.widths[f], s.Width()) {
			x.widths[f] = append(x.widths[f], s.Width())
		}
	}
}

// leastCrowded picks the field that best tells the box from those filed so far.
// Every rule that shares a crowded cell has to search it, so crowds count for
// more in the fields that have few values.
func (x *index) leastCrowded(b *packets.Box) packets.Field {
	best, least := packets.Kind, math.MaxInt
	for f := packets.Kind + 1; f < packets.Fields; f++ {
		if b.Sets[f] == nil {
			continue
		}
		if b.Tests&^(1<<packets.Kind) == 1<<f {
			return f
		}
		for s := range b.Sets[f].Spans() {
			crowd := 1 + len(x.cells[cellOf(f, s.First, s.Width())])
			if f.Top() <= math.MaxUint8 {
				crowd *= 256
			}
			if crowd < least {
				best, least = f, crowd
			}
			break
		}
	}
	return best
}

func (x *index) firstCovering(regions []packets.Region, target packets.Region) int {
	first := -1
	search := func(rules []int32) {
		x.steps += 1 + len(rules)
		i := slices.IndexFunc(rules, func(rule int32) bool { return regions[rule].Covers(target) })
		if i >= 0 && (first < 0 || int(rules[i]) < first) {
			first = int(rules[i])
		}
	}
	search(x.unlimited)
	for f, s := range target[0].Sets {
		if s != nil {
			for _, width := range x.widths[f] {
				search(x.cells[cellOf(packets.Field(f), s.Edges[0], width)])
			}
		}
	}
	return first
}
