package classify

import (
	"cmp"
	"encoding/binary"
	"math"
	"math/bits"
	"net/netip"
	"slices"

	"github.com/xdp-policer/policer/policy"
)

// point is a value in one dimension. Only IPv6 addresses use the low half.
type point struct{ high, low uint64 }

func (p point) compare(q point) int {
	if p.high != q.high {
		return cmp.Compare(p.high, q.high)
	}
	return cmp.Compare(p.low, q.low)
}

// rank returns how many of the sorted points are below p.
func rank(sorted []point, p point) int {
	from, to := 0, len(sorted)
	for from < to {
		mid := (from + to) / 2
		if q := sorted[mid]; q.high < p.high || q.high == p.high && q.low < p.low {
			from = mid + 1
		} else {
			to = mid
		}
	}
	return from
}

// span is the points from first to last, both included.
type span struct{ first, last point }

// set is the values that a rule accepts in one dimension. A nil set accepts all.
type set struct {
	// edges ascend, and each is the first point inside or outside the set, in
	// turn. With an odd number, the set runs to the end of the dimension.
	edges []point
	// share is the part of the dimension that the set covers.
	share float64
	// seen is the last cut that took this set's edges.
	seen int
}

// ranks returns where the run that starts at edges[i] begins and ends among sorted points.
func (s *set) ranks(i int, sorted []point) (from, to int) {
	from = rank(sorted, s.edges[i])
	if i+1 == len(s.edges) {
		return from, len(sorted)
	}
	return from, from + rank(sorted[from:], s.edges[i+1])
}

// setMaker gives equal sets one address, so that they compare cheaply.
type setMaker struct {
	known map[string]*set
	spans []span
	edges []point
	key   []byte
}

// Longer sets are seldom repeated, and their keys would double their memory.
const mostSharedEdges = 1024

// numbers returns the set of the ranges, in a dimension that ends at top.
func (m *setMaker) numbers(ranges []policy.Range, top uint64) *set {
	if len(ranges) == 0 {
		return nil
	}
	m.spans = m.spans[:0]
	for _, r := range ranges {
		m.spans = append(m.spans, span{point{uint64(r.First), 0}, point{uint64(r.Last), math.MaxUint64}})
	}
	return m.union(top, float64(top)+1)
}

// addresses returns the set of one family's prefixes, and whether that family can match.
func (m *setMaker) addresses(prefixes []netip.Prefix, family policy.Family) (s *set, possible bool) {
	m.spans = slices.Grow(m.spans[:0], len(prefixes))
	for _, p := range prefixes {
		if p.Addr().Is4() != (family == policy.IPv4) {
			continue
		}
		if p.Bits() == 0 {
			return nil, true
		}
		m.spans = append(m.spans, spanOf(p))
	}
	switch {
	case len(m.spans) == 0:
		return nil, len(prefixes) == 0
	case family == policy.IPv4:
		return m.union(math.MaxUint64, 1<<32), true
	}
	return m.union(math.MaxUint64, 1<<64), true
}

func spanOf(p netip.Prefix) span {
	raw := p.Addr().As16()
	at := point{binary.BigEndian.Uint64(raw[:8]), binary.BigEndian.Uint64(raw[8:])}
	const ones = uint64(math.MaxUint64)
	host := point{ones >> p.Bits(), ones >> max(p.Bits()-64, 0)}
	if p.Addr().Is4() {
		at = point{at.low & math.MaxUint32, 0}
		host.high >>= 32
	}
	return span{point{at.high &^ host.high, at.low &^ host.low}, point{at.high | host.high, at.low | host.low}}
}

// union merges m.spans. The dimension's high half ends at top and takes size values.
func (m *setMaker) union(top uint64, size float64) *set {
	slices.SortFunc(m.spans, func(a, b span) int { return a.first.compare(b.first) })
	edges := slices.Grow(m.edges[:0], 2*len(m.spans))
	covered := 0.0
	for _, s := range m.spans {
		covered += float64(s.last.high-s.first.high) + (float64(s.last.low-s.first.low)+1)/(1<<64)
		low, carry := bits.Add64(s.last.low, 1, 0)
		end := point{s.last.high + carry, low}
		if n := len(edges); n == 0 || edges[n-1].compare(s.first) < 0 {
			edges = append(edges, s.first, end)
		} else if edges[n-1].compare(end) < 0 {
			edges[n-1] = end
		}
		if s.last.compare(point{top, math.MaxUint64}) >= 0 {
			edges = edges[:len(edges)-1]
			break
		}
	}
	m.edges = edges
	if len(edges) == 1 && edges[0] == (point{}) {
		return nil
	}
	return m.shared(min(covered/size, 1))
}

func (m *setMaker) shared(share float64) *set {
	if len(m.edges) > mostSharedEdges {
		s := &set{edges: m.edges, share: share}
		m.edges = nil
		return s
	}
	m.key = le.AppendUint64(m.key[:0], math.Float64bits(share))
	for _, e := range m.edges {
		m.key = le.AppendUint64(le.AppendUint64(m.key, e.high), e.low)
	}
	s := m.known[string(m.key)]
	if s == nil {
		s = &set{edges: slices.Clone(m.edges), share: share}
		m.known[string(m.key)] = s
	}
	return s
}
