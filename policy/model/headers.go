package model

import "net/netip"

// Headers are the values of a frame that a match can ask for. Those that it lacks are zero.
type Headers struct {
	// Src and Dst are not valid unless the frame is IP.
	Src, Dst         netip.Addr
	Proto, TTL       uint8
	IPLength         uint16
	SrcPort, DstPort uint16
	TCPFlags         uint8
	TCPWindow        uint16
	ICMPType         uint8
	// Payload is a part of the frame.
	Payload []byte
	// DNSName has the labels of a DNS question in lower case, with whatever bytes they hold.
	DNSName []string
	DNSType uint16

	HasPorts, HasTCPFlags, HasICMPType, HasDNS, IsFragment bool
}

// ReadHeaders reads a frame as a policy does, and reports false if it is malformed.
func ReadHeaders(f Frame) (Headers, bool) {
	p, ok := parse(f)
	if !ok {
		return Headers{}, false
	}
	h := Headers{
		Src: p.src, Dst: p.dst, Proto: p.proto, TTL: p.ttl(), IPLength: p.ipLength(),
		SrcPort: p.srcPort, DstPort: p.dstPort, TCPFlags: p.tcpFlags, TCPWindow: p.tcpWindow(), ICMPType: p.icmpType, Payload: p.payload(),
		HasPorts: p.hasPorts, HasTCPFlags: p.hasTCPFlags, HasICMPType: p.hasICMPType, IsFragment: p.fragment,
	}
	h.DNSName, h.DNSType, h.HasDNS = p.question()
	return h, true
}
