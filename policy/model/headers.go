package model

import "net/netip"

// Headers are the values of a frame that a match can ask for. Those that it lacks are zero.
type Headers struct {
	// Src and Dst are not valid unless the frame is IP.
	Src, Dst         netip.Addr
	Proto            uint8
	SrcPort, DstPort uint16
	TCPFlags         uint8

	HasPorts, IsFragment bool
}

// ReadHeaders reads a frame as a policy does, and reports false if it is malformed.
func ReadHeaders(f Frame) (Headers, bool) {
	p, ok := parse(f)
	if !ok {
		return Headers{}, false
	}
	return Headers{
		Src: p.src, Dst: p.dst, Proto: p.proto,
		SrcPort: p.srcPort, DstPort: p.dstPort, TCPFlags: p.tcpFlags, HasPorts: p.hasPorts, IsFragment: p.fragment,
	}, true
}
