package flood_test

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/xdp-policer/policer/cmd/internal/capture"
	"github.com/xdp-policer/policer/cmd/internal/dev/flood"
)

// population is a server's good traffic.
type population struct {
	// before is the traffic before a flood, of which there are so many packets.
	before  func() flood.Packet
	packets int
	// seen and unseen are the later packets of sources that were there before, and of ones that come only once.
	seen, unseen func() flood.Packet
	// anyOf draws from before.
	anyOf func() flood.Packet
}

// traffic is a service, or real DNS queries.
type traffic interface {
	String() string
	populate(t *testing.T, crowd *flood.Crowd) population
}

type generated struct{ flood.Service }

func (g generated) populate(_ *testing.T, crowd *flood.Crowd) population {
	var clients []func() flood.Packet
	for _, address := range crowd.Regulars {
		clients = append(clients, crowd.Client(g.Service, address))
	}
	regular := func() flood.Packet { return clients[crowd.IntN(len(clients))]() }
	return population{before: regular, packets: 8 * len(clients), seen: regular, anyOf: regular, unseen: func() flood.Packet {
		return crowd.Client(g.Service, crowd.Attacker(flood.RandomSources).Addr())()
	}}
}

type captured struct{}

func (captured) String() string { return "real DNS" }

// populate takes the first 45 s of the capture for the time before the flood. Its sources get
// addresses of the crowd's family, and those not seen by then get a new one for each packet.
func (captured) populate(t *testing.T, crowd *flood.Crowd) population {
	folder := os.Getenv("POLICER_DATA")
	if folder == "" {
		t.Skip("POLICER_DATA names no folder with dns-queries.pcap.gz")
	}
	file, err := capture.Open(filepath.Join(folder, "dns-queries.pcap.gz"), nil)
	must(t, err)
	defer file.Close()
	var before, seen, unseen []flood.Packet
	var start time.Time
	moved := map[netip.Addr]netip.Addr{}
	for record, err := range file.Packets() {
		must(t, err)
		if start.IsZero() {
			start = record.Time
		}
		p := decode(record.Frame)
		address, isKnown := moved[p.From.Addr()]
		list := &seen
		switch {
		case record.Time.Sub(start) < 45*time.Second:
			if list = &before; !isKnown {
				address = crowd.Attacker(flood.RandomSources).Addr()
				moved[p.From.Addr()] = address
			}
		case !isKnown:
			list = &unseen
		}
		p.From = netip.AddrPortFrom(address, p.From.Port())
		*list = append(*list, p)
	}
	stranger := inTurn(unseen)
	return population{
		before: inTurn(before), packets: len(before), seen: inTurn(seen),
		anyOf: func() flood.Packet { return before[crowd.IntN(len(before))] },
		unseen: func() flood.Packet {
			p := stranger()
			p.From = netip.AddrPortFrom(crowd.Attacker(flood.RandomSources).Addr(), p.From.Port())
			return p
		},
	}
}

func inTurn(packets []flood.Packet) func() flood.Packet {
	next := -1
	return func() flood.Packet {
		next++
		return packets[next%len(packets)]
	}
}

func decode(frame []byte) (p flood.Packet) {
	var address netip.Addr
	for _, layer := range gopacket.NewPacket(slices.Clone(frame), layers.LayerTypeEthernet, gopacket.NoCopy).Layers() {
		switch l := layer.(type) {
		case *layers.IPv4:
			address, _ = netip.AddrFromSlice(l.SrcIP)
			p.TTL, p.ID, p.DontFragment = l.TTL, l.Id, l.Flags&layers.IPv4DontFragment != 0
		case *layers.IPv6:
			address, _ = netip.AddrFromSlice(l.SrcIP)
			p.TTL, p.ID = l.HopLimit, uint16(l.FlowLabel)
		case *layers.UDP:
			p.From, p.Port, p.Payload = netip.AddrPortFrom(address, uint16(l.SrcPort)), uint16(l.DstPort), l.Payload
		case *layers.TCP:
			p.From, p.Port, p.Payload, p.TCP = netip.AddrPortFrom(address, uint16(l.SrcPort)), uint16(l.DstPort), l.Payload, l
		}
	}
	return p
}
