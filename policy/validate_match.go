package policy

import (
	"cmp"
	"net/netip"
	"slices"
)

// check refuses a match that no packet could satisfy.
func (m *Match) check() *Error {
	if both := m.TCPFlags.Set & m.TCPFlags.Clear; both != 0 {
		return keyErrorf("tcp-flags", "%s cannot be both set and clear: keep one", namesOfBits(both, "", flagWords)[0])
	}
	families, err := m.families()
	if err != nil {
		return err
	}
	return m.checkTransport(families)
}

// families returns those that the family key and the addresses leave possible.
func (m *Match) families() (Family, *Error) {
	src, srcErr := familiesOf("src", m.Src)
	dst, dstErr := familiesOf("dst", m.Dst)
	if err := cmp.Or(srcErr, dstErr); err != nil {
		return 0, err
	}
	// A list may come to hold either family.
	if len(m.SrcLists) > 0 {
		src = IPv4 | IPv6
	}
	if len(m.DstLists) > 0 {
		dst = IPv4 | IPv6
	}
	if src&dst == 0 {
		return 0, keyErrorf("dst", "is %s but src is %s, so no packet can match: use one family", familySyntax.format(dst), familySyntax.format(src))
	}
	possible := src & dst & cmp.Or(m.Family, IPv4|IPv6)
	needsIP := len(m.Proto)+len(m.SrcPort)+len(m.DstPort)+len(m.ICMPType)+len(m.DSCP) > 0 ||
		m.TCPFlags != TCPFlags{} || m.Fragment == OnlyFragments
	if possible == 0 || needsIP && possible == Other {
		return 0, keyErrorf("family", "no %s packet can match the other keys: change family, or remove it", familySyntax.format(m.Family))
	}
	return possible, nil
}

func familiesOf(key string, prefixes []netip.Prefix) (f Family, err *Error) {
	for _, p := range prefixes {
		if err = checkPrefix(p); err != nil {
			err.Key = key
			return 0, err
		}
		if p.Addr().Is4() {
			f |= IPv4
		} else {
			f |= IPv6
		}
	}
	return cmp.Or(f, IPv4|IPv6|Other), nil
}

func (m *Match) allowsProto(protos ...uint32) bool {
	return len(m.Proto) == 0 || slices.ContainsFunc(m.Proto, func(r Range) bool {
		return slices.ContainsFunc(protos, func(p uint32) bool { return r.First <= p && p <= r.Last })
	})
}

func (m *Match) checkTransport(families Family) *Error {
	hasPorts, hasFlags, hasType := len(m.SrcPort)+len(m.DstPort) > 0, m.TCPFlags != TCPFlags{}, len(m.ICMPType) > 0
	allowsICMP := families&IPv4 != 0 && m.allowsProto(protoICMP) || families&IPv6 != 0 && m.allowsProto(protoICMPv6)
	switch {
	case hasType && (hasPorts || hasFlags):
		return keyErrorf("icmp-type", "ICMP has no ports or TCP flags, so no packet can match: use two rules")
	case hasType && !allowsICMP:
		return keyErrorf("icmp-type", "needs proto icmp in IPv4 or icmpv6 in IPv6, so no packet can match: change proto, or remove it")
	case hasFlags && !m.allowsProto(protoTCP):
		return keyErrorf("tcp-flags", "only TCP has flags, so no packet can match: use proto tcp, or remove tcp-flags")
	case hasPorts && !m.allowsProto(protoTCP, protoUDP, protoUDPLite, protoSCTP):
		return keyErrorf("proto", "%s has no ports, so no packet can match: use tcp, udp, udplite or sctp, or remove sport and dport",
			quote(protocols.syntax().format(m.Proto)))
	}
	return nil
}
