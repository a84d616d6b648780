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
	return cmp.Or(m.checkICMP(families), m.checkTransport())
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
	needsIP := len(m.Proto)+len(m.DSCP)+len(m.TTL)+len(m.IPLength) > 0 || m.Fragment == OnlyFragments ||
		m.icmpKey() != "" || m.portKey() != ""
	if possible == 0 || needsIP && possible == Other {
		return 0, keyErrorf("family", "no %s packet can match the other keys: change family, or remove it", familySyntax.format(m.Family))
	}
	return possible, nil
}

func familiesOf(key string, prefixes []netip.Prefix) (f Family, err *Error) {
	for _, p := range prefixes {
		if err = checkPrefix(p); err != nil {
			return 0, err.under(key)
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

// icmpKey names a key of the match that only ICMP can meet, if it has one.
func (m *Match) icmpKey() string {
	return cmp.Or(keyIf(len(m.ICMPType)+len(m.ICMPNames) > 0, "icmp-type"), keyIf(len(m.ICMPCode) > 0, "icmp-code"))
}

// portKey names one that only a protocol with ports can meet.
func (m *Match) portKey() string {
	return cmp.Or(keyIf(len(m.SrcPort) > 0, "sport"), keyIf(len(m.DstPort) > 0, "dport"), keyIf(len(m.Payload) > 0, "payload"), m.tcpKey(), m.dnsKey())
}

func (m *Match) tcpKey() string {
	return cmp.Or(keyIf(m.TCPFlags != TCPFlags{}, "tcp-flags"), keyIf(len(m.TCPWindow) > 0, "tcp-window"))
}

func (m *Match) dnsKey() string {
	return cmp.Or(keyIf(len(m.DNSType) > 0, "dns-type"), keyIf(len(m.DNSZone) > 0, "dns-zone"))
}

func keyIf(given bool, key string) string {
	if given {
		return key
	}
	return ""
}

func (m *Match) checkICMP(families Family) *Error {
	key := m.icmpKey()
	if key == "" {
		return nil
	}
	inIPv4, inIPv6 := families&IPv4 != 0 && m.allowsProto(protoICMP), families&IPv6 != 0 && m.allowsProto(protoICMPv6)
	switch {
	case m.portKey() != "":
		return keyErrorf(key, "ICMP has no ports, TCP flags or payload for %s, so no packet can match: use two rules", m.portKey())
	case !inIPv4 && !inIPv6:
		return keyErrorf(key, "needs proto icmp in IPv4 or icmpv6 in IPv6, so no packet can match: change proto, or remove it")
	}
	for _, name := range m.ICMPNames {
		if types := icmpNames[name]; (!inIPv4 || types[0] == noType) && (!inIPv6 || types[1] == noType) {
			return keyErrorf(key, "%s exists only in the family that the other keys leave out, so it cannot match: remove it, or allow that family", name)
		}
	}
	return nil
}

func (m *Match) checkTransport() *Error {
	hasPorts, needsTCP := len(m.SrcPort)+len(m.DstPort) > 0, m.tcpKey() != ""
	switch {
	case m.dnsKey() != "" && (needsTCP || !m.allowsProto(protoUDP)):
		return keyErrorf(m.dnsKey(), "reads DNS over UDP only, so no packet can match: use proto udp, without the keys of TCP")
	case needsTCP && !m.allowsProto(protoTCP):
		return keyErrorf(m.tcpKey(), "only TCP has flags and a window, so no packet can match: use proto tcp, or remove %s", m.tcpKey())
	case len(m.Payload) > 0 && !m.allowsProto(protoTCP, protoUDP):
		return keyErrorf("payload", "reads TCP and UDP only, so no packet can match: use proto tcp or udp, or remove payload")
	case hasPorts && !m.allowsProto(protoTCP, protoUDP, protoUDPLite, protoSCTP):
		return keyErrorf("proto", "%s has no ports, so no packet can match: use tcp, udp, udplite or sctp, or remove sport and dport",
			quote(protocols.syntax().format(m.Proto)))
	}
	return nil
}
