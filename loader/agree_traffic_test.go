package loader_test

import (
	"net/netip"
	"slices"
	"time"

	"github.com/xdp-policer/policer/internal/packets"
	"github.com/xdp-policer/policer/policy"
)

// near returns a number at the edge of one of the ranges, now and then just outside.
func (d *dice) near(ranges []policy.Range, otherwise ...uint32) uint32 {
	if len(ranges) == 0 {
		return anyOf(d, otherwise...)
	}
	r := anyOf(d, ranges...)
	if d.oneIn(8) {
		return anyOf(d, max(r.First, 1)-1, r.Last+1)
	}
	return anyOf(d, r.First, r.Last, r.First+d.Uint32N(r.Last-r.First+1))
}

// nearPrefix is near for addresses.
func (d *dice) nearPrefix(prefixes []netip.Prefix, family policy.Family) netip.Addr {
	prefixes = slices.DeleteFunc(slices.Clone(prefixes), func(p netip.Prefix) bool {
		return p.Addr().Is4() != (family == policy.IPv4)
	})
	if len(prefixes) == 0 {
		return d.address(family)
	}
	prefix := anyOf(d, prefixes...)
	b, odds := prefix.Addr().AsSlice(), anyOf(d, 1, 2, 1000)
	for bit := prefix.Bits(); bit < 8*len(b); bit++ {
		if d.oneIn(odds) {
			b[bit/8] |= 0x80 >> (bit % 8)
		}
	}
	if bit := prefix.Bits() - 1; bit >= 0 && d.oneIn(8) {
		b[bit/8] ^= 0x80 >> (bit % 8)
	}
	a, _ := netip.AddrFromSlice(b)
	return a
}

// aim describes a frame that meets the match or narrowly misses it.
func (d *dice) aim(m *policy.Match) wire {
	family := anyOf(d, policy.IPv4, policy.IPv6)
	w := wire{
		src: d.nearPrefix(m.Src, family), dst: d.nearPrefix(m.Dst, family),
		tos:      uint8(d.near(m.DSCP, 0, 10, 12, 14, 20, 30, d.Uint32N(64))<<2 | d.Uint32N(4)),
		hops:     uint8(d.near(m.TTL, 64, 255)),
		window:   uint16(d.near(m.TCPWindow, 0, 65535)),
		proto:    uint8(d.near(m.Proto, 6, 6, 6, 17, 17, 17, 1, 58, 132, 136, 47)),
		sport:    uint16(d.near(m.SrcPort, 53, 53<<8, 135<<8, 40000)),
		dport:    uint16(d.near(m.DstPort, 0, 53, 443)),
		tcpFlags: uint8(d.Uint32())&^m.TCPFlags.Clear | m.TCPFlags.Set,
		length:   int(d.near(m.Length, 64, 64, typicalLength, 60+d.Uint32N(700), 60+d.Uint32N(1455))),
	}
	if packets.ReadsICMP(m) {
		types := m.ICMPTypes(anyOf(d, family, family, policy.IPv4, policy.IPv6))
		w.proto, w.sport = anyOf[uint8](d, 1, 58), uint16(d.near(types, 3)<<8|d.near(m.ICMPCode, 0)&0xff)
	}
	if d.oneIn(12) || m.Fragment == policy.OnlyFragments {
		w.fragment = anyOf[uint16](d, firstFragment, laterFragment, firstFragment|1, 0x1000, 0x4000)
	}
	if d.oneIn(30) || m.Family&policy.Other != 0 && d.oneIn(2) {
		w.notIP = anyOf[uint16](d, 0x0806, 0x88cc, 0x8863, 46)
	}
	if len(m.VLAN) > 0 || d.oneIn(4) {
		w.tags = someOf(d, anyOf(d, 1, 2, 5), func() uint16 {
			return uint16(d.near(m.VLAN, 0, 1, 100)&0xfff | d.Uint32N(16)<<12)
		})
	}
	d.encapsulate(&w)
	if len(m.IPLength) > 0 {
		w.length = len(w.link()) + int(d.near(m.IPLength))
	}
	if packets.ReadsPayload(m) {
		d.aimPayload(&w, m)
	}
	return w
}

// encapsulate sometimes goes one past what the parser takes.
func (d *dice) encapsulate(w *wire) {
	switch d.IntN(8) {
	case 0:
		w.labels = 1 + d.IntN(9)
	case 1:
		w.ppp = 1 + d.IntN(2)
	}
	if d.oneIn(4) {
		w.options, w.tcpOptions = d.IntN(11), d.IntN(11)
		w.extensions = someOf(d, anyOf(d, 2, 9), func() uint8 { return anyOf[uint8](d, 0, 43, 44, 51, 60) })
	}
}

// damage returns a copy of a frame that is garbled, cut or snapped, and its length on the wire.
func (d *dice) damage(whole []byte) (frame []byte, length int) {
	frame = slices.Clone(whole)
	headers := min(len(frame), anyOf(d, 24, 64, 200))
	for range d.IntN(4) {
		at := 12 + d.IntN(headers-12)
		frame[at] = anyOf(d, byte(d.Uint32()), frame[at]^1<<d.IntN(8), frame[at]+1, frame[at]-1, 0, 0xff, 0x45, 0x60, 44, 6)
	}
	if d.oneIn(20) {
		for at := anyOf(d, 12, 14, 15); at < headers; at++ {
			frame[at] = byte(d.Uint32())
		}
	}
	switch cut := frame[:d.IntN(headers+1)]; d.IntN(4) {
	case 0:
		return cut, len(cut)
	case 1:
		return cut, anyOf(d, len(whole), len(cut)+d.IntN(24), 9014, 65535)
	}
	return frame, len(frame)
}

// clockStart is a time since boot, or in a capture of today or of the next century.
func (d *dice) clockStart() uint64 {
	return anyOf(d, 0, 0, d.Uint64N(1e15), 1.8e18+d.Uint64N(1e15), 4.2e18)
}

func (d *dice) pause() uint64 {
	const month = float64(30 * 24 * time.Hour)
	switch {
	case d.oneIn(300):
		return uint64(d.spread(1, month))
	case d.oneIn(3):
		return uint64(d.tempo * d.spread(0.01, 4))
	}
	return anyOf[uint64](d, 0, 0, 1)
}
