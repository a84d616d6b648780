package flood

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

// Packet is a UDP or TCP packet to a test bed's device.
type Packet struct {
	From         netip.AddrPort
	Port         uint16
	TTL          uint8
	ID           uint16
	DontFragment bool
	// TCP, unless nil, is the header but for its ports. Else the packet is UDP.
	TCP     *layers.TCP
	Payload []byte
}

// Frame has correct lengths and checksums.
func (p Packet) Frame() []byte {
	proto := layers.IPProtocolUDP
	var transport interface {
		gopacket.SerializableLayer
		SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
	} = &layers.UDP{SrcPort: layers.UDPPort(p.From.Port()), DstPort: layers.UDPPort(p.Port)}
	if p.TCP != nil {
		tcp := *p.TCP
		tcp.SrcPort, tcp.DstPort = layers.TCPPort(p.From.Port()), layers.TCPPort(p.Port)
		proto, transport = layers.IPProtocolTCP, &tcp
	}
	ethertype, ip := p.network(proto)
	buffer := gopacket.NewSerializeBufferExpectedSize(100+len(p.Payload), 0)
	err := transport.SetNetworkLayerForChecksum(ip)
	if err == nil {
		err = gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, ip, transport, gopacket.Payload(p.Payload))
	}
	if err != nil {
		panic(err) // only a packet without a source has one
	}
	return testbed.Ethernet(uint16(ethertype), buffer.Bytes())
}

type ipHeader interface {
	gopacket.NetworkLayer
	gopacket.SerializableLayer
}

func (p Packet) network(proto layers.IPProtocol) (layers.EthernetType, ipHeader) {
	src := p.From.Addr().AsSlice()
	if p.From.Addr().Is6() {
		return layers.EthernetTypeIPv6, &layers.IPv6{Version: 6, HopLimit: p.TTL, FlowLabel: uint32(p.ID), NextHeader: proto, SrcIP: src, DstIP: testbed.DeviceIPv6.AsSlice()}
	}
	ip := &layers.IPv4{Version: 4, TTL: p.TTL, Id: p.ID, Protocol: proto, SrcIP: src, DstIP: testbed.DeviceIPv4.AsSlice()}
	if p.DontFragment {
		ip.Flags = layers.IPv4DontFragment
	}
	return layers.EthernetTypeIPv4, ip
}

func (c *Crowd) bytes(n int) []byte {
	random := make([]byte, 0, n+8)
	for len(random) < n {
		random = binary.BigEndian.AppendUint64(random, c.Uint64())
	}
	return slices.Clip(random[:n])
}

func (c *Crowd) letters(n int) []byte {
	random := c.bytes(n)
	for i, b := range random {
		random[i] = 'a' + b%26
	}
	return random
}

func pick[T any](c *Crowd, choices ...T) T { return choices[c.IntN(len(choices))] }
