package review

import (
	"slices"
	"syscall"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/internal/packets"
	"github.com/xdp-policer/policer/policy"
)

const vlanTag, ipv4Header, ipv6Header = 4, 20, 40

var transportHeaders = map[uint32]uint32{
	syscall.IPPROTO_TCP: 20, syscall.IPPROTO_UDP: 8, syscall.IPPROTO_UDPLITE: 8, syscall.IPPROTO_SCTP: 12,
	syscall.IPPROTO_ICMP: 8, syscall.IPPROTO_ICMPV6: 4,
}

// checkLengths catches a thousands separator, which makes a list of one number, and a
// length that counts from the IP header, as other tools' do.
func (v *reviewer) checkLengths(r *policy.Rule) {
	if len(r.Match.Length) == 0 {
		return
	}
	least := v.shortestFrame(&r.Match)
	i := slices.IndexFunc(r.Match.Length, func(l policy.Range) bool { return l.Last < least })
	if i < 0 {
		return
	}
	length := report.Setting(&policy.Rule{Match: policy.Match{Length: r.Match.Length[i : i+1]}}, "length")
	if r.Match.Length[i].Last < ethernetHeader {
		v.add(r, nil, "length %s of rule %s never matches, because no packet is so short: a comma parts two lengths, so write 1500 and not 1,500", length, r.Name)
		return
	}
	v.add(r, nil, "length %s of rule %s matches no whole packet, because the headers alone take %d bytes: length counts the whole frame, so for the IP packet alone use ip-length",
		length, r.Name, least)
}

// shortestFrame adds up the headers that a match asks for.
func (v *reviewer) shortestFrame(m *policy.Match) (bytes uint32) {
	if v.link.Ethernet {
		bytes = ethernetHeader + vlanTag*uint32(min(len(m.VLAN), 1))
	}
	switch {
	case m.Family&policy.Other != 0:
		return bytes
	case ipFamiliesOf(m) == policy.IPv6:
		return bytes + ipv6Header + shortestTransport(m)
	}
	return bytes + ipv4Header + shortestTransport(m)
}

func shortestTransport(m *policy.Match) uint32 {
	switch {
	case m.TCPFlags != policy.TCPFlags{} || len(m.TCPWindow) > 0:
		return transportHeaders[syscall.IPPROTO_TCP]
	case m.Fragment == policy.OnlyFragments && !packets.ReadsTransport(m):
		return 0
	case len(m.Proto) > 0:
		least := transportHeaders[syscall.IPPROTO_TCP]
		for _, r := range m.Proto {
			if least = min(least, transportHeaders[r.First]); r.Last > r.First {
				return 0
			}
		}
		return least
	case packets.ReadsTransport(m):
		return transportHeaders[syscall.IPPROTO_UDP]
	}
	return 0
}
