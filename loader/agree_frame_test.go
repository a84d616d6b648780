package loader_test

import (
	"cmp"
	"encoding/binary"
	"net/netip"
	"slices"
)

// wire describes a frame. Its zero value is 64 bytes of UDP over IPv4.
type wire struct {
	// tags are VLAN control words, the outer one first.
	tags   []uint16
	labels int
	// macs, unless nil, are the destination's and the source's.
	macs []byte
	// ppp is the length of the PPP protocol field, or 0 without PPPoE.
	ppp int
	// notIP is the ethertype of a frame that has none of the fields below it but length.
	notIP uint16

	src, dst netip.Addr
	tos      uint8
	hops     uint8
	// options is the number of 32-bit words of IPv4 options.
	options    int
	extensions []uint8
	// fragment holds an IPv4 header's flags and offset, for IPv6 too.
	fragment uint16
	proto    uint8
	// The bytes of sport are also the ICMP type and code.
	sport, dport uint16
	tcpFlags     uint8
	window       uint16
	// tcpOptions counts 32-bit words, and longExtension the 8-byte words that each extension header has more.
	tcpOptions, longExtension int
	payload                   []byte
	// length is raised to that of the headers and the payload.
	length int
}

const (
	firstFragment = 0x2000
	laterFragment = 185
)

func words(values ...uint16) []byte {
	var b []byte
	for _, v := range values {
		b = binary.BigEndian.AppendUint16(b, v)
	}
	return b
}

func (w wire) bytes() []byte {
	w.src, w.proto = cmp.Or(w.src, netip.AddrFrom4([4]byte{192, 0, 2, 1})), cmp.Or(w.proto, 17)
	w.dst, w.hops = cmp.Or(w.dst, w.src.Next()), cmp.Or(w.hops, 64)
	link := w.link()
	room := cmp.Or(w.length, 64) - len(link)
	switch {
	case w.notIP != 0:
		return append(link, make([]byte, max(room, 1))...)
	case w.src.Is4():
		return append(link, w.ipv4(room)...)
	}
	return append(link, w.ipv6(room)...)
}

func (w wire) link() []byte {
	b := []byte{2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2}
	copy(b, w.macs)
	for i, tag := range w.tags {
		b = append(b, words([]uint16{0x8100, 0x88a8, 0x9100}[(i+int(tag))%3], tag)...)
	}
	etherType, ppp := uint16(0x86dd), uint16(0x57)
	switch {
	case w.notIP != 0:
		etherType, ppp = w.notIP, 0xc021
	case w.src.Is4():
		etherType, ppp = 0x0800, 0x21
	}
	switch {
	case w.labels > 0:
		b = append(b, words(0x8847+uint16(w.labels%2))...)
		b = append(b, slices.Repeat([]byte{0xab, 0xcd, 0xea, 64}, w.labels)...)
		b[len(b)-2] |= 1
		return b
	case w.ppp > 0:
		return slices.Concat(b, words(0x8864, 0x1100, 7, 0), words(ppp)[2-w.ppp:])
	}
	return append(b, words(etherType)...)
}

func (w wire) transport(room int) []byte {
	least := map[uint8]int{1: 4, 58: 4, 6: 20, 132: 12}[w.proto]
	if least = cmp.Or(least, 8); w.proto == 6 {
		least += 4 * w.tcpOptions
	}
	b := make([]byte, max(room, least+len(w.payload)))
	copy(b, words(w.sport, w.dport, 0, 0, 0, 0, uint16(5+w.tcpOptions)<<12|uint16(w.tcpFlags), w.window))
	copy(b[least:], w.payload)
	return b
}

func (w wire) ipv4(room int) []byte {
	size := 20 + 4*w.options
	payload := w.transport(room - size)
	header := slices.Concat(
		[]byte{0x40 | byte(size/4), w.tos}, words(uint16(size+len(payload)), 0x1234, w.fragment),
		[]byte{w.hops, w.proto, 0, 0}, w.src.AsSlice(), w.dst.AsSlice(), slices.Repeat([]byte{1}, size-20))
	binary.BigEndian.PutUint16(header[10:], uint16(0xffff-onesSum(header)))
	return append(header, payload...)
}

// onesSum is the sum behind the Internet checksum, from 1 to 0xffff.
func onesSum(b []byte) int {
	sum := 0
	for word := range slices.Chunk(b, 2) {
		sum += int(binary.BigEndian.Uint16(word))
	}
	return (sum-1)%0xffff + 1
}

func (w wire) ipv6(room int) []byte {
	chain := slices.Clone(w.extensions)
	if w.fragment != 0 && !slices.Contains(chain, 44) {
		chain = append(chain, 44)
	}
	chain = append(chain, w.proto)
	var payload []byte
	for i, kind := range chain[:len(chain)-1] {
		extra := i%3 + w.longExtension
		header := make([]byte, 8+8*extra)
		header[0], header[1] = chain[i+1], byte(extra)
		switch kind {
		case 44:
			header = header[:8]
			binary.BigEndian.PutUint16(header[2:], w.fragment<<3|w.fragment>>13&1)
		case 51:
			header = header[:8+4*extra]
		}
		payload = append(payload, header...)
	}
	payload = append(payload, w.transport(room-40-len(payload))...)
	return slices.Concat(words(0x6000|uint16(w.tos)<<4|0xa, 0xbcde, uint16(len(payload))),
		[]byte{chain[0], w.hops}, w.src.AsSlice(), w.dst.AsSlice(), payload)
}
