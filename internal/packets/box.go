package packets

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	"github.com/xdp-policer/policer/policy"
)

// Box is the packets whose every field has a value in that field's set.
type Box struct {
	Sets [Fields]*Set
	// Tests are the fields whose sets are not nil.
	Tests FieldSet
	// Families is one family if the box tests an address.
	Families policy.Family
	// Lists narrows the box further, by entries that only the data path knows.
	Lists Listing
	// Patterns narrow it too.
	Patterns *Patterns
}

// Covers reports whether b has every packet of other.
func (b *Box) Covers(other *Box) bool {
	if b.Tests&^other.Tests != 0 || !b.Lists.FollowsFrom(other.Lists) {
		return false
	}
	for f, s := range b.Sets {
		if !s.Covers(other.Sets[f]) {
			return false
		}
	}
	return b.Patterns.covers(other.Patterns)
}

// Meets reports whether the boxes have a packet in common, given entries in their lists.
func (b *Box) Meets(other *Box) bool {
	for f, s := range b.Sets {
		if !s.Meets(other.Sets[f]) {
			return false
		}
	}
	return b.Patterns.meets(other.Patterns)
}

// Region is the packets of any of its boxes.
type Region []Box

// Covers reports whether each box of other lies within one of r.
func (r Region) Covers(other Region) bool {
	for i := range other {
		if !slices.ContainsFunc(r, func(b Box) bool { return b.Covers(&other[i]) }) {
			return false
		}
	}
	return true
}

// Meets reports whether the regions have a packet in common.
func (r Region) Meets(other Region) bool {
	for i := range other {
		if slices.ContainsFunc(r, func(b Box) bool { return b.Meets(&other[i]) }) {
			return true
		}
	}
	return false
}

// Maker makes regions. It gives equal sets one address, so that they compare
// cheaply. The zero Maker is ready for use.
type Maker struct {
	// Lists gives each list its bit in a Listing. Those that it lacks are added as they are met.
	Lists []string

	known map[string]*Set
	spans []Span
	edges []Point
	key   []byte
}

// Append adds the boxes of a match: one for each family if it has addresses or
// ICMP names, else one, and none that would be empty. The lists in src or dst get boxes apart from its prefixes.
func (mk *Maker) Append(r Region, m *policy.Match) Region {
	if len(m.SrcLists)+len(m.DstLists) > 0 {
		return mk.appendListed(r, m)
	}
	families, start := cmp.Or(m.Family, policy.IPv4|policy.IPv6), len(r)
	if len(m.Src)+len(m.Dst)+len(m.ICMPNames) == 0 {
		return mk.appendBox(r, m, families)
	}
	for _, family := range [...]policy.Family{policy.IPv4, policy.IPv6} {
		if families&family != 0 {
			r = mk.appendBox(r, m, family)
		}
	}
	if both := r[start:]; len(both) == 2 && len(m.ICMPNames) == 0 && (both[0].Tests|both[1].Tests)&(1<<Src|1<<Dst) == 0 {
		// The addresses are all that there are, and one box is easier to compare.
		anywhere := *m
		anywhere.Src, anywhere.Dst = nil, nil
		return mk.appendBox(r[:start], &anywhere, policy.IPv4|policy.IPv6)
	}
	return r
}

func (mk *Maker) appendBox(r Region, m *policy.Match, families policy.Family) Region {
	b := Box{Families: families}
	// Kind comes last, so that a family that the addresses rule out costs little.
	for i := range Fields {
		f := (i + 1) % Fields
		if mk.spans = f.Items(mk.spans[:0], m, families); len(mk.spans) == 0 {
			return r
		}
		if b.Sets[f] = mk.union(f, families); b.Sets[f] != nil {
			b.Tests |= 1 << f
		}
	}
	b.Patterns = patternsOf(m)
	return append(r, b)
}

// union merges mk.spans.
func (mk *Maker) union(f Field, families policy.Family) *Set {
	if mk.spans[0] == everything {
		return nil
	}
	slices.SortFunc(mk.spans, func(a, b Span) int { return a.First.Compare(b.First) })
	edges := slices.Grow(mk.edges[:0], 2*len(mk.spans))
	covered := 0.0
	for _, s := range mk.spans {
		covered += float64(s.Last.High-s.First.High) + (float64(s.Last.Low-s.First.Low)+1)/(1<<64)
		if n, end := len(edges), s.Last.next(); n == 0 || edges[n-1].Compare(s.First) < 0 {
			edges = append(edges, s.First, end)
		} else if edges[n-1].Compare(end) < 0 {
			edges[n-1] = end
		}
		if s.Last.Compare(Point{f.Top(), math.MaxUint64}) >= 0 {
			edges = edges[:len(edges)-1]
			break
		}
	}
	mk.edges = edges
	top := f.Top()
	if f.IsAddress() && families == policy.IPv4 {
		top = math.MaxUint32
	}
	if edges[0] == (Point{}) && (len(edges) == 1 || edges[1].High > top) {
		return nil
	}
	return mk.shared(min(covered/(float64(top)+1), 1))
}

// Longer sets are seldom repeated, and their keys would double their memory.
const mostSharedEdges = 1024

func (mk *Maker) shared(share float64) *Set {
	if len(mk.edges) > mostSharedEdges {
		s := &Set{Edges: mk.edges, Share: share}
		mk.edges = nil
		return s
	}
	le := binary.LittleEndian
	mk.key = le.AppendUint64(mk.key[:0], math.Float64bits(share))
	for _, e := range mk.edges {
		mk.key = le.AppendUint64(le.AppendUint64(mk.key, e.High), e.Low)
	}
	s := mk.known[string(mk.key)]
	if s == nil {
		if mk.known == nil {
			mk.known = map[string]*Set{}
		}
		s = &Set{Edges: slices.Clone(mk.edges), Share: share}
		mk.known[string(mk.key)] = s
	}
	return s
}
