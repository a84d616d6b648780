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
		s.play(11*time.Second, stays)
		s.knows("after 61 s of silence", 1, 1)
		if got := s.play(2*time.Second, regulars, attack)[0]; got.percent() > 30 {
			t.Errorf("forgotten regulars kept %.0f%% under random sources", got.percent())
		}
	})
}

func TestMaxFlowsIsHowManyAreRemembered(t *testing.T) {
	inBothEngines(t, func(t *testing.T, start starter) {
		for _, sources := range []int{200, 600} {
			s := newScene(t, start(t, remembering("rate: 1000pps, remember: 1h, max-flows: 200")))
			regulars, _ := crowdStreams(flood.NewCrowd(1, false, sources, 0), flood.None)
			s.play(30*time.Second, regulars)
			s.knows("with room for 200", 185, 200)
		}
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
