// Package traffic makes up captures, for the tests of what reads them.
package traffic

import (
	"bytes"
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/xdp-policer/policer/cmd/internal/capture"
	"github.com/xdp-policer/policer/cmd/internal/sandbox"
)

// Packet describes a packet to the server. It is TCP if it has Flags, and else UDP.
type Packet struct {
	Src              netip.Addr
	SrcPort, DstPort uint16
	TTL, Flags       uint8
	Window           uint16
	Payload          []byte
}

// The commonest values of Flags.
const (
	SYN = 0x02
	RST = 0x04
	ACK = 0x10
)

// Frame returns the packet's bytes, without checksums.
func (p Packet) Frame() []byte {
	proto := layers.IPProtocolUDP
	var transport gopacket.SerializableLayer = &layers.UDP{SrcPort: layers.UDPPort(p.SrcPort), DstPort: layers.UDPPort(p.DstPort)}
	if p.Flags != 0 {
		proto, transport = layers.IPProtocolTCP, &layers.TCP{
			SrcPort: layers.TCPPort(p.SrcPort), DstPort: layers.TCPPort(p.DstPort), Window: p.Window,
			SYN: p.Flags&SYN != 0, RST: p.Flags&RST != 0, ACK: p.Flags&ACK != 0,
		}
	}
	ethertype, ttl := layers.EthernetTypeIPv4, cmp.Or(p.TTL, 64)
	var ip gopacket.SerializableLayer = &layers.IPv4{Version: 4, TTL: ttl, Protocol: proto, SrcIP: p.Src.AsSlice(), DstIP: sandbox.DeviceIPv4.AsSlice()}
	if p.Src.Is6() {
		ethertype, ip = layers.EthernetTypeIPv6, &layers.IPv6{Version: 6, HopLimit: ttl, NextHeader: proto, SrcIP: p.Src.AsSlice(), DstIP: sandbox.DeviceIPv6.AsSlice()}
	}
	packet := gopacket.NewSerializeBuffer()
	must(gopacket.SerializeLayers(packet, gopacket.SerializeOptions{FixLengths: true}, ip, transport, gopacket.Payload(p.Payload)))
	return sandbox.Ethernet(uint16(ethertype), packet.Bytes())
}

// Arrival is a frame and its time.
type Arrival struct {
	At    time.Duration
	Frame []byte
}

// Capture returns a function that reads the arrivals from the start, in order of time.
func Capture(arrivals []Arrival) func() *capture.Reader {
	var file bytes.Buffer
	w := pcapgo.NewWriterNanos(&file)
	must(w.WriteFileHeader(65535, layers.LinkTypeEthernet))
	for _, a := range slices.SortedFunc(slices.Values(arrivals), func(a, b Arrival) int { return cmp.Compare(a.At, b.At) }) {
		must(w.WritePacket(gopacket.CaptureInfo{Timestamp: time.Unix(1_800_000_000, int64(a.At)), CaptureLength: len(a.Frame), Length: len(a.Frame)}, a.Frame))
	}
	return func() *capture.Reader {
		r, err := capture.NewReader("capture", bytes.NewReader(file.Bytes()))
		must(err)
		return r
	}
}

// must is for errors that only a mistake in the calling code can cause.
func must(err error) {
	if err != nil {
		panic(err)
	}
}
