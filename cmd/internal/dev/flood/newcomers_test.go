package flood_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/dev/flood"
)

// unseenKeep is the percentage that must pass from sources that come only once.
var unseenKeep = [...]float64{
	flood.OnePacket: 95, flood.OneLength: 95, flood.BareSYNs: 95, flood.Shifting: 90, flood.RegularsAddresses: 85,
	flood.RandomLengthsAndTTLs: 75, flood.RandomLengths: 50, flood.Copies: 0,
}

// siege is a forged flood of 25 times the limit. Sources that were seen before it
// use a fifth of the limit, and others a fifteenth, as in the capture at 600pps.
type siege struct {
	traffic traffic
	limit   int
	seed    uint64
	ipv6    bool
	// inBytes gives the limit as the bytes of so many good packets.
	inBytes bool
	// isUnlearned starts the flood with the policer.
	isUnlearned bool
	pulse       time.Duration
	cpus        int
	// span is the time that is judged, after the flood's first second.
	span time.Duration
}

func (sg siege) String() string {
	return fmt.Sprintf("%v, %dpps, seed %d, IPv6 %v, bytes %v, pulse %v, %d CPUs", sg.traffic, sg.limit, sg.seed, sg.ipv6, sg.inBytes, sg.pulse, max(sg.cpus, 1))
}

// stage is a scene with a crowd, once the policer has seen the traffic before a flood.
type stage struct {
	*scene
	population
	crowd *flood.Crowd
}

func (sg siege) stage(t *testing.T, start starter, keys string) stage {
	crowd := flood.NewCrowd(sg.seed, sg.ipv6, 400, 5)
	good, rate := sg.traffic.populate(t, crowd), fmt.Sprint(sg.limit, "pps")
	if sg.inBytes {
		rate = fmt.Sprint(8*sg.limit*meanLength(good.anyOf), "bit")
	}
	s := newScene(t, start(t, fmt.Sprintf("rules: [{name: r, rate: %s, %s}]", rate, keys)))
	s.random = crowd.Rand
	if perSecond := float64(sg.limit) * 4 / 15; !sg.isUnlearned {
		span := max(3*time.Second, time.Duration(float64(good.packets)/perSecond*1e9))
		s.keeps("before the flood, all", s.play(span, stream{perSecond: perSecond, next: framed(good.before)})[0], 100)
	}
	s.cpus = max(sg.cpus, 1)
	return stage{s, good, crowd}
}

func meanLength(next func() flood.Packet) (sum int) {
	const packets = 200
	for range packets {
		sum += len(next().Frame())
	}
	return sum / packets
}

func framed(next func() flood.Packet) func() packet {
	return func() packet { return packet{frame: next().Frame()} }
}

const guarded = "fair: [src, sport], remember: 1h"

func (sg siege) run(t *testing.T, start starter, forgery flood.Forgery) {
	s, limit := sg.stage(t, start, guarded), float64(sg.limit)
	forge := s.crowd.Forger(forgery, s.anyOf)
	attack := stream{perSecond: 25 * limit, next: framed(func() flood.Packet { return forge(s.now) }), pulse: sg.pulse}
	if sg.inBytes {
		attack.perSecond *= float64(meanLength(s.anyOf)) / float64(meanLength(func() flood.Packet { return forge(s.now) }))
	}
	streams := []stream{{perSecond: limit / 5, next: framed(s.seen)}, {perSecond: limit / 15, next: framed(s.unseen)}, attack}
	s.play(time.Second, streams...)
	got := s.play(sg.span, streams...)
	t.Logf("sources seen before keep %.1f%%, others %.1f%%", got[0].percent(), got[1].percent())
	if sg.isUnlearned {
		s.keeps("the others", tally{got[0].offered + got[1].offered, got[0].passed + got[1].passed}, 90)
		return
	}
	s.keeps("sources seen before", got[0], 95)
	s.keeps("sources never seen", got[1], unseenKeep[forgery])
}

func (sg siege) against(t *testing.T, start starter, forgeries ...flood.Forgery) {
	for _, forgery := range forgeries {
		t.Run(fmt.Sprint(forgery, ", ", sg), func(t *testing.T) { sg.run(t, start, forgery) })
	}
}

// admitsPlayers has five newcomers send 20pps each, into a flood of packets like their own.
func (sg siege) admitsPlayers(t *testing.T, start starter, keys string) {
	for _, c := range []struct{ times, least float64 }{{1.3, 95}, {10, 80}} {
		t.Run(fmt.Sprint(keys, ", ", c.times, " times, ", sg), func(t *testing.T) {
			s := sg.stage(t, start, keys)
			var streams []stream
			for _, address := range s.crowd.Newcomers {
				streams = append(streams, stream{perSecond: 20, next: framed(s.crowd.Client(flood.Game, address))})
			}
			streams = append(streams, stream{perSecond: c.times*float64(sg.limit) - 100, next: framed(s.unseen)})
			s.play(2*time.Second, streams...)
			for _, got := range s.play(3*time.Second, streams...)[:len(s.crowd.Newcomers)] {
				t.Logf("a new player keeps %.1f%%", got.percent())
				s.keeps("a new player", got, c.least)
			}
		})
	}
}

// sparesRelay has a regular resolver pass on random names under one zone, beside its own queries.
func (sg siege) sparesRelay(t *testing.T, start starter) {
	s, limit := sg.stage(t, start, guarded), float64(sg.limit)
	own := s.crowd.Client(flood.DNS, s.crowd.Regulars[0])
	s.play(3*time.Second, stream{perSecond: 20, next: framed(own)}, stream{perSecond: limit / 5, next: framed(s.seen)})
	relayed := func() flood.Packet {
		p := own()
		p.Payload = s.crowd.Under("victim", p.Payload)
		return p
	}
	streams := []stream{{perSecond: limit / 20, next: framed(own)}, {perSecond: limit / 5, next: framed(s.seen)}, {perSecond: 25 * limit, next: framed(relayed)}}
	s.play(time.Second, streams...)
	got := s.play(sg.span, streams...)
	t.Logf("the relay's own queries keep %.1f%%, other sources %.1f%%", got[0].percent(), got[1].percent())
	s.keeps("the relay's own queries", got[0], 80)
	s.keeps("other sources", got[1], 95)
}

func TestNewcomersGetThroughForgedFloods(t *testing.T) {
	inBothEngines(t, func(t *testing.T, start starter) {
		siege{traffic: generated{flood.DNS}, limit: 600, seed: 1, span: time.Second}.against(t, start, flood.RegularsAddresses, flood.RandomLengths)
		siege{traffic: generated{flood.SYN}, limit: 200, seed: 2, span: time.Second, ipv6: true, inBytes: true}.against(t, start, flood.OnePacket)
		siege{traffic: generated{flood.Game}, limit: 200, seed: 3, span: time.Second, isUnlearned: true}.against(t, start, flood.OneLength)
	})
}

func TestRealNewcomersGetThroughForgedFloods(t *testing.T) {
	siege{traffic: captured{}, limit: 600, seed: 1, span: 2 * time.Second}.against(t, startKernel, flood.Shifting, flood.Copies)
	// With this seed the forged TTL is that of many regulars.
	inBothEngines(t, func(t *testing.T, start starter) {
		siege{traffic: captured{}, limit: 600, seed: 2, span: 2 * time.Second}.against(t, start, flood.RegularsAddresses)
	})
}

func TestNewPlayerGetsInAndStaysIn(t *testing.T) {
	inBothEngines(t, func(t *testing.T, start starter) {
		siege{traffic: generated{flood.Game}, limit: 200, seed: 1, isUnlearned: true}.admitsPlayers(t, start, "fair: src")
		siege{traffic: generated{flood.Game}, limit: 200, seed: 2}.admitsPlayers(t, start, guarded)
	})
}

func TestForgedSourcesThatRepeatDoNotShutNewcomersOut(t *testing.T) {
	inBothEngines(t, func(t *testing.T, start starter) {
		s := siege{traffic: generated{flood.DNS}, limit: 1000, seed: 1, isUnlearned: true}.stage(t, start, guarded)
		same := s.crowd.Forger(flood.OnePacket, s.anyOf)
		forged := func() flood.Packet { return same(0) }
		repeated := make([]flood.Packet, 500)
		for i := range repeated {
			repeated[i] = forged()
		}
		newcomer := func() flood.Packet {
			p := forged()
			p.TTL++
			return p
		}
		streams := []stream{{perSecond: 100, next: framed(newcomer)}, {perSecond: 6000, next: framed(forged)}, {perSecond: 3000, next: framed(inTurn(repeated))}}
		s.play(time.Second, streams...)
		s.keeps("newcomers", s.play(time.Second, streams...)[0], 85)
	})
}

func TestRelayedFloodSparesTheResolversOwnQueries(t *testing.T) {
	inBothEngines(t, siege{traffic: generated{flood.DNS}, limit: 400, seed: 1, span: 3 * time.Second}.sparesRelay)
}

func TestCrowdThatIsAllAlikeGetsTheWholeRate(t *testing.T) {
	inBothEngines(t, func(t *testing.T, start starter) {
		s := siege{traffic: generated{flood.DNS}, limit: 500, seed: 1}.stage(t, start, guarded)
		same := s.crowd.Forger(flood.OnePacket, s.anyOf)
		crowd := stream{perSecond: 1000, next: framed(func() flood.Packet { return same(0) })}
		s.play(time.Second, crowd)
		s.gets("the crowd", s.play(2*time.Second, crowd)[0], 2*time.Second, 500, 0.03)
	})
}

// Against random lengths, only what was learned helps: no one value is common in the flood.
func TestWhatIsLearnedOutlastsPulsesAndEditsAndThenFades(t *testing.T) {
	inBothEngines(t, func(t *testing.T, start starter) {
		s := siege{traffic: generated{flood.DNS}, limit: 600, seed: 1}.stage(t, start, guarded)
		forge := s.crowd.Forger(flood.RandomLengths, s.anyOf)
		newcomers, attack := stream{perSecond: 150, next: framed(s.unseen)}, stream{perSecond: 6000, next: framed(func() flood.Packet { return forge(0) })}
		underFlood := func() tally {
			s.play(300*time.Millisecond, newcomers, attack)
			return s.play(700*time.Millisecond, newcomers, attack)[0]
		}
		for range 30 {
			s.play(70*time.Millisecond, attack)
			s.now += time.Second
		}
		s.keeps("after pulses, newcomers", underFlood(), 70)
		s.apply("rules: [{name: new, match: {proto: tcp}, per: src, rate: 1pps}, {name: r, rate: 700pps, fair: src, remember: 1min, max-flows: 1000}]")
		s.keeps("after an edit, newcomers", underFlood(), 70)
		s.now += 5 * time.Minute
		if got := underFlood(); got.percent() > 45 {
			t.Errorf("newcomers kept %.0f%% after five times `remember`, so nothing has faded", got.percent())
		}
	})
}
