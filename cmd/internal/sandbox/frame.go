package sandbox

import (
	"cmp"
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
)

// UDP describes a frame addressed to Device. Only Src is required.
type UDP struct {
	Src netip.Addr
	// Dst defaults to Device's address in Src's family.
	Dst netip.Addr
	// SrcPort defaults to 40000 and DstPort to 9000.
	SrcPort, DstPort uint16
	// VLAN, unless 0, adds an 802.1Q tag.
	VLAN uint16
	TOS  uint8
	// Length is that of the whole frame. It defaults to 64, or to the headers' if they are longer.
	Length int
	// Payload is followed by zeros up to that length.
	Payload string
}

// From returns the default UDP frame from an address, which must be valid.
func From(source string) []byte { return UDP{Src: netip.MustParseAddr(source)}.Frame() }

// Frame returns the frame's bytes, with correct checksums.
func (u UDP) Frame() []byte {
	ethertype, ip, headers := u.network()
	udp := &layers.UDP{SrcPort: layers.UDPPort(cmp.Or(u.SrcPort, 40000)), DstPort: layers.UDPPort(cmp.Or(u.DstPort, 9000))}
	must(udp.SetNetworkLayerForChecksum(ip))

	var stack []gopacket.SerializableLayer
	if u.VLAN != 0 {
		stack = append(stack, &layers.Dot1Q{VLANIdentifier: u.VLAN, Type: ethertype})
		ethertype, headers = layers.EthernetTypeDot1Q, headers+4
	}
	payload := make(gopacket.Payload, max(len(u.Payload), cmp.Or(u.Length, 64)-headers))
	copy(payload, u.Payload)
	stack = append(stack, ip, udp, payload)

	packet := gopacket.NewSerializeBuffer()
	must(gopacket.SerializeLayers(packet, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, stack...))
	return Ethernet(uint16(ethertype), packet.Bytes())
}

type ipHeader interface {
	gopacket.NetworkLayer
	gopacket.SerializableLayer
}

// network also returns the length of the Ethernet, IP and UDP headers together.
func (u UDP) network() (layers.EthernetType, ipHeader, int) {
	if u.Src.Is4() {
		return layers.EthernetTypeIPv4, &layers.IPv4{
			Version: 4, TOS: u.TOS, TTL: 64, Protocol: layers.IPProtocolUDP,
			SrcIP: u.Src.AsSlice(), DstIP: cmp.Or(u.Dst, DeviceIPv4).AsSlice(),
		}, 14 + 20 + 8
	}
	return layers.EthernetTypeIPv6, &layers.IPv6{
		Version: 6, TrafficClass: u.TOS, HopLimit: 64, NextHeader: layers.IPProtocolUDP,
		SrcIP: u.Src.AsSlice(), DstIP: cmp.Or(u.Dst, DeviceIPv6).AsSlice(),
	}, 14 + 40 + 8
}

// Ethernet returns a frame from Peer to Device with any payload.
func Ethernet(ethertype uint16, payload []byte) []byte {
	return slices.Concat(deviceMAC, peerMAC, binary.BigEndian.AppendUint16(nil, ethertype), payload)
}

func networkOrder(n uint16) uint16 {
	return binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, n))
}

// must is for errors that only a mistake in the calling code can cause.
func must(err error) {
	if err != nil {
		panic(err)
	}
}
