package flood_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/dev/flood"
)

func remembering(more string) string {
	return "rules: [{name: dns, fair: src, " + more + "}]"
}

func (s *scene) knows(when string, least, most uint64) {
	s.t.Helper()
	counters, err := s.engine.Counters()
	must(s.t, err)
	if got := counters.Rules[len(counters.Rules)-1].Regulars; got < least || got > most {
		s.t.Errorf("%s there are %d regulars, want %d to %d", when, got, least, most)
	}
}

func crowdStreams(crowd *flood.Crowd, kind flood.Kind) (regulars, attack stream) {
	return stream{perSecond: 250, next: from(func() netip.AddrPort { return crowd.OneOf(crowd.Regulars) })},
		stream{perSecond: 10000, next: from(func() netip.AddrPort { return crowd.Attacker(kind) })}
}

func TestFloodNeitherMakesNorEvictsRegulars(t *testing.T) {
	inBothEngines(t, func(t *testing.T, start starter) {
		for _, kind := range []flood.Kind{flood.TenSources, flood.Bots, flood.RandomSources} {
			s := newScene(t, start(t, remembering("rate: 1000pps, remember: 1h, max-flows: 256")))
			regulars, attack := crowdStreams(flood.NewCrowd(1, false, 100, 0), kind)
			s.play(900*time.Millisecond, regulars)
			s.knows("within the first second", 0, 0)
			s.play(7*time.Second, regulars)
			s.knows("before the flood", 100, 100)
			// Each pulse begins on a full bucket.
			for range 4 {
				s.play(200*time.Millisecond, attack)
				s.now += 2 * time.Second
			}
			s.knows("after pulses of "+kind.String(), 100, 100)
			s.keeps("regulars", s.play(time.Second, regulars, attack)[0], 100)
		}
	})
}

func TestSilentRegularIsForgotten(t *testing.T) {
	inBothEngines(t, func(t *testing.T, start starter) {
		s := newScene(t, start(t, remembering("rate: 1000pps, remember: 1min")))
		regulars, attack := crowdStreams(flood.NewCrowd(1, false, 100, 0), flood.RandomSources)
		stays := stream{perSecond: 2, next: host("192.0.2.1")}
		s.play(8*time.Second, regulars, stays)
		s.play(50*time.Second, stays)
		s.knows("after 50 s of silence", 101, 101)
		s.play(15*time.Second, stays)
		s.knows("after 65 s of silence", 1, 1)
		s.play(time.Second, attack)
		// They are gone before they could be known for sources that keep sending.
		regulars.perSecond = 500
		if got := s.play(60*time.Millisecond, regulars, attack)[0]; got.percent() > 60 {
			t.Errorf("forgotten regulars kept %.0f%% under random sources", got.percent())
		}
	})
}

func TestMaxFlowsIsHowManyAreRemembered(t *testing.T) {
	inBothEngines(t, func(t *testing.T, start starter) {
		for _, sources := range []int{150, 200, 600} {
			s := newScene(t, start(t, remembering("rate: 1000pps, remember: 1h, max-flows: 200")))
			regulars, _ := crowdStreams(flood.NewCrowd(1, false, sources, 0), flood.None)
			s.play(30*time.Second, regulars)
			s.knows("with room for 200", uint64(min(sources, 175)), 200)
			counters, err := s.engine.Counters()
			must(t, err)
			if isFull := counters.Rules[0].RegularsFull; isFull != (sources >= 200) {
				t.Errorf("with %d sources and room for 200, the table is full: %v", sources, isFull)
			}
		}
	})
}

// roll is one packet from each address in turn, with a TTL.
func roll(addresses []netip.Addr, ttl uint8) func() packet {
	var packets []flood.Packet
	for _, address := range addresses {
		packets = append(packets, flood.Packet{From: netip.AddrPortFrom(address, 4000), TTL: ttl})
	}
	return framed(inTurn(packets))
}

// call plays one packet from each address, too slowly to drain a bucket of 1000pps.
func (s *scene) call(addresses []netip.Addr, ttl uint8) {
	next := roll(addresses, ttl)
	for range addresses {
		p := next()
		s.now += 2 * time.Millisecond
		p.at = s.now
		_, err := p.passes(s.engine)
		must(s.t, err)
	}
}

// amongBots is what passes of about one packet from each address, while 2,000 bots send the same.
// That is nearly all for regulars, and little for strangers and visitors.
func (s *scene) amongBots(addresses []netip.Addr, ttl uint8) tally {
	bots := stream{perSecond: 20000, next: roll(flood.NewCrowd(9, false, 2000, 0).Regulars, ttl)}
	s.play(100*time.Millisecond, bots)
	// The first of the bots have come back by now, and more are still unknown.
	got := s.play(200*time.Millisecond, stream{perSecond: 5 * float64(len(addresses)), next: roll(addresses, ttl)}, bots)[0]
	s.now += time.Second
	return got
}

func TestRegularIsKnownByItsTTL(t *testing.T) {
	inBothEngines(t, func(t *testing.T, start starter) {
		s := newScene(t, start(t, remembering("rate: 1000pps, remember: 1h")))
		regulars := flood.NewCrowd(1, false, 60, 0).Regulars
		settle := func(ttl uint8) {
			for range 2 {
				s.call(regulars, ttl)
				s.now += 2 * time.Second
			}
		}
		settle(50)
		s.keeps("two hops further, regulars", s.amongBots(regulars, 48), 95)
		// The first packets of a flood find the bucket full.
		s.call(regulars, 57)
		if got := s.amongBots(regulars, 57); got.percent() > 50 {
			t.Errorf("the regulars' addresses with another TTL kept %.0f%%", got.percent())
		}
		settle(114)
		s.keeps("with a second system behind each address, that", s.amongBots(regulars, 114), 95)
		s.keeps("the first", s.amongBots(regulars, 50), 95)
	})
}

func TestTableOfRegularsHasNoCliff(t *testing.T) {
	inBothEngines(t, func(t *testing.T, start starter) {
		s := newScene(t, start(t, remembering("rate: 1000pps, remember: 1h, max-flows: 4096")))
		crowd := flood.NewCrowd(1, false, 6250, 60)
		for range 2 {
			s.call(crowd.Regulars, 64)
		}
		s.knows("when half as many again as there is room for have returned", 2800, 4096)
		for range 3 {
			s.call(crowd.Regulars[:5000], 64)
		}
		s.knows("in the end", 3200, 4096)
		for range 5 {
			s.call(crowd.Newcomers, 64)
			s.now += 2 * time.Second
		}
		s.keeps("steady clients who came once the table was full", s.amongBots(crowd.Newcomers, 64), 90)
	})
}

func TestRegularsSurviveEdits(t *testing.T) {
	inBothEngines(t, func(t *testing.T, start starter) {
		s := newScene(t, start(t, remembering("rate: 1000pps, remember: 1h")))
		regulars, attack := crowdStreams(flood.NewCrowd(1, false, 100, 0), flood.RandomSources)
		s.play(8*time.Second, regulars)
		for _, edited := range []string{
			remembering("rate: 900pps, burst: 300, remember: 1h"),
			remembering("rate: 900pps, remember: 2h, match: {proto: udp}"),
			remembering("rate: 900pps, remember: 2h, max-flows: 1000"),
			remembering("rate: 500kbit, burst: 20k, remember: 2h, max-flows: 100000"),
			"rules: [{name: new, match: {proto: tcp}, per: src, rate: 1pps}, {name: dns, rate: 1000pps, fair: [src, sport], remember: 1h}]",
		} {
			s.apply(edited)
			s.knows("after "+edited, 100, 100)
			s.keeps("after "+edited+" regulars", s.play(700*time.Millisecond, regulars, attack)[0], 95)
		}
		s.apply(remembering("rate: 1000pps"))
		s.apply(remembering("rate: 1000pps, remember: 1h"))
		s.knows("after remember was removed and put back", 0, 0)
	})
}

func TestForgedRegularTakesOneShareAmongRegulars(t *testing.T) {
	inBothEngines(t, func(t *testing.T, start starter) {
		s := newScene(t, start(t, remembering("rate: 1000pps, remember: 1h")))
		crowd := flood.NewCrowd(1, false, 100, 0)
		regulars, _ := crowdStreams(crowd, flood.None)
		s.play(8*time.Second, regulars)
		got := s.play(2*time.Second,
			stream{perSecond: 200, next: from(func() netip.AddrPort { return crowd.OneOf(crowd.Regulars[20:]) })},
			stream{perSecond: 20000, next: from(func() netip.AddrPort { return crowd.OneOf(crowd.Regulars[:20]) })})
		s.keeps("with 20 regulars forged, the other 80", got[0], 90)
	})
}
