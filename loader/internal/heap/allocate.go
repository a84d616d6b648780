package heap

import (
	"cmp"
	"slices"
)

// Region is a run of heap units.
type Region struct{ Start, Units uint32 }

// End is the address after its last unit.
func (r Region) End() uint32 { return r.Start + r.Units }

// Allocator hands out the lowest gap that fits.
type Allocator struct {
	gaps []Region
	// Gaps only shrink, so the search for a size resumes where it last ended.
	resume map[uint32]int
}

// NewAllocator starts with some regions in use, and sorts them.
func NewAllocator(taken []Region) *Allocator {
	slices.SortFunc(taken, func(a, b Region) int { return cmp.Compare(a.Start, b.Start) })
	a := &Allocator{resume: map[uint32]int{}}
	var next uint32
	for _, r := range taken {
		if r.Start > next {
			a.gaps = append(a.gaps, Region{next, r.Start - next})
		}
		next = max(next, r.End())
	}
	a.gaps = append(a.gaps, Region{next, ^uint32(0) - next})
	return a
}

// Take returns a region of a size.
func (a *Allocator) Take(units uint32) Region {
	i := a.resume[units]
	for a.gaps[i].Units < units {
		i++
	}
	a.resume[units] = i
	gap := &a.gaps[i]
	r := Region{gap.Start, units}
	gap.Start, gap.Units = r.End(), gap.Units-units
	return r
}
