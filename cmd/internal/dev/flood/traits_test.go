package flood_test

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/gopacket/gopacket/layers"

	"github.com/xdp-policer/policer/cmd/internal/dev/flood"
)

// tellsApart floods with copies of one packet, and wants one-time newcomers whose packets have one change to pass.
func (s *scene) tellsApart(what string, crowd *flood.Crowd, same flood.Packet, change func(*flood.Packet)) {
	s.t.Helper()
	anywhere := func(change func(*flood.Packet)) func() packet {
		return framed(func() flood.Packet {
			p := same
			p.From, p.Payload = netip.AddrPortFrom(crowd.Attacker(flood.RandomSources).Addr(), p.From.Port()), slices.Clone(p.Payload)
			change(&p)
			return p
		})
	}
	streams := []stream{{perSecond: 100, next: anywhere(change)}, {perSecond: 6000, next: anywhere(func(*flood.Packet) {})}}
	s.play(400*time.Millisecond, streams...)
	s.keeps("newcomers with "+what, s.play(200*time.Millisecond, streams...)[0], 80)
}

const remembers = "rate: 1000pps, fair: src, remember: 1h"

func TestEachTraitSinglesOutAFlood(t *testing.T) {
	query := flood.Packet{From: netip.MustParseAddrPort("192.0.2.1:4000"), Port: 53, TTL: 60, Payload: make([]byte, 60)}
	syn := flood.Packet{Port: 80, TTL: 60, TCP: &layers.TCP{SYN: true}}
	// Its end lies beyond the first buffer of a frame.
	jumbo := flood.Packet{Payload: make([]byte, 5000)}
	inByte := func(at int) func(*flood.Packet) { return func(p *flood.Packet) { p.Payload[at] = 1 } }
	inBothEngines(t, func(t *testing.T, start starter) {
		s := newScene(t, start(t, "rules: [{name: r, "+remembers+"}]"))
		for i, c := range []struct {
			what   string
			same   flood.Packet
			change func(*flood.Packet)
		}{
			{"another TTL", query, func(p *flood.Packet) { p.TTL++ }},
			{"another TTL", query, func(p *flood.Packet) { p.TTL++ }},
			{"an identifier", query, func(p *flood.Packet) { p.ID = 7 }},
			{"a flow label", query, func(p *flood.Packet) { p.ID = 7 }},
			{"another length", query, func(p *flood.Packet) { p.Payload = append(p.Payload, 0) }},
			{"another source port", query, func(p *flood.Packet) { p.From = netip.AddrPortFrom(p.From.Addr(), 50000) }},
			{"another port", query, func(p *flood.Packet) { p.Port++ }},
			{"another third byte", query, inByte(2)},
			{"another 13th byte", query, inByte(12)},
			{"another byte near the end", query, inByte(40)},
			{"another window", syn, func(p *flood.Packet) { p.TCP = &layers.TCP{SYN: true, Window: 1000} }},
			{"another end to a jumbo frame", jumbo, inByte(4999)},
		} {
			s.tellsApart(c.what, flood.NewCrowd(uint64(i), i%2 == 1, 0, 0), c.same, c.change)
		}
	})
}

func TestGroupsLearnFromTheirRulesPackets(t *testing.T) {
	s := newScene(t, startTC(t, "rules: []"))
	for i, text := range []string{
		"groups: [{name: g, " + remembers + "}]\nrules: [{name: r, per: src, rate: 100pps, parent: g}]",
		"groups: [{name: both, " + remembers + "}]\nrules: [{name: r, rate: 100kpps, fair: src, remember: 1h, parent: both}]",
	} {
		s.apply(text)
		s.tellsApart("another TTL under "+text, flood.NewCrowd(uint64(i), false, 0, 0), flood.Packet{TTL: 60}, func(p *flood.Packet) { p.TTL++ })
	}
}
