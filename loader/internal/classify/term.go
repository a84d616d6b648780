package classify

import (
	"math"
	"slices"

	"github.com/xdp-policer/policer/policy"
)

// dimension is one field of a packet, or both halves of an address.
type dimension uint8

const (
	kind dimension = iota
	src
	dst
	dstPort
	srcPort
	detail
	dscp
	vlan
	length
	dimensions
)

// layout gives each dimension's field and the highest value of that field.
var layout = [dimensions]struct {
	field uint8
	top   uint64
}{
	src:     {0, math.MaxUint64},
	dst:     {2, math.MaxUint64},
	kind:    {4, 4*classStep - 1},
	srcPort: {5, math.MaxUint16},
	dstPort: {6, math.MaxUint16},
	detail:  {7, math.MaxUint8},
	dscp:    {8, 63},
	vlan:    {9, 4096},
	length:  {10, math.MaxUint32},
}

const (
	fragmentStep = 256
	classStep    = 4 * fragmentStep

	classIPv4      = 0 * classStep
	classIPv6      = 1 * classStep
	classOther     = 2 * classStep
	classDiscovery = 3 * classStep

	protoICMP    = 1
	protoTCP     = 6
	protoUDP     = 17
	protoICMPv6  = 58
	protoSCTP    = 132
	protoUDPLite = 136
)

// dimensionSet has bit d set for dimension d.
type dimensionSet uint16

// term is a product of one set for each dimension. A rule with addresses is one
// term for each family, and any other rule is one term.
type term struct {
	sets [dimensions]*set
	// tests are the dimensions whose sets are not nil.
	tests dimensionSet
	// id numbers the terms in the order of their rules.
	id   uint32
	leaf entry
	// anyProto records that the term tests no more of the kind than its class and fragment.
	anyProto bool
}

type termMaker struct {
	setMaker
	terms []*term
	kinds []policy.Range
}

func termsOf(rules []policy.Rule) []*term {
	maker := termMaker{setMaker: setMaker{known: map[string]*set{}}}
	for i := range rules {
		m, leaf := &rules[i].Match, leafBit|entry(i)
		families := m.Family
		if families == 0 {
			families = policy.IPv4 | policy.IPv6
		}
		if len(m.Src)+len(m.Dst) == 0 {
			maker.add(m, families, leaf)
			continue
		}
		for _, family := range [...]policy.Family{policy.IPv4, policy.IPv6} {
			if families&family != 0 {
				maker.add(m, family, leaf)
			}
		}
	}
	return maker.terms
}

// add appends the term for some families of a match, unless no packet can meet it.
func (tm *termMaker) add(m *policy.Match, families policy.Family, leaf entry) {
	sources, srcPossible := tm.addresses(m.Src, families)
	targets, dstPossible := tm.addresses(m.Dst, families)
	if !srcPossible || !dstPossible || m.TCPFlags.Set&m.TCPFlags.Clear != 0 {
		return
	}
	if tm.kinds = appendKinds(tm.kinds[:0], m, families); len(tm.kinds) == 0 {
		return
	}
	t := &term{id: uint32(len(tm.terms)), leaf: leaf, anyProto: len(m.Proto) == 0 && !readsTransport(m)}
	t.sets[src], t.sets[dst] = sources, targets
	for d, ranges := range [dimensions][]policy.Range{
		kind: tm.kinds, srcPort: m.SrcPort, dstPort: m.DstPort, detail: details(m),
		dscp: m.DSCP, vlan: m.VLAN, length: m.Length,
	} {
		if len(ranges) > 0 {
			t.sets[d] = tm.numbers(ranges, layout[d].top)
		}
		if t.sets[d] != nil {
			t.tests |= 1 << d
		}
	}
	tm.terms = append(tm.terms, t)
}

func details(m *policy.Match) []policy.Range {
	flags := m.TCPFlags
	if flags == (policy.TCPFlags{}) {
		return m.ICMPType
	}
	var ranges []policy.Range
	for value := range uint32(math.MaxUint8 + 1) {
		if uint8(value)&(flags.Set|flags.Clear) == flags.Set {
			ranges = append(ranges, policy.Range{First: value, Last: value})
		}
	}
	return ranges
}

func readsPorts(m *policy.Match) bool { return len(m.SrcPort)+len(m.DstPort) > 0 }

func readsTransport(m *policy.Match) bool {
	return readsPorts(m) || len(m.ICMPType) > 0 || m.TCPFlags != policy.TCPFlags{}
}

// appendKinds lists the kinds of packet that have every field that m reads.
func appendKinds(kinds []policy.Range, m *policy.Match, families policy.Family) []policy.Range {
	if families&policy.IPv4 != 0 {
		kinds = appendClass(kinds, m, classIPv4, protoICMP)
	}
	if families&policy.IPv6 != 0 {
		kinds = appendClass(kinds, m, classIPv6, protoICMPv6)
		if len(m.ICMPType) > 0 {
			kinds = appendClass(kinds, m, classDiscovery, protoICMPv6)
		}
	}
	needsIP := readsTransport(m) || len(m.Proto)+len(m.DSCP) > 0 || m.Fragment == policy.OnlyFragments
	if families&policy.Other != 0 && !needsIP {
		kinds = append(kinds, policy.Range{First: classOther, Last: classDiscovery - 1})
	}
	return kinds
}

func appendClass(kinds []policy.Range, m *policy.Match, class, icmp uint32) []policy.Range {
	// No packet has fragment 3. Accepting it joins the ranges on either side.
	first, last := uint32(0), uint32(3)
	protos := m.Proto
	switch {
	case readsTransport(m):
		last, protos = 1, transports(m, icmp)
	case len(protos) == 0:
		protos = []policy.Range{{Last: math.MaxUint8}}
	default:
		last = 2
	}
	switch m.Fragment {
	case policy.OnlyFragments:
		first = 1
	case policy.NoFragments:
		last = 0
	}
	for fragment := first; fragment <= last; fragment++ {
		base := class + fragment*fragmentStep
		for _, r := range protos {
			kinds = append(kinds, policy.Range{First: base + r.First, Last: base + r.Last})
		}
	}
	return kinds
}

// transports returns those of m's protocols whose headers hold what m reads.
func transports(m *policy.Match, icmp uint32) []policy.Range {
	var protos []policy.Range
	for _, p := range [...]uint32{icmp, protoTCP, protoUDP, protoSCTP, protoUDPLite} {
		named := len(m.Proto) == 0 ||
			slices.ContainsFunc(m.Proto, func(r policy.Range) bool { return r.First <= p && p <= r.Last })
		lacking := readsPorts(m) && p == icmp ||
			len(m.ICMPType) > 0 && p != icmp ||
			m.TCPFlags != policy.TCPFlags{} && p != protoTCP
		if named && !lacking {
			protos = append(protos, policy.Range{First: p, Last: p})
		}
	}
	return protos
}
