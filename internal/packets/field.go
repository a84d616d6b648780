// Package packets says which packets a match selects, as boxes: products of one
// set of values for each field. The classifier is compiled from the boxes, and
// the warnings compare them, so the two cannot disagree.
package packets

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/xdp-policer/policer/policy"
)

// Field is something that a packet has one value of.
type Field uint8

// The fields. Kind joins family, fragment and protocol; Detail is the TCP flag
// byte or the ICMP type, and SecondDetail the TCP window or the ICMP code; Name is
// that of a DNS question.
const (
	Kind Field = iota
	Src
	Dst
	DstPort
	SrcPort
	Detail
	DSCP
	VLAN
	Length
	SrcMAC
	DstMAC
	TTL
	IPLength
	SecondDetail
	DNSType
	Device
	Name
	Mark
	Payload
	Fields
)

// FirstPatterned is the first of the fields that are strings of bytes. A box has patterns for
// such a field, and as its set only their outlines, which may hold more.
const FirstPatterned = Name

// FieldSet has bit f set for field f.
type FieldSet uint32

// reader appends the values that a match accepts in packets of some families.
type reader func(to []Span, m *policy.Match, families policy.Family) []Span

// fields has a row for each field. A new match key needs no more of this package.
var fields = [Fields]struct {
	slot uint8
	top  uint64
	read reader
}{
	Src:          {0, math.MaxUint64, addresses(func(m *policy.Match) []netip.Prefix { return m.Src })},
	Dst:          {2, math.MaxUint64, addresses(func(m *policy.Match) []netip.Prefix { return m.Dst })},
	Kind:         {4, Kinds - 1, kinds},
	SrcPort:      {5, math.MaxUint16, numbers(func(m *policy.Match) []policy.Range { return m.SrcPort })},
	DstPort:      {6, math.MaxUint16, numbers(func(m *policy.Match) []policy.Range { return m.DstPort })},
	Detail:       {7, math.MaxUint8, details},
	DSCP:         {8, 63, numbers(func(m *policy.Match) []policy.Range { return m.DSCP })},
	VLAN:         {9, Untagged, numbers(func(m *policy.Match) []policy.Range { return m.VLAN })},
	Length:       {10, math.MaxUint32, numbers(func(m *policy.Match) []policy.Range { return m.Length })},
	SrcMAC:       {12, NoMAC, macs(func(m *policy.Match) []policy.MAC { return m.SrcMAC })},
	DstMAC:       {13, NoMAC, macs(func(m *policy.Match) []policy.MAC { return m.DstMAC })},
	TTL:          {14, math.MaxUint8, numbers(func(m *policy.Match) []policy.Range { return m.TTL })},
	IPLength:     {15, math.MaxUint16, numbers(func(m *policy.Match) []policy.Range { return m.IPLength })},
	SecondDetail: {16, math.MaxUint16, numbers(func(m *policy.Match) []policy.Range { return slices.Concat(m.TCPWindow, m.ICMPCode) })},
	DNSType:      {17, NoQuestion, numbers(func(m *policy.Match) []policy.Range { return m.DNSType })},
	Device:       {20, math.MaxUint32, devices},
	Name:         {top: math.MaxUint64, read: outlines(zonePatterns)},
	Mark:         {18, math.MaxUint64, outlines(markPatterns)},
	Payload:      {19, math.MaxUint64, outlines(payloadPatterns)},
}

// NoQuestion is the DNSType of a packet that is no readable DNS message.
const NoQuestion = 1 << 16

// Untagged is the VLAN of a frame without a tag, which no vlan key accepts.
const Untagged = 4096

// NoMAC is both addresses of a frame without an Ethernet header, which no key accepts.
const NoMAC = 1 << 48

// Slot is the field's index among the 64-bit words of a parsed packet. The low
// half of an address is in the next. The word of Payload is its length.
func (f Field) Slot() uint8 { return fields[f].slot }

// Top is the highest value of the field's word.
func (f Field) Top() uint64 { return fields[f].top }

// IsAddress reports whether the field's values mean something else in each family.
func (f Field) IsAddress() bool { return f == Src || f == Dst }

// Items appends the values that m accepts in packets of some families, with a
// span for each item of its key. It appends none if no such packet can match.
func (f Field) Items(to []Span, m *policy.Match, families policy.Family) []Span {
	return fields[f].read(to, m, families)
}

func numbers(key func(*policy.Match) []policy.Range) reader {
	return func(to []Span, m *policy.Match, _ policy.Family) []Span { return appendRanges(to, key(m)) }
}

func appendRanges(to []Span, ranges []policy.Range) []Span {
	if len(ranges) == 0 {
		return append(to, everything)
	}
	for _, r := range ranges {
		to = append(to, Numbers(uint64(r.First), uint64(r.Last)))
	}
	return to
}

// DeviceAt stands in a match for the device with an index. No name has a colon.
func DeviceAt(index int) string { return ":" + strconv.Itoa(index) }

// devices gives each name a number of its own, which is enough to compare matches.
func devices(to []Span, m *policy.Match, _ policy.Family) []Span {
	if len(m.Device) == 0 {
		return append(to, everything)
	}
	for _, name := range m.Device {
		n := uint64(crc32.ChecksumIEEE([]byte(name)))
		if index, isIndex := strings.CutPrefix(name, ":"); isIndex {
			n, _ = strconv.ParseUint(index, 10, 32) // DeviceAt wrote it
		}
		to = append(to, Numbers(n, n))
	}
	return to
}

func macs(key func(*policy.Match) []policy.MAC) reader {
	return func(to []Span, m *policy.Match, _ policy.Family) []Span {
		if len(key(m)) == 0 {
			return append(to, everything)
		}
		for _, mac := range key(m) {
			n := uint64(binary.BigEndian.Uint16(mac[:]))<<32 | uint64(binary.BigEndian.Uint32(mac[2:]))
			to = append(to, Numbers(n, n))
		}
		return to
	}
}

func addresses(key func(*policy.Match) []netip.Prefix) reader {
	return func(to []Span, m *policy.Match, family policy.Family) []Span {
		prefixes := key(m)
		if len(prefixes) == 0 {
			return append(to, everything)
		}
		for _, p := range prefixes {
			if p.Addr().Is4() == (family == policy.IPv4) {
				to = append(to, prefixSpan(p))
			}
		}
		return to
	}
}

func prefixSpan(p netip.Prefix) Span {
	first, free := PointOf(p.Masked().Addr()), 128-p.Bits()
	if p.Addr().Is4() {
		free -= 32
	}
	return Span{first, first.Filled(free)}
}

// PointOf returns an address as the program reads it. An IPv4 one is a number, in the high half.
func PointOf(a netip.Addr) Point {
	raw := a.As16()
	if a.Is4() {
		return Point{High: uint64(binary.BigEndian.Uint32(raw[12:]))}
	}
	return Point{binary.BigEndian.Uint64(raw[:]), binary.BigEndian.Uint64(raw[8:])}
}

// Addr returns the address that a point of Src or Dst stands for in a family.
func (p Point) Addr(family policy.Family) netip.Addr {
	raw := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(make([]byte, 0, 16), p.High), p.Low)
	if family == policy.IPv4 {
		return netip.AddrFrom4([4]byte(raw[4:]))
	}
	return netip.AddrFrom16([16]byte(raw))
}

func details(to []Span, m *policy.Match, family policy.Family) []Span {
	flags := m.TCPFlags
	if flags == (policy.TCPFlags{}) {
		types := m.ICMPTypes(family)
		if len(types) == 0 && len(m.ICMPNames) > 0 {
			return to
		}
		return appendRanges(to, types)
	}
	for value := range uint64(math.MaxUint8 + 1) {
		if uint8(value)&flags.Set == flags.Set && uint8(value)&flags.Clear == 0 {
			to = append(to, Numbers(value, value))
		}
	}
	return to
}
