package classify

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/xdp-policer/policer/internal/packets"
	"github.com/xdp-policer/policer/policy"
)

// packet is a parsed frame. It has no addresses if it is not IP.
type packet struct {
	src, dst                                    netip.Addr
	discovery                                   bool
	fragment, proto                             uint32
	sport, dport, detail, dscp, vlan, frameSize uint32
	// macs and lists are the source's, then the destination's. A nil MAC is a frame without one.
	macs  [2]*policy.MAC
	lists [2][]string
	content
}

var someLists = []policy.List{{Name: "a"}, {Name: "b"}, {Name: "c"}, 15: {Name: "last"}}

func (p packet) hasPorts() bool {
	return p.fragment < 2 && slices.Contains([]uint32{6, 17, 132, 136}, p.proto)
}

func (p packet) hasFlags() bool { return p.fragment < 2 && p.proto == 6 }

func (p packet) hasType() bool {
	return p.fragment < 2 && (p.src.Is4() && p.proto == 1 || p.src.Is6() && p.proto == 58)
}

func (p packet) family() policy.Family {
	switch {
	case p.src.Is4():
		return policy.IPv4
	case p.src.Is6():
		return policy.IPv6
	}
	return policy.Other
}

func (p packet) fields() [256]uint64 {
	class := map[policy.Family]uint32{policy.IPv6: 1, policy.Other: 2}[p.family()]
	if p.discovery {
		class = 3
	}
	var f [256]uint64
	for i, mac := range p.macs {
		if f[packets.SrcMAC.Slot()+uint8(i)] = 1 << 48; mac != nil {
			f[packets.SrcMAC.Slot()+uint8(i)] = binary.BigEndian.Uint64(append([]byte{0, 0}, mac[:]...))
		}
		for j, l := range someLists {
			if slices.Contains(p.lists[i], l.Name) {
				f[FirstListField+i] |= 1 << j
			}
		}
	}
	for i, a := range []netip.Addr{p.src, p.dst} {
		if raw := a.AsSlice(); a.Is4() {
			f[2*i] = uint64(binary.BigEndian.Uint32(raw))
		} else if a.Is6() {
			f[2*i], f[2*i+1] = binary.BigEndian.Uint64(raw), binary.BigEndian.Uint64(raw[8:])
		}
	}
	for i, v := range []uint32{class*1024 + p.fragment*256 + p.proto, p.sport, p.dport, p.detail, p.dscp, p.vlan, p.frameSize} {
		f[4+i] = uint64(v)
	}
	p.fill(&f)
	return f
}

// firstMatch is the plain reading of the rules, which shares nothing with the compiler.
func firstMatch(rules []policy.Rule, p packet) int {
	for i := range rules {
		if matches(&rules[i].Match, p) {
			return i
		}
	}
	return -1
}

func matches(m *policy.Match, p packet) bool {
	ip := p.src.IsValid()
	within := func(prefixes []netip.Prefix, a netip.Addr, lists, holders []string) bool {
		return len(prefixes)+len(lists) == 0 || slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(a) }) ||
			slices.ContainsFunc(lists, func(name string) bool { return slices.Contains(holders, name) })
	}
	isOne := func(macs []policy.MAC, mac *policy.MAC) bool {
		return len(macs) == 0 || mac != nil && slices.Contains(macs, *mac)
	}
	among := func(ranges []policy.Range, present bool, v uint32) bool {
		return len(ranges) == 0 ||
			present && slices.ContainsFunc(ranges, func(r policy.Range) bool { return r.First <= v && v <= r.Last })
	}
	flags := uint8(p.detail)
	return within(m.Src, p.src, m.SrcLists, p.lists[0]) && within(m.Dst, p.dst, m.DstLists, p.lists[1]) &&
		isOne(m.SrcMAC, p.macs[0]) && isOne(m.DstMAC, p.macs[1]) &&
		(m.Family == 0 && ip || m.Family&p.family() != 0) &&
		(!p.discovery || len(m.ICMPType)+len(m.ICMPNames) > 0) &&
		among(m.Proto, ip, p.proto) && among(m.DSCP, ip, p.dscp) &&
		among(m.SrcPort, p.hasPorts(), p.sport) && among(m.DstPort, p.hasPorts(), p.dport) &&
		among(m.ICMPTypes(p.family()), p.hasType(), p.detail) && (len(m.ICMPNames) == 0 || len(m.ICMPTypes(p.family())) > 0) &&
		among(m.ICMPCode, p.hasType(), p.code) && among(m.TCPWindow, p.hasFlags(), p.code) &&
		among(m.TTL, ip, p.ttl) && among(m.IPLength, ip, p.ipLength) &&
		among(m.DNSType, p.name != "", p.dnsType) && p.hasContent(m) &&
		among(m.VLAN, p.vlan != 4096, p.vlan) && among(m.Length, true, p.frameSize) &&
		(m.TCPFlags == policy.TCPFlags{} || p.hasFlags() && flags&m.TCPFlags.Set == m.TCPFlags.Set && flags&m.TCPFlags.Clear == 0) &&
		(m.Fragment == 0 || (m.Fragment == policy.OnlyFragments) == (p.fragment != 0))
}

// walk does what the XDP program does.
func walk(t *Table, p packet) (rule, steps int) {
	const none = 0xffffffff
	fields := p.fields()
	best := uint32(none)
	for list := t.Data; le.Uint32(list[4:]) < best; list = list[8:] {
		e := le.Uint32(list)
		if len(list) == len(t.Data) {
			e = t.Kinds[fields[4]]
		}
		for ; e>>31 == 0; steps++ {
			n := t.Data[e&^7:]
			d := fields[n[16]]<<n[18] - le.Uint64(n)
			if n[16] >= FirstListField {
				d = 1 - min(fields[n[16]]&le.Uint64(n), 1)
			}
			if d > le.Uint64(n[8:]) {
				e = le.Uint32(n[20:])
			} else {
				e = le.Uint32(n[24+4*(d>>(n[17]&63)):])
			}
		}
		best = min(best, e)
	}
	if best == none {
		return -1, steps
	}
	return int(best &^ (1 << 31)), steps
}
