package capture

import (
	"encoding/binary"
	"fmt"

	"github.com/gopacket/gopacket/layers"
)

const (
	// Old files give raw IP the number that their own system had for it.
	linkTypeRawLinux   layers.LinkType = 12
	linkTypeRawOpenBSD layers.LinkType = 14

	cookedHeader   = 16
	cookedV2Header = 20
	// cookedOutgoing is PACKET_OUTGOING, the packet type of what a host sends.
	cookedOutgoing = 4
)

// setFrame gives the packet an Ethernet header in place of whatever the record has.
func (p *Packet) setFrame(rec *record) error {
	var header [14]byte
	source, etherType := header[6:12], header[12:]
	data, replaced := rec.data, 0
	switch rec.link {
	case layers.LinkTypeEthernet:
		p.Frame, p.Length = append(p.Frame[:0], data...), rec.Length
		return nil
	case layers.LinkTypeRaw, linkTypeRawLinux, linkTypeRawOpenBSD, layers.LinkTypeIPv4, layers.LinkTypeIPv6:
		binary.BigEndian.PutUint16(etherType, uint16(rawType(rec)))
	case layers.LinkTypeLinuxSLL:
		if replaced = cookedHeader; len(data) >= replaced {
			rec.outgoing = data[1] == cookedOutgoing
			copy(source, data[6:6+min(data[5], 6)])
			copy(etherType, data[14:])
		}
	case layers.LinkTypeLinuxSLL2:
		if replaced = cookedV2Header; len(data) >= replaced {
			rec.outgoing = data[10] == cookedOutgoing
			copy(source, data[12:12+min(data[11], 6)])
			copy(etherType, data)
		}
	default:
		return unsupportedError(fmt.Sprintf("its link type is %s, not Ethernet, raw IP or Linux cooked; capture on an Ethernet device, or with `tcpdump -i any`", linkName(rec.link)))
	}
	p.Frame, p.Length = p.Frame[:0], max(0, rec.Length-replaced+len(header))
	if len(data) >= replaced { // else it stays empty, and so malformed
		p.Frame = append(append(p.Frame, header[:]...), data[replaced:]...)
	}
	return nil
}

func rawType(rec *record) layers.EthernetType {
	looksIPv6 := len(rec.data) > 0 && rec.data[0]>>4 == 6
	if rec.link == layers.LinkTypeIPv6 || looksIPv6 && rec.link != layers.LinkTypeIPv4 {
		return layers.EthernetTypeIPv6
	}
	return layers.EthernetTypeIPv4
}

func linkName(link layers.LinkType) string {
	if int(link) < len(layers.LinkTypeMetadata) && layers.LinkTypeMetadata[link].DecodeWith != nil {
		return fmt.Sprintf("%d (%s)", uint16(link), link)
	}
	return fmt.Sprint(uint16(link))
}
