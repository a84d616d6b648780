package classify

import (
	"math"
	"math/rand/v2"
	"net/netip"

	"github.com/xdp-policer/policer/policy"
)

type dice struct{ *rand.Rand }

func seeded(seed uint64) dice { return dice{rand.New(rand.NewPCG(seed, 0))} }

func pick[T any](d dice, from ...T) T { return from[d.IntN(len(from))] }

func (d dice) address(size int) netip.Addr {
	raw := make([]byte, size)
	for i := range raw {
		raw[i] = byte(d.Uint32())
	}
	a, _ := netip.AddrFromSlice(raw)
	return a
}

// prefixes returns n prefixes of addresses of size bytes, from shortest to longest bits long.
func (d dice) prefixes(n, size, shortest, longest int) []netip.Prefix {
	list := make([]netip.Prefix, n)
	for i := range list {
		list[i] = netip.PrefixFrom(d.address(size), shortest+d.IntN(longest-shortest+1)).Masked()
	}
	return list
}

// clustered returns a prefix that often nests in others or touches an end of the address space.
func (d dice) clustered() netip.Prefix {
	raw := d.address(pick(d, 4, 16)).AsSlice()
	fill := pick[byte](d, 0, 0xff, 10)
	for i := range d.IntN(len(raw) + 1) {
		raw[i] = fill
	}
	a, _ := netip.AddrFromSlice(raw)
	return netip.PrefixFrom(a, pick(d, a.BitLen(), a.BitLen()/2, d.IntN(a.BitLen()+1))).Masked()
}

func (d dice) ranges(n int, top uint32) []policy.Range {
	list := make([]policy.Range, n)
	for i := range list {
		a, b := d.number(top), d.number(top)
		b = pick(d, a, b)
		list[i] = policy.Range{First: min(a, b), Last: max(a, b)}
	}
	return list
}

func (d dice) number(top uint32) uint32 {
	return pick(d, 0, top, d.Uint32N(top), d.Uint32N(top), d.Uint32N(min(top, 200)))
}

func (d dice) proto() uint32 { return pick(d, 1, 6, 6, 17, 58, 132, 136, d.Uint32N(256)) }

func one(v uint32) []policy.Range { return []policy.Range{{First: v, Last: v}} }

func (d dice) mac() policy.MAC {
	return pick(d, policy.MAC{}, policy.MAC{5: 1}, policy.MAC{0: 1}, policy.MAC{255, 255, 255, 255, 255, 255})
}

func (d dice) lists() []string {
	return []string{"a", "b", "c", "last"}[d.IntN(3):][:1+d.IntN(2)]
}

// match gives each key a chance of one in rarity, and each address twice that.
func (d dice) match(rarity int) policy.Match {
	var m policy.Match
	n := pick(d, 1, 1, 2, 5)
	addresses := func(to *[]netip.Prefix) func() {
		return func() {
			for range n {
				*to = append(*to, d.clustered())
			}
		}
	}
	for _, give := range []func(){
		addresses(&m.Src), addresses(&m.Src), addresses(&m.Dst), addresses(&m.Dst),
		func() { m.Family = policy.Family(d.IntN(8)) },
		func() { m.Proto = append(one(d.proto()), d.ranges(n-1, 255)...) },
		func() { m.SrcPort = d.ranges(n, 65535) },
		func() { m.DstPort = d.ranges(n, 65535) },
		func() { m.ICMPType = pick(d, one(135), d.ranges(n, 255), nil) },
		func() { m.DSCP = d.ranges(n, 63) },
		func() { m.VLAN = d.ranges(n, 4095) },
		func() { m.Length = d.ranges(n, pick[uint32](d, 1514, math.MaxUint32)) },
		func() {
			m.TCPFlags = pick(d, policy.TCPFlags{}, policy.TCPFlags{Set: 1 << d.IntN(8), Clear: 16 >> d.IntN(8)})
		},
		func() { m.SrcMAC = []policy.MAC{d.mac(), d.mac()} },
		func() { m.DstMAC = []policy.MAC{d.mac(), d.mac()} },
		func() { m.SrcLists = d.lists() },
		func() { m.DstLists = d.lists() },
		func() { m.Fragment = pick(d, policy.OnlyFragments, policy.NoFragments) },
	} {
		if d.IntN(rarity) == 0 {
			give()
		}
	}
	return m
}

// nearNumber returns an end of one of the ranges or, now and then, a neighbour of one.
func (d dice) nearNumber(ranges []policy.Range, top uint32) uint32 {
	if len(ranges) == 0 {
		return d.number(top)
	}
	r := pick(d, ranges...)
	return min(top, pick(d, r.First, r.Last, r.First, r.Last, r.First+(r.Last-r.First)/2, r.First-1, r.Last+1))
}

func (d dice) nearAddress(prefixes []netip.Prefix, size int) netip.Addr {
	for range min(len(prefixes), 1) * 4 {
		p := pick(d, prefixes...)
		raw := p.Addr().AsSlice()
		if len(raw) != size {
			continue
		}
		ones := d.IntN(3)
		for bit := p.Bits(); bit < 8*size; bit++ {
			if ones > d.IntN(2) {
				raw[bit/8] |= 0x80 >> (bit % 8)
			}
		}
		a, _ := netip.AddrFromSlice(raw)
		if a = pick(d, a, a, a, a, a.Prev(), a.Next()); a.IsValid() {
			return a
		}
	}
	return d.address(size)
}

// probe returns a packet at the boundaries of one rule, or of two at once.
func (d dice) probe(rules []policy.Rule) packet {
	a, b := &rules[d.IntN(len(rules))].Match, &rules[d.IntN(len(rules))].Match
	b = pick(d, a, b)
	p := d.probeHeaders(a, b)
	d.fillContent(&p, a, b)
	return p
}

func (d dice) probeHeaders(a, b *policy.Match) packet {
	p := packet{vlan: d.nearNumber(either(a.VLAN, b.VLAN), 4096), frameSize: d.nearNumber(either(a.Length, b.Length), math.MaxUint32)}
	if d.IntN(8) > 0 {
		p.macs = [2]*policy.MAC{new(d.mac()), new(d.mac())}
	}
	if d.IntN(16) == 0 {
		return p
	}
	p.lists = [2][]string{pick(d, nil, d.lists(), a.SrcLists), pick(d, nil, d.lists(), b.DstLists)}
	size := pick(d, 4, 16)
	p.src, p.dst = d.nearAddress(either(a.Src, b.Src), size), d.nearAddress(either(a.Dst, b.Dst), size)
	p.proto = d.nearNumber(either(a.Proto, one(d.proto())), 255)
	p.fragment = pick[uint32](d, 0, 0, 0, 1, 2)
	p.dscp = d.nearNumber(either(a.DSCP, b.DSCP), 63)
	if p.hasPorts() {
		p.sport, p.dport = d.nearNumber(either(a.SrcPort, b.SrcPort), 65535), d.nearNumber(either(a.DstPort, b.DstPort), 65535)
	}
	if p.hasFlags() || p.hasType() {
		p.detail = d.nearNumber(a.ICMPTypes(p.family()), 255)
	}
	p.discovery = size == 16 && p.hasType() && p.detail >= 133 && p.detail <= 137 && d.IntN(2) == 0
	return p
}

func either[T any](a, b []T) []T {
	if len(a) > 0 {
		return a
	}
	return b
}
