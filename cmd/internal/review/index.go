package review

import (
	"math"
	"slices"

	"github.com/xdp-policer/policer/internal/packets"
)

// index files each box under one of its fields, by the aligned blocks that hold
// its spans. A box that covers another holds any one of the other's values, so
// only the blocks around that value need looking at.
type index struct {
	cells map[cell][]int32
	// widths lists the sizes of block in use, by field.
	widths [packets.Fields][]int
	// unlimited lists the boxes that test only the kind.
	unlimited []int32
	// filed lists every rule, in order.
	filed []int32
	steps int
}

// cell is a block of values, named by its last. It has no padding, so it hashes in one go.
type cell struct {
	last  packets.Point
	shape uint64
}

func cellOf(f packets.Field, p packets.Point, width int) cell {
	return cell{p.Filled(width), uint64(f)<<8 | uint64(width)}
}

func (x *index) file(region packets.Region, rule int32) {
	x.filed = append(x.filed, rule)
	for i := range region {
		x.fileBox(&region[i], rule)
	}
}

func (x *index) fileBox(b *packets.Box, rule int32) {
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

// first returns the earliest rule that is wanted, or -1. It is sure to ask about
// those that cover the box, and asks about all while they are few.
func (x *index) first(b *packets.Box, wanted func(rule int32) bool) int {
	const few = 16
	if len(x.filed) <= few {
		return x.earlier(-1, x.filed, wanted)
	}
	first := x.earlier(-1, x.unlimited, wanted)
	for f, s := range b.Sets {
		if s != nil {
			for _, width := range x.widths[f] {
				first = x.earlier(first, x.cells[cellOf(packets.Field(f), s.Edges[0], width)], wanted)
			}
		}
	}
	return first
}

// earlier returns the first wanted rule of an ascending list if it comes before best, which may be -1.
func (x *index) earlier(best int, rules []int32, wanted func(rule int32) bool) int {
	x.steps++
	for _, rule := range rules {
		if x.steps++; best >= 0 && int(rule) >= best {
			break
		}
		if wanted(rule) {
			return int(rule)
		}
	}
	return best
}
