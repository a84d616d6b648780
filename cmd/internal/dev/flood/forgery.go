package flood

import (
	"slices"
	"time"

	"github.com/gopacket/gopacket/layers"
)

const dnsHeader, longestLabel = 12, 63

// Forgery is how a flood from forged sources makes its packets.
type Forgery int

// The forgeries, from the crudest to the best.
const (
	OnePacket Forgery = iota
	OneLength
	BareSYNs
	Shifting
	RegularsAddresses
	RandomLengthsAndTTLs
	RandomLengths
	Copies
)

// Forgeries are all of them.
var Forgeries = []Forgery{OnePacket, OneLength, BareSYNs, Shifting, RegularsAddresses, RandomLengthsAndTTLs, RandomLengths, Copies}

func (f Forgery) String() string {
	return [...]string{
		"one valid packet", "random content of one length", "SYNs with one window", "a new length and TTL every 2 s", "the regulars' addresses with one TTL",
		"random lengths and TTLs", "random lengths with real TTLs", "exact copies",
	}[f]
}

// Forger returns a flood's packet for each time. It starts from the regulars' own
// packets, which good draws, so even a flood with one TTL has a common one.
func (c *Crowd) Forger(f Forgery, good func() Packet) func(time.Duration) Packet {
	model, size, period := good(), 8+c.IntN(8), time.Duration(0)
	return func(now time.Duration) (p Packet) {
		source := c.Attacker(RandomSources)
		if f == Shifting && now/(2*time.Second) != period {
			model.TTL, size, period = good().TTL, 8+c.IntN(24), now/(2*time.Second)
		}
		switch f {
		case OnePacket:
			p = model
		case OneLength, Shifting:
			p = c.refilled(model, size)
		case BareSYNs:
			p = Packet{Port: model.Port, TTL: pick[uint8](c, 242, 244), ID: uint16(c.Uint32()), TCP: &layers.TCP{SYN: true, Seq: c.Uint32()}}
		case RegularsAddresses:
			p, source = c.refilled(model, size), c.onAnyPort(good().From.Addr())
		case RandomLengthsAndTTLs:
			p = c.resized(good())
			p.TTL = uint8(32 + c.IntN(224))
		case RandomLengths:
			p = c.resized(good())
		case Copies:
			p = good()
		}
		p.From = source
		return p
	}
}

// resized gives a packet any length that its protocol allows.
func (c *Crowd) resized(p Packet) Packet {
	if p.isQuery() {
		return c.refilled(p, 1+c.IntN(200))
	}
	return c.refilled(p, c.IntN(1360))
}

func (p Packet) isQuery() bool { return p.Port == 53 && p.TCP == nil && len(p.Payload) > dnsHeader }

// refilled keeps a packet's headers, and gives it so many random bytes. In a DNS query, they
// take the place of the name's first label.
func (c *Crowd) refilled(p Packet, size int) Packet {
	if !p.isQuery() {
		header := p.Payload[:min(len(p.Payload), 9)]
		p.Payload = slices.Concat(header, c.bytes(24+size))
		return p
	}
	rest := p.Payload[dnsHeader:]
	if rest[0] != 0 {
		rest = rest[min(1+int(rest[0]), len(rest)):]
	}
	p.Payload = slices.Concat(c.bytes(2), p.Payload[2:dnsHeader])
	for ; size > 0; size -= longestLabel + 1 {
		p.Payload = append(p.Payload, label(c.letters(min(size, longestLabel)))...)
	}
	p.Payload = append(p.Payload, rest...)
	return p
}

// Under gives a DNS query of a [Crowd.Client] a random name, of a random length, under one zone.
func (c *Crowd) Under(zone string, query []byte) []byte {
	end := dnsHeader + slices.Index(query[dnsHeader:], 0)
	return slices.Concat(query[:dnsHeader], label(c.letters(6+c.IntN(10))), label([]byte(zone)), label([]byte("test")), query[end:])
}
