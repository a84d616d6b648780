package review

import (
	"cmp"
	"slices"

	"github.com/xdp-policer/policer/policy"
)

type field uint8

const (
	src field = iota
	dst
	srcPort
	dstPort
	vlan
	length
	proto
	icmpType
	dscp
	piece
	fieldCount
)

// The values of piece.
const (
	unfragmented = iota
	firstFragment
	laterFragment
)

const (
	protoICMP, protoTCP, protoUDP         = 1, 6, 17
	protoICMPv6, protoSCTP, protoUDPLite  = 58, 132, 136
	firstDiscoveryType, lastDiscoveryType = 133, 137
)

// limit confines one field to some of its values.
type limit struct {
	field field
	spans spans
}

// box is the packets of one family that a match selects.
type box struct {
	limits []limit
	family policy.Family
	flags  policy.TCPFlags
	// discovery is set if the box takes in IPv6 neighbour discovery.
	discovery bool
}

// region is all the packets that a match selects.
type region []box

func regionOf(m *policy.Match) (r region) {
	families := cmp.Or(m.Family, policy.IPv4|policy.IPv6)
	for _, family := range [...]policy.Family{policy.IPv4, policy.IPv6, policy.Other} {
		if families&family == 0 {
			continue
		}
		if b := (box{family: family}); b.fill(m) {
			r = append(r, b)
		}
	}
	return r
}

func hasPorts(m *policy.Match) bool { return len(m.SrcPort)+len(m.DstPort) > 0 }

func readsTransport(m *policy.Match) bool {
	return hasPorts(m) || len(m.ICMPType) > 0 || m.TCPFlags != policy.TCPFlags{}
}

// allows reports whether a key's list, which may be absent, lets a number from first to last match.
func allows(ranges []policy.Range, first, last uint32) bool {
	return len(ranges) == 0 || slices.ContainsFunc(ranges, func(r policy.Range) bool { return r.First <= last && first <= r.Last })
}

// fill reports whether any packet of the box's family can match.
func (b *box) fill(m *policy.Match) bool {
	// An untagged frame matches no vlan key, so no list of ids is every value.
	b.addNumbers(vlan, m.VLAN, 13)
	b.addNumbers(length, m.Length, 32)
	if b.family == policy.Other {
		return len(m.Src)+len(m.Dst)+len(m.Proto)+len(m.DSCP) == 0 && !readsTransport(m) && m.Fragment != policy.OnlyFragments
	}
	b.addNumbers(srcPort, m.SrcPort, 16)
	b.addNumbers(dstPort, m.DstPort, 16)
	b.addNumbers(icmpType, m.ICMPType, 8)
	b.addNumbers(dscp, m.DSCP, 6)
	b.addNumbers(piece, pieces(m), 2)
	b.flags = m.TCPFlags
	b.discovery = b.family == policy.IPv6 && len(m.ICMPType) > 0 && allows(m.ICMPType, firstDiscoveryType, lastDiscoveryType)

	addressBits := 32
	if b.family == policy.IPv6 {
		addressBits = 128
	}
	srcs, dsts := addressSpans(m.Src, b.family), addressSpans(m.Dst, b.family)
	b.add(src, srcs, addressBits)
	b.add(dst, dsts, addressBits)
	protos := protocols(m, b.family)
	b.addNumbers(proto, protos, 8)
	return (len(srcs) > 0 || len(m.Src) == 0) && (len(dsts) > 0 || len(m.Dst) == 0) && (len(protos) > 0 || !readsTransport(m))
}

// add leaves out a limit that is absent or lets every value through.
func (b *box) add(f field, s spans, bits int) {
	if len(s) > 0 && s[0] != (span{last: value{}.filled(bits)}) {
		b.limits = append(b.limits, limit{f, s})
	}
}

func (b *box) addNumbers(f field, ranges []policy.Range, bits int) {
	if len(ranges) > 0 {
		b.add(f, numberSpans(ranges), bits)
	}
}

func pieces(m *policy.Match) []policy.Range {
	r := policy.Range{First: unfragmented, Last: laterFragment}
	switch {
	case m.Fragment == policy.NoFragments:
		r.Last = unfragmented
	case readsTransport(m):
		r.Last = firstFragment
	case m.Fragment == 0:
		return nil
	}
	if m.Fragment == policy.OnlyFragments {
		r.First = firstFragment
	}
	return []policy.Range{r}
}

// protocols narrows the proto key to those that carry what the other keys ask for.
func protocols(m *policy.Match, family policy.Family) (ranges []policy.Range) {
	var carriers []uint32
	switch {
	case m.TCPFlags != policy.TCPFlags{}:
		carriers = []uint32{protoTCP}
	case hasPorts(m):
		carriers = []uint32{protoTCP, protoUDP, protoSCTP, protoUDPLite}
	case len(m.ICMPType) == 0:
		return m.Proto
	case family == policy.IPv4:
		carriers = []uint32{protoICMP}
	default:
		carriers = []uint32{protoICMPv6}
	}
	for _, p := range carriers {
		if allows(m.Proto, p, p) {
			ranges = append(ranges, policy.Range{First: p, Last: p})
		}
	}
	return ranges
}

func (b *box) covers(other *box) bool {
	if b.family != other.family || other.discovery && !b.discovery ||
		b.flags.Set&^other.flags.Set != 0 || b.flags.Clear&^other.flags.Clear != 0 {
		return false
	}
	for _, l := range b.limits {
		i := slices.IndexFunc(other.limits, func(o limit) bool { return o.field == l.field })
		if i < 0 || !l.spans.contain(other.limits[i].spans) {
			return false
		}
	}
	return true
}

func (r region) covers(other region) bool {
	for i := range other {
		if !slices.ContainsFunc(r, func(b box) bool { return b.covers(&other[i]) }) {
			return false
		}
	}
	return true
}
