package flood

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/gopacket/gopacket/layers"
)

// Service is a kind of good traffic.
type Service int

// The services.
const (
	DNS Service = iota
	Game
	SYN
	QUIC
)

func (s Service) String() string { return [...]string{"DNS", "a game", "SYNs", "QUIC"}[s] }

// Client returns the packets of one client of a service, which has a distance, a system and habits of its own.
func (c *Crowd) Client(s Service, address netip.Addr) func() Packet {
	initialTTL := pick[uint8](c, 64, 64, 64, 128, 128, 255)
	own := Packet{From: c.onAnyPort(address), TTL: initialTTL - uint8(4+c.IntN(9)+c.IntN(9)), DontFragment: s != DNS || c.IntN(3) == 0}
	fill := [...]func() func(*Packet){c.resolver, c.player, c.opener, c.browser}[s]()
	return func() Packet {
		p := own
		p.ID = uint16(c.Uint32())
		fill(&p)
		return p
	}
}

func (c *Crowd) resolver() func(*Packet) {
	flags := pick[uint16](c, 0, 0, 0, 0x10, 0x10, 0x100)
	// An OPT record with a buffer size and the bit for DNSSEC, or none.
	opt := pick(c, "", "\x00\x00\x29\x04\xd0\x00\x00\x80\x00\x00\x00", "\x00\x00\x29\x10\x00\x00\x00\x80\x00\x00\x00", "\x00\x00\x29\x05\xc0\x00\x00\x00\x00\x00\x00")
	return func(p *Packet) {
		host := []byte(pick(c, "www", "www", "www", "mail", "ns1", "ns2", "api", "_dmarc", "autodiscover", string(c.letters(3+c.IntN(12)))))
		zone := []byte(pick(c, "example", "example", "shop", "news-today", "cdn", "a-longer-company-name", "bank", string(c.letters(4+c.IntN(10)))))
		p.From, p.Port = c.onAnyPort(p.From.Addr()), 53
		p.Payload = slices.Concat(c.bytes(2), binary.BigEndian.AppendUint16(nil, flags), []byte{0, 1, 0, 0, 0, 0, 0, byte(min(len(opt), 1))},
			label(host), label(zone), label([]byte(pick(c, "test", "test", "example", "invalid"))), []byte{0, 0, pick[byte](c, 1, 1, 1, 28, 28, 65, 15, 16), 0, 1}, []byte(opt))
	}
}

func label(text []byte) []byte { return append([]byte{byte(len(text))}, text...) }

// player numbers its packets and names its session. The rest is as good as random.
func (c *Crowd) player() func(*Packet) {
	number, session := uint32(c.IntN(1<<16)), c.bytes(2)
	return func(p *Packet) {
		number++
		p.Port = 27015
		p.Payload = slices.Concat(binary.LittleEndian.AppendUint32(nil, number), binary.LittleEndian.AppendUint32(nil, number-3),
			[]byte{pick[byte](c, 0x20, 0x20, 0x20, 0x21, 0xe1)}, session, c.bytes(20+c.IntN(30)+c.IntN(30)))
	}
}

// opener sends SYNs with the window and options of one of three systems.
func (c *Crowd) opener() func(*Packet) {
	option := func(kind layers.TCPOptionKind, data ...byte) layers.TCPOption {
		return layers.TCPOption{OptionType: kind, OptionData: data}
	}
	size := option(layers.TCPOptionKindMSS, binary.BigEndian.AppendUint16(nil, pick[uint16](c, 1460, 1460, 1460, 1452, 1440, 1400, 1360))...)
	nop, sack := option(layers.TCPOptionKindNop), option(layers.TCPOptionKindSACKPermitted)
	scale := func(shift byte) layers.TCPOption { return option(layers.TCPOptionKindWindowScale, shift) }
	system, window := c.IntN(3), pick[uint16](c, 64240, 64240, 65535, 65535, 29200)
	return func(p *Packet) {
		stamp := option(layers.TCPOptionKindTimestamps, append(c.bytes(4), 0, 0, 0, 0)...)
		p.From, p.Port = c.onAnyPort(p.From.Addr()), 443
		p.TCP = &layers.TCP{SYN: true, Seq: c.Uint32(), Window: window, Options: [...][]layers.TCPOption{
			{size, sack, stamp, nop, scale(7)}, {size, nop, scale(8), nop, nop, sack}, {size, nop, scale(6), nop, nop, stamp, sack},
		}[system]}
	}
}

// browser sends mostly short acknowledgements, some full packets, and now and then an Initial.
func (c *Crowd) browser() func(*Packet) {
	connection, full := c.bytes(8), pick(c, 1200, 1250, 1252, 1350)
	return func(p *Packet) {
		header, length := append([]byte{0x40 | c.bytes(1)[0]&0x1f}, connection...), pick(c, 31+c.IntN(12), 31+c.IntN(12), 60+c.IntN(400), full)
		if c.IntN(8) == 0 {
			header, length = append([]byte{0xc0 | c.bytes(1)[0]&0xf, 0, 0, 0, 1, 8}, c.bytes(8)...), full
		}
		p.Port, p.Payload = 443, slices.Concat(header, c.bytes(length-len(header)))
	}
}
