package model

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/xdp-policer/policer/policy"
)

// Flow is the value of a [policy.FlowKey]. Fields outside the key are zero, and
// so are those that the packet lacks.
type Flow struct {
	Src, Dst               netip.Prefix
	SrcPort, DstPort, VLAN uint16
	Proto                  uint8
	SrcMAC, DstMAC         policy.MAC
	TTL                    uint8
	IPLength               uint16
	Mark                   uint32
}

// Classify returns a frame's flow under per, and whether the frame meets m. A
// malformed frame has the zero Flow and meets nothing. The frame and its length
// are as for [Policer.Run]. Every list counts as empty.
func Classify(m *policy.Match, per policy.FlowKey, frame []byte, length int) (Flow, bool) {
	p, ok := parse(Frame{Data: frame, Length: length})
	if !ok {
		return Flow{}, false
	}
	return p.flow(per), p.meets(m, lists{})
}

func (p *packet) flow(per policy.FlowKey) Flow {
	f := Flow{Src: keyPrefix(p.src, per.Src), Dst: keyPrefix(p.dst, per.Dst)}
	if per.SrcPort {
		f.SrcPort = p.srcPort
	}
	if per.DstPort {
		f.DstPort = p.dstPort
	}
	if per.VLAN {
		f.VLAN = p.vlan()
	}
	if per.Proto {
		f.Proto = p.proto
	}
	if per.SrcMAC {
		f.SrcMAC = p.mac(srcMACAt)
	}
	if per.DstMAC {
		f.DstMAC = p.mac(dstMACAt)
	}
	if per.TTL {
		f.TTL = p.ttl()
	}
	if per.IPLength {
		f.IPLength = p.ipLength()
	}
	if per.Mark {
		f.Mark = p.mark
	}
	return f
}

func keyPrefix(a netip.Addr, key policy.AddressKey) netip.Prefix {
	switch {
	case !key.Used || !a.IsValid():
		return netip.Prefix{}
	case a.Is4():
		return netip.PrefixFrom(a, int(key.Bits4)).Masked()
	}
	return netip.PrefixFrom(a, int(key.Bits6)).Masked()
}

func (p *packet) meets(m *policy.Match, known lists) bool {
	families := cmp.Or(m.Family, policy.IPv4|policy.IPv6)
	// The model is on no device.
	if families&p.family == 0 || len(m.Device) > 0 {
		return false
	}
	isIP := p.ip != nil
	return known.allow(m.Src, m.SrcLists, p.src) &&
		known.allow(m.Dst, m.DstLists, p.dst) &&
		p.hasMAC(m.SrcMAC, srcMACAt) &&
		p.hasMAC(m.DstMAC, dstMACAt) &&
		inRanges(m.Proto, isIP, uint32(p.proto)) &&
		inRanges(m.SrcPort, p.hasPorts, uint32(p.srcPort)) &&
		inRanges(m.DstPort, p.hasPorts, uint32(p.dstPort)) &&
		p.hasType(m) &&
		inRanges(m.ICMPCode, p.hasICMPType, uint32(p.icmpCode)) &&
		inRanges(m.DSCP, isIP, uint32(p.dscp())) &&
		inRanges(m.VLAN, p.tag != nil, uint32(p.vlan())) &&
		inRanges(m.Length, true, uint32(p.wire.fullSegment)) &&
		p.meetsFlags(m.TCPFlags) &&
		inRanges(m.TCPWindow, p.hasTCPFlags, uint32(p.tcpWindow())) &&
		(m.Fragment == 0 || p.fragment == (m.Fragment == policy.OnlyFragments)) &&
		inRanges(m.TTL, isIP, uint32(p.ttl())) &&
		inRanges(m.IPLength, isIP, uint32(p.ipLength())) &&
		p.hasMark(m.Mark) &&
		p.hasPayload(m.Payload) &&
		p.asks(m.DNSType, m.DNSZone)
}

func (p *packet) hasType(m *policy.Match) bool {
	if len(m.ICMPType)+len(m.ICMPNames) == 0 {
		return !p.isNeighbourDiscovery()
	}
	types := m.ICMPTypes(p.family)
	return len(types) > 0 && inRanges(types, p.hasICMPType, uint32(p.icmpType))
}

func (p *packet) hasMark(wanted []policy.Mark) bool {
	return len(wanted) == 0 || slices.ContainsFunc(wanted, func(m policy.Mark) bool { return p.mark&m.Mask == m.Value })
}

func (p *packet) meetsFlags(want policy.TCPFlags) bool {
	return want == policy.TCPFlags{} ||
		p.hasTCPFlags && p.tcpFlags&want.Set == want.Set && p.tcpFlags&want.Clear == 0
}

const dstMACAt, srcMACAt = 0, 6

func (p *packet) mac(at int) policy.MAC {
	if p.ethernet == nil {
		return policy.MAC{}
	}
	return policy.MAC(p.ethernet[at:])
}

func (p *packet) hasMAC(wanted []policy.MAC, at int) bool {
	return len(wanted) == 0 || p.ethernet != nil && slices.Contains(wanted, p.mac(at))
}

// inRanges holds for no ranges, which is a key that was not given.
func inRanges(ranges []policy.Range, present bool, value uint32) bool {
	for _, r := range ranges {
		if present && r.First <= value && value <= r.Last {
			return true
		}
	}
	return len(ranges) == 0
}
