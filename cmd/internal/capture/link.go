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

// setFrame gives the packet an Ethernet header in place of whatever the record has,
// or reports false for a link type that it does not know.
func (p *Packet) setFrame(rec *record) bool {
	var header [14]byte
	source, etherType := header[6:12], header[12:]
	data, replaced := rec.data, 0
	switch rec.link {
	case layers.LinkTypeEthernet:
		p.Frame, p.Length = append(p.Frame[:0], data...), rec.Length
		return true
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
			rec.from = origin{number: int(binary.BigEndian.Uint32(data[4:]))}
			copy(source, data[12:12+min(data[11], 6)])
			copy(etherType, data)
		}
	default:
		return false
	}
	p.Frame, p.Length = p.Frame[:0], max(0, rec.Length-replaced+len(header))
	if len(data) >= replaced { // else it stays empty, and so malformed
		p.Frame = append(append(p.Frame, header[:]...), data[replaced:]...)
	}
	return true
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

func unsupportedLink(link layers.LinkType) error {
	return unsupportedError(fmt.Sprintf("its link type is %s, not Ethernet, raw IP or Linux cooked; capture on an Ethernet device, or with `tcpdump -i any`", linkName(link)))
}

// linkKeys are the policy keys that need an Ethernet header, those that are lost soonest first.
var linkKeys = []string{"dst-mac", "vlan", "src-mac"}

// lackingKeys are those that a link type cannot answer. libpcap puts a stripped
// tag back into a cooked v1 header, but not into v2.
func lackingKeys(link layers.LinkType) []string {
	switch link {
	case layers.LinkTypeEthernet:
		return nil
	case layers.LinkTypeLinuxSLL:
		return linkKeys[:1]
	case layers.LinkTypeLinuxSLL2:
		return linkKeys[:2]
	}
	return linkKeys
}
