package model

import (
	"encoding/binary"
	"math"
	"net/netip"
	"slices"

	"github.com/xdp-policer/policer/policy"
)

const (
	ethernetHeader = 14
	ipv4Header     = 20
	ipv6Header     = 40
	mostTags       = 4
	mostLabels     = 8
	mostExtensions = 8

	etherIPv4          = 0x0800
	etherARP           = 0x0806
	etherIPv6          = 0x86dd
	etherMPLS          = 0x8847
	etherMPLSMulticast = 0x8848
	etherPPPoE         = 0x8864

	protoHopByHop    = 0
	protoICMP        = 1
	protoTCP         = 6
	protoUDP         = 17
	protoRouting     = 43
	protoFragment    = 44
	protoAH          = 51
	protoICMPv6      = 58
	protoDestination = 60
	protoSCTP        = 132
	protoUDPLite     = 136
)

// packet is what a frame's headers say.
type packet struct {
	// frame may hold fewer bytes than length, when a capture has snapped it.
	frame  []byte
	length int
	wire   wire
	// headers is the length of all the headers, of an IP packet.
	headers int
	// transport is where the last of them starts.
	transport int
	// ipEnd is where the IP packet ends, or its first segment if the frame is merged.
	ipEnd int
	mark  uint32
	asked asked

	// Each of these begins at its header, and is nil if the frame has none.
	ethernet, tag, label, ip []byte

	family             policy.Family
	src, dst           netip.Addr
	proto              uint8
	fragment           bool
	srcPort, dstPort   uint16
	tcpFlags           uint8
	icmpType, icmpCode uint8

	hasPorts, hasTCPFlags, hasICMPType bool
}

// parse reads a frame's headers, and reports false if it is malformed.
func parse(f Frame) (p packet, ok bool) {
	p = packet{frame: f.Data, length: max(f.Length, len(f.Data)), family: policy.Other, mark: f.Mark}
	if f.EtherType != 0 {
		ok = p.readNetwork(f.EtherType, 0)
	} else {
		ok = p.readEthernet()
	}
	p.wire = unmerged(p.length)
	if ok && p.headers > 0 {
		p.wire = segmented(p.length, p.headers, f.SegmentSize)
	}
	p.ipEnd = min(p.ipEnd, p.wire.fullSegment)
	return p, ok
}

func (p *packet) holds(at, bytes int) bool { return at+bytes <= len(p.frame) }

func (p *packet) word(at int) uint16 { return binary.BigEndian.Uint16(p.frame[at:]) }

func (p *packet) readEthernet() bool {
	at := ethernetHeader
	if !p.holds(0, at) {
		return false
	}
	p.ethernet = p.frame
	for tags := 0; isVLAN(p.word(at - 2)); tags++ {
		if tags == mostTags || !p.holds(at, 4) {
			return false
		}
		if tags == 0 {
			p.tag = p.frame[at:]
		}
		at += 4
	}
	return p.readNetwork(p.word(at-2), at)
}

func (p *packet) readNetwork(etherType uint16, at int) bool {
	switch etherType {
	case etherIPv4:
		return p.readIPv4(at)
	case etherIPv6:
		return p.readIPv6(at)
	case etherMPLS, etherMPLSMulticast:
		return p.readMPLS(at)
	case etherPPPoE:
		return p.readPPPoE(at)
	}
	return true
}

func isVLAN(etherType uint16) bool {
	return etherType == 0x8100 || etherType == 0x88a8 || etherType == 0x9100
}

func (p *packet) readMPLS(at int) bool {
	p.label = p.frame[at:]
	for labels, bottom := 0, false; !bottom; labels++ {
		if labels == mostLabels || !p.holds(at, 4) {
			return false
		}
		bottom = p.frame[at+2]&1 == 1
		at += 4
	}
	if !p.holds(at, 1) {
		return false
	}
	// MPLS does not name its payload, and a pseudowire's inner MAC address can start
	// as IP does. So it takes a second sign besides the version.
	switch {
	case !p.holds(at, ipv4Header):
	case p.frame[at]>>4 == 4 && p.resemblesIPv4(at):
		return p.readIPv4(at)
	case p.frame[at]>>4 == 6 && p.resemblesIPv6(at):
		return p.readIPv6(at)
	}
	return true
}

func (p *packet) resemblesIPv4(at int) bool {
	header := int(p.frame[at]&0xf) * 4
	if header < ipv4Header {
		return false
	}
	if at+int(p.word(at+2)) == p.length {
		return true
	}
	if !p.holds(at, header) {
		return false
	}
	sum := 0
	for i := at; i < at+header; i += 2 {
		sum += int(p.word(i))
	}
	return sum%0xffff == 0
}

func (p *packet) resemblesIPv6(at int) bool {
	end, innerType := at+ipv6Header+int(p.word(at+4)), p.word(at+ethernetHeader-2)
	resemblesEthernet := isVLAN(innerType) || slices.Contains([]uint16{etherIPv4, etherIPv6, etherARP, etherPPPoE}, innerType)
	return end == p.length || end < p.length && !resemblesEthernet
}

func (p *packet) readPPPoE(at int) bool {
	const sessionHeader, pppIPv4, pppIPv6 = 6, 0x21, 0x57
	if !p.holds(at, sessionHeader+2) {
		return false
	}
	at += sessionHeader
	if p.frame[at] == 0 { // the byte that protocol field compression leaves out
		at++
	}
	switch p.frame[at] {
	case pppIPv4:
		return p.readIPv4(at + 1)
	case pppIPv6:
		return p.readIPv6(at + 1)
	}
	return true
}

func (p *packet) readIPv4(at int) bool {
	const moreFragments, offset = 0x2000, 0x1fff
	if !p.holds(at, ipv4Header) || p.frame[at]>>4 != 4 {
		return false
	}
	end := p.length
	if total := int(p.word(at + 2)); total != 0 { // segmentation offload leaves it 0
		end = min(end, at+total)
	}
	header := int(p.frame[at]&0xf) * 4
	if header < ipv4Header || at+header > end {
		return false
	}
	p.family, p.ip, p.ipEnd = policy.IPv4, p.frame[at:], end
	p.src, p.dst = netip.AddrFrom4([4]byte(p.ip[12:])), netip.AddrFrom4([4]byte(p.ip[16:]))
	p.proto = p.ip[9]
	p.fragment = p.word(at+6)&(moreFragments|offset) != 0
	if p.word(at+6)&offset != 0 {
		return true
	}
	return p.readTransport(at+header, end)
}

func (p *packet) readIPv6(at int) bool {
	if !p.holds(at, ipv6Header) || p.frame[at]>>4 != 6 {
		return false
	}
	end := p.length
	if payload := int(p.word(at + 4)); payload != 0 { // a jumbogram has 0
		end = min(end, at+ipv6Header+payload)
	}
	p.family, p.ip, p.ipEnd = policy.IPv6, p.frame[at:], end
	p.src, p.dst = netip.AddrFrom16([16]byte(p.ip[8:])), netip.AddrFrom16([16]byte(p.ip[24:]))
	p.proto = p.ip[6]
	return p.readExtensions(at+ipv6Header, end)
}

func (p *packet) readExtensions(at, end int) bool {
	for extensions := 0; isExtension(p.proto); extensions++ {
		if extensions == mostExtensions || !p.holds(at, 4) {
			return false
		}
		size, laterFragment := (int(p.frame[at+1])+1)*8, false
		switch p.proto {
		case protoAH:
			size = (int(p.frame[at+1]) + 2) * 4
		case protoFragment:
			size, laterFragment = 8, p.word(at+2)>>3 != 0
			// With nothing to follow, the first is a whole packet (RFC 6946).
			p.fragment = p.fragment || laterFragment || p.word(at+2)&1 != 0
		}
		if at+size > end {
			return false
		}
		p.proto = p.frame[at]
		if laterFragment {
			return true
		}
		at += size
	}
	return p.readTransport(at, end)
}

func isExtension(proto uint8) bool {
	switch proto {
	case protoHopByHop, protoRouting, protoFragment, protoAH, protoDestination:
		return true
	}
	return false
}

func (p *packet) readTransport(at, end int) bool {
	var least int
	read := 4
	p.transport, p.headers = at, at
	switch {
	case p.proto == protoTCP:
		least, read = 20, 14
		p.hasPorts, p.hasTCPFlags = true, true
	case p.proto == protoUDP, p.proto == protoUDPLite:
		least, p.hasPorts = 8, true
	case p.proto == protoSCTP:
		least, p.hasPorts = 12, true
	case p.proto == protoICMP && p.family == policy.IPv4, p.proto == protoICMPv6 && p.family == policy.IPv6:
		least, p.hasICMPType = 4, true
	default:
		return true
	}
	if at+least > end || !p.holds(at, read) {
		return false
	}
	p.headers += least
	if p.hasPorts {
		p.srcPort, p.dstPort = p.word(at), p.word(at+2)
	}
	if p.hasTCPFlags {
		p.tcpFlags = p.frame[at+13]
		p.headers = max(p.headers, at+int(p.frame[at+12]>>4)*4)
	}
	if p.hasICMPType {
		p.icmpType, p.icmpCode = p.frame[at], p.frame[at+1]
	}
	return true
}

func (p *packet) vlan() uint16 {
	if p.tag == nil {
		return 0
	}
	return binary.BigEndian.Uint16(p.tag) & 0xfff
}

// trafficClass is the DSCP in the upper six bits and ECN in the lower two.
func (p *packet) trafficClass() uint8 {
	switch p.family {
	case policy.IPv4:
		return p.ip[1]
	case policy.IPv6:
		return p.ip[0]<<4 | p.ip[1]>>4
	}
	return 0
}

func (p *packet) dscp() uint8 { return p.trafficClass() >> 2 }

func (p *packet) ttl() uint8 {
	switch p.family {
	case policy.IPv4:
		return p.ip[8]
	case policy.IPv6:
		return p.ip[7]
	}
	return 0
}

// ipLength counts a longer packet as the longest that IPv4 has.
func (p *packet) ipLength() uint16 {
	if p.ip == nil {
		return 0
	}
	return uint16(min(p.ipEnd-(len(p.frame)-len(p.ip)), math.MaxUint16))
}

// tcpWindow is 0 if a capture has cut it off.
func (p *packet) tcpWindow() uint16 {
	const windowAt = 14
	if !p.hasTCPFlags || !p.holds(p.transport+windowAt, 2) {
		return 0
	}
	return p.word(p.transport + windowAt)
}

func (p *packet) isNeighbourDiscovery() bool {
	return p.family == policy.IPv6 && p.hasICMPType &&
		133 <= p.icmpType && p.icmpType <= 137 && p.ttl() == 255
}
