package review

import (
	"cmp"
	"encoding/binary"
	"math"
	"math/bits"
	"net/netip"
	"slices"

	"github.com/xdp-policer/policer/policy"
)

// value is a header field, wide enough for an IPv6 address.
type value struct{ high, low uint64 }

func (v value) compare(w value) int {
	return cmp.Or(cmp.Compare(v.high, w.high), cmp.Compare(v.low, w.low))
}

func (v value) next() value {
	low, carry := bits.Add64(v.low, 1, 0)
	return value{v.high + carry, low}
}

// filled returns v with its n lowest bits set.
func (v value) filled(n int) value {
	return value{v.high | math.MaxUint64>>(128-n), v.low | math.MaxUint64>>max(64-n, 0)}
}

// span is the values from first to last, both included.
type span struct{ first, last value }

// width is the number of low bits in which the span's values differ.
func (s span) width() int {
	if high := s.first.high ^ s.last.high; high != 0 {
		return 64 + bits.Len64(high)
	}
	return bits.Len64(s.first.low ^ s.last.low)
}

// spans are sorted, with a gap between each and the next.
type spans []span

func joined(all []span) spans {
	slices.SortFunc(all, func(a, b span) int { return a.first.compare(b.first) })
	out := all[:0]
	for _, s := range all {
		n := len(out) - 1
		switch {
		case n < 0 || s.first.compare(out[n].last) > 0 && s.first != out[n].last.next():
			out = append(out, s)
		case s.last.compare(out[n].last) > 0:
			out[n].last = s.last
		}
	}
	return out
}

func numberSpans(ranges []policy.Range) spans {
	all := make([]span, len(ranges))
	for i, r := range ranges {
		all[i] = span{value{low: uint64(r.First)}, value{low: uint64(r.Last)}}
	}
	return joined(all)
}

func addressSpans(prefixes []netip.Prefix, family policy.Family) spans {
	var all []span
	for _, p := range prefixes {
		if p.Addr().Is4() != (family == policy.IPv4) {
			continue
		}
		b := p.Addr().As16()
		first := value{binary.BigEndian.Uint64(b[:]), binary.BigEndian.Uint64(b[8:])}
		if p.Addr().Is4() {
			first.low &= math.MaxUint32
		}
		all = append(all, span{first, first.filled(p.Addr().BitLen() - p.Bits())})
	}
	return joined(all)
}

func (s spans) contain(others spans) bool {
	for _, o := range others {
		i, _ := slices.BinarySearchFunc(s, o.first, func(e span, v value) int { return e.last.compare(v) })
		if i == len(s) || s[i].first.compare(o.first) > 0 || s[i].last.compare(o.last) < 0 {
			return false
		}
	}
	return true
}
