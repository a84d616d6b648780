package packets

import (
	"math"
	"slices"

	"github.com/xdp-policer/policer/policy"
)

// A kind is class + fragment*fragmentStep + protocol. The fragment is 0 for a
// whole packet, 1 for the first piece and 2 for a later one.
const (
	fragmentStep = 256
	classStep    = 4 * fragmentStep

	classIPv4      = 0 * classStep
	classIPv6      = 1 * classStep
	classOther     = 2 * classStep
	classDiscovery = 3 * classStep

	// Kinds is the number of values of Kind.
	Kinds = 4 * classStep
)

const (
	protoICMP, protoTCP, protoUDP        = 1, 6, 17
	protoICMPv6, protoSCTP, protoUDPLite = 58, 132, 136

	firstDiscoveryType, lastDiscoveryType = 133, 137
)

// ReadsPorts reports whether m tests a port.
func ReadsPorts(m *policy.Match) bool { return len(m.SrcPort)+len(m.DstPort) > 0 }

func readsTCP(m *policy.Match) bool { return m.TCPFlags != policy.TCPFlags{} || len(m.TCPWindow) > 0 }

// ReadsICMP reports whether m tests an ICMP type or code.
func ReadsICMP(m *policy.Match) bool { return len(m.ICMPType)+len(m.ICMPNames)+len(m.ICMPCode) > 0 }

// ReadsDNS reports whether m tests a DNS question.
func ReadsDNS(m *policy.Match) bool { return len(m.DNSType)+len(m.DNSZone) > 0 }

// ReadsPayload reports whether m tests what follows a TCP or UDP header.
func ReadsPayload(m *policy.Match) bool { return len(m.Payload) > 0 || ReadsDNS(m) }

// NeedsMark reports whether a rule or group matches on the firewall mark, or tells flows apart by it.
func NeedsMark(r *policy.Rule) bool { return len(r.Match.Mark) > 0 || r.Per.Mark || r.Fair.Fields.Mark }

// ReadsTransport reports whether m tests a header that later fragments lack.
func ReadsTransport(m *policy.Match) bool {
	return ReadsPorts(m) || ReadsICMP(m) || ReadsPayload(m) || readsTCP(m)
}

// allows reports whether a key's list, which may be absent, lets a number from first to last match.
func allows(ranges []policy.Range, first, last uint32) bool {
	return len(ranges) == 0 || slices.ContainsFunc(ranges, func(r policy.Range) bool { return r.First <= last && first <= r.Last })
}

// kinds lists the kinds of packet that have every field that m reads.
func kinds(to []Span, m *policy.Match, families policy.Family) []Span {
	if families&policy.IPv4 != 0 {
		to = appendClass(to, m, classIPv4, protoICMP)
	}
	if families&policy.IPv6 != 0 {
		to = appendClass(to, m, classIPv6, protoICMPv6)
	}
	needsIP := ReadsTransport(m) || len(m.Proto)+len(m.DSCP)+len(m.TTL)+len(m.IPLength) > 0 || m.Fragment == policy.OnlyFragments
	if families&policy.Other != 0 && !needsIP {
		to = append(to, Numbers(classOther, classOther+classStep-1))
	}
	if types := m.ICMPTypes(policy.IPv6); families&policy.IPv6 != 0 && len(types) > 0 && allows(types, firstDiscoveryType, lastDiscoveryType) {
		to = appendClass(to, m, classDiscovery, protoICMPv6)
	}
	return to
}

func appendClass(to []Span, m *policy.Match, class uint64, icmp uint32) []Span {
	// No packet has fragment 3. Accepting it joins the ranges on either side.
	first, last := uint64(0), uint64(3)
	protos := m.Proto
	switch {
	case ReadsTransport(m):
		last, protos = 1, appendTransports(make([]policy.Range, 0, 4), m, icmp)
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
			to = append(to, Numbers(base+uint64(r.First), base+uint64(r.Last)))
		}
	}
	return to
}

// appendTransports adds those of m's protocols whose headers hold what m reads.
func appendTransports(protos []policy.Range, m *policy.Match, icmp uint32) []policy.Range {
	for _, p := range [...]uint32{icmp, protoTCP, protoUDP, protoSCTP, protoUDPLite} {
		lacking := ReadsPorts(m) && p == icmp ||
			ReadsICMP(m) && p != icmp ||
			len(m.Payload) > 0 && p != protoTCP && p != protoUDP ||
			ReadsDNS(m) && p != protoUDP ||
			readsTCP(m) && p != protoTCP
		if allows(m.Proto, p, p) && !lacking {
			protos = append(protos, policy.Range{First: p, Last: p})
		}
	}
	return protos
}
