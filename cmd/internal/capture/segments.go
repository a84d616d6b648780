package capture

import (
	"cmp"
	"encoding/binary"
	"net/netip"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
)

// Where the fields lie that differ between a frame's segments.
const (
	ipv4Length, ipv4ID, ipv4Checksum   = 2, 4, 10
	ipv6Length, ipv6Header             = 4, 40
	tcpSequence, tcpFlags, tcpChecksum = 4, 13, 16

	tcpHeader              = 20
	tcpFIN, tcpPSH, tcpCWR = 0x01, 0x08, 0x80
)

// leastMSS is the least that Linux heeds, and bounds the segments of one frame.
const leastMSS = 48

// rememberedConnections bounds the memory that a SYN flood can take.
const rememberedConnections = 1 << 17

// connection has its lesser end first.
type connection [2]netip.AddrPort

// splitter cuts a TCP frame that offload has merged back into the segments that
// were on the wire. A capture does not record their size, so it takes the
// connection's handshake, or an MTU, to know it.
type splitter struct {
	decoder  *gopacket.DecodingLayerParser
	decoded  []gopacket.LayerType
	ethernet layers.Ethernet
	tag      layers.Dot1Q
	ipv4     layers.IPv4
	ipv6     layers.IPv6
	tcp      layers.TCP

	mss, olderMSS map[connection]int
	segment       Packet
}

// cut says where a frame's headers begin, and how much payload a segment has.
type cut struct {
	ip, tcp, payload int
	// size is 0 if it cannot be known.
	size   int
	isIPv4 bool
}

func newSplitter() *splitter {
	s := &splitter{mss: map[connection]int{}}
	s.decoder = gopacket.NewDecodingLayerParser(layers.LayerTypeEthernet, &s.ethernet, &s.tag, &s.ipv4, &s.ipv6, &s.tcp)
	s.decoder.IgnoreUnsupported = true
	return s
}

// measure finds how a frame would be cut. An mtu of 0 is unknown.
func (s *splitter) measure(p *Packet, mtu int) (c cut) {
	key, ok := s.decode(p.Frame, &c)
	if !ok {
		return cut{}
	}
	if s.tcp.SYN {
		s.learn(key)
	}
	mss := cmp.Or(s.mss[key], s.olderMSS[key])
	if room := mtu - (c.tcp - c.ip) - tcpHeader; mtu > 0 && (mss == 0 || room < mss) {
		mss = max(room, leastMSS)
	}
	// Options come out of the MSS, though not on every stack.
	if c.size = mss; mss > 0 && c.stated(p) > mss {
		c.size -= c.payload - c.tcp - tcpHeader
	}
	return c
}

// stated is the payload that a frame carries, of which less may have been captured.
func (c cut) stated(p *Packet) int {
	end := c.ip + int(binary.BigEndian.Uint16(p.Frame[c.ip+ipv4Length:]))
	if !c.isIPv4 {
		end = c.ip + ipv6Header + int(binary.BigEndian.Uint16(p.Frame[c.ip+ipv6Length:]))
	}
	if end < c.payload { // offload may leave the length 0
		end = p.Length
	}
	return min(end, p.Length) - c.payload
}

// decode reports whether the frame is TCP directly behind one IP header.
func (s *splitter) decode(frame []byte, c *cut) (key connection, ok bool) {
	if s.decoder.DecodeLayers(frame, &s.decoded) != nil || s.decoded[len(s.decoded)-1] != layers.LayerTypeTCP {
		return key, false
	}
	links := s.decoded[:len(s.decoded)-2]
	if last := links[len(links)-1]; last != layers.LayerTypeEthernet && last != layers.LayerTypeDot1Q {
		return key, false
	}
	var ip gopacket.NetworkLayer = &s.ipv6
	if c.isIPv4 = s.decoded[len(links)] == layers.LayerTypeIPv4; c.isIPv4 {
		ip = &s.ipv4
	}
	// The layers are slices of the frame.
	c.ip, c.tcp = cap(frame)-cap(ip.LayerContents()), cap(frame)-cap(s.tcp.Contents)
	c.payload = c.tcp + len(s.tcp.Contents)

	src, _ := netip.AddrFromSlice(ip.NetworkFlow().Src().Raw())
	dst, _ := netip.AddrFromSlice(ip.NetworkFlow().Dst().Raw())
	key = connection{netip.AddrPortFrom(src, uint16(s.tcp.SrcPort)), netip.AddrPortFrom(dst, uint16(s.tcp.DstPort))}
	if key[0].Compare(key[1]) > 0 {
		key[0], key[1] = key[1], key[0]
	}
	return key, true
}

// learn keeps the lesser of what the two ends offer.
func (s *splitter) learn(key connection) {
	for _, option := range s.tcp.Options {
		if option.OptionType != layers.TCPOptionKindMSS || len(option.OptionData) != 2 {
			continue
		}
		mss := max(int(binary.BigEndian.Uint16(option.OptionData)), leastMSS)
		if other := cmp.Or(s.mss[key], s.olderMSS[key]); s.tcp.ACK && other > 0 {
			mss = min(mss, other)
		}
		if len(s.mss) >= rememberedConnections {
			s.mss, s.olderMSS = map[connection]int{}, s.mss
		}
		s.mss[key] = mss
	}
}

func (c cut) segments(p *Packet) int {
	if c.size == 0 {
		return 1
	}
	return max(1, (c.stated(p)+c.size-1)/c.size)
}

// nth makes a segment as the sender's offload would have. It is valid until the next.
func (s *splitter) nth(p *Packet, c cut, n int) *Packet {
	from, to := c.payload+n*c.size, c.payload+min((n+1)*c.size, c.stated(p))
	frame := append(append(s.segment.Frame[:0], p.Frame[:c.payload]...), p.Frame[min(from, len(p.Frame)):min(to, len(p.Frame))]...)
	s.segment = *p
	s.segment.Frame, s.segment.Length = frame, c.payload+to-from

	ip, tcp := frame[c.ip:c.tcp], frame[c.tcp:]
	var addresses []byte
	if c.isIPv4 {
		binary.BigEndian.PutUint16(ip[ipv4Length:], uint16(s.segment.Length-c.ip))
		binary.BigEndian.PutUint16(ip[ipv4ID:], binary.BigEndian.Uint16(ip[ipv4ID:])+uint16(n))
		setChecksum(ip, ipv4Checksum, 0)
		addresses = ip[12:20]
	} else {
		binary.BigEndian.PutUint16(ip[ipv6Length:], uint16(s.segment.Length-c.ip-ipv6Header))
		addresses = ip[8:ipv6Header]
	}
	binary.BigEndian.PutUint32(tcp[tcpSequence:], binary.BigEndian.Uint32(tcp[tcpSequence:])+uint32(n*c.size))
	if n > 0 {
		tcp[tcpFlags] &^= tcpCWR
	}
	if n < c.segments(p)-1 {
		tcp[tcpFlags] &^= tcpFIN | tcpPSH
	}
	setChecksum(tcp, tcpChecksum, gopacket.ComputeChecksum(addresses, uint32(layers.IPProtocolTCP)+uint32(s.segment.Length-c.tcp)))
	return &s.segment
}

func setChecksum(data []byte, at int, pseudoHeader uint32) {
	clear(data[at : at+2])
	binary.BigEndian.PutUint16(data[at:], gopacket.FoldChecksum(gopacket.ComputeChecksum(data, pseudoHeader)))
}
