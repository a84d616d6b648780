package packets

import (
	"cmp"
	"iter"
	"math"
	"math/bits"
	"sort"
)

// Point is a value of one field. Only IPv6 addresses use the low half.
type Point struct{ High, Low uint64 }

// Compare orders points.
func (p Point) Compare(q Point) int {
	if p.High != q.High {
		return cmp.Compare(p.High, q.High)
	}
	return cmp.Compare(p.Low, q.Low)
}

// Filled returns p with its n lowest bits set.
func (p Point) Filled(n int) Point {
	return Point{p.High | math.MaxUint64>>(128-n), p.Low | math.MaxUint64>>max(64-n, 0)}
}

func (p Point) next() Point {
	low, carry := bits.Add64(p.Low, 1, 0)
	return Point{p.High + carry, low}
}

func (p Point) previous() Point {
	low, borrow := bits.Sub64(p.Low, 1, 0)
	return Point{p.High - borrow, low}
}

// rank returns how many of the sorted points are below p.
func rank(sorted []Point, p Point) int {
	return sort.Search(len(sorted), func(i int) bool {
		q := sorted[i]
		return q.High > p.High || q.High == p.High && q.Low >= p.Low
	})
}

// Span is the points from First to Last, both included.
type Span struct{ First, Last Point }

var everything = Numbers(0, math.MaxUint64)

// Numbers returns the span of a field of one word.
func Numbers(first, last uint64) Span { return Span{Point{first, 0}, Point{last, math.MaxUint64}} }

// Width is the number of low bits in which the span's points differ.
func (s Span) Width() int {
	if high := s.First.High ^ s.Last.High; high != 0 {
		return 64 + bits.Len64(high)
	}
	return bits.Len64(s.First.Low ^ s.Last.Low)
}

// Set is the values that a match accepts in one field. It is never empty, and
// the nil Set accepts all.
type Set struct {
	// Edges ascend, and each is the first point inside or outside the set, in
	// turn. With an odd number, the set runs to the end of the field.
	Edges []Point
	// Share is the part of the field that the set covers.
	Share float64
	// Mark is for the caller, who may note in it that the set has been visited.
	Mark int
}

// Spans yields the runs of a set that is not nil, in order.
func (s *Set) Spans() iter.Seq[Span] {
	return func(yield func(Span) bool) {
		for i := 0; i < len(s.Edges); i += 2 {
			run := Span{s.Edges[i], everything.Last}
			if i+1 < len(s.Edges) {
				run.Last = s.Edges[i+1].previous()
			}
			if !yield(run) {
				return
			}
		}
	}
}

// Ranks returns where the run that starts at Edges[i] begins and ends among sorted points.
func (s *Set) Ranks(i int, sorted []Point) (from, to int) {
	from = rank(sorted, s.Edges[i])
	if i+1 == len(s.Edges) {
		return from, len(sorted)
	}
	return from, from + rank(sorted[from:], s.Edges[i+1])
}

// locate reports whether a span starts inside the set, and whether it goes on across an edge.
func (s *Set) locate(run Span) (inside, crosses bool) {
	i := rank(s.Edges, run.First)
	if i < len(s.Edges) && s.Edges[i] == run.First {
		i++
	}
	return i%2 == 1, i < len(s.Edges) && s.Edges[i].Compare(run.Last) <= 0
}

// Covers reports whether s has every value of other.
func (s *Set) Covers(other *Set) bool {
	if s == nil || other == nil || s == other {
		return s == nil || s == other
	}
	for run := range other.Spans() {
		if inside, crosses := s.locate(run); !inside || crosses {
			return false
		}
	}
	return true
}

// Meets reports whether the sets have a value in common.
func (s *Set) Meets(other *Set) bool {
	if s == nil || other == nil || s == other {
		return true
	}
	if len(other.Edges) > len(s.Edges) {
		s, other = other, s
	}
	for run := range other.Spans() {
		if inside, crosses := s.locate(run); inside || crosses {
			return true
		}
	}
	return false
}

// Hold makes s the set of one span, as a question to ask of other sets. It has no Share.
func (s *Set) Hold(run Span) { s.Edges = append(s.Edges[:0], run.First, run.Last.next()) }
