package flood_test

import (
	"math/rand/v2"
	"net/netip"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

// stream is packets at random times.
type stream struct {
	perSecond float64
	next      func() packet
	// pulse, unless 0, is how long the stream is on, and then off.
	pulse time.Duration
}

func from(source func() netip.AddrPort) func() packet {
	return func() packet { return packet{from: source()} }
}

func always(p packet) func() packet { return func() packet { return p } }

func host(address string) func() packet {
	return always(packet{from: netip.AddrPortFrom(netip.MustParseAddr(address), 4000)})
}

type tally struct{ offered, passed int }

func (t tally) percent() float64 { return 100 * float64(t.passed) / float64(t.offered) }

// scene plays streams to an engine, one span of time after another.
type scene struct {
	t      *testing.T
	engine engine
	random *rand.Rand
	now    time.Duration
	cpus   int
}

func newScene(t *testing.T, e engine) *scene {
	return &scene{t: t, engine: e, random: rand.New(rand.NewPCG(1, 2)), cpus: 1}
}

// arrival moves the clock on to the next packet, and returns nil once it has reached the end.
func (s *scene) arrival(end time.Duration, streams []stream) *packet {
	var total float64
	for _, st := range streams {
		total += st.perSecond
	}
	for s.now < end {
		s.now = min(s.now+time.Duration(s.random.ExpFloat64()/total*1e9), end)
		id := 0
		for draw := s.random.Float64()*total - streams[0].perSecond; draw > 0 && id < len(streams)-1; draw -= streams[id].perSecond {
			id++
		}
		if pulse := streams[id].pulse; s.now < end && (pulse == 0 || s.now/pulse%2 == 0) {
			p := streams[id].next()
			p.at, p.streamID = s.now, id
			return &p
		}
	}
	return nil
}

// play returns a tally for each stream.
func (s *scene) play(span time.Duration, streams ...stream) []tally {
	s.t.Helper()
	end := s.now + span
	tallies := make([]tally, len(streams))
	var turn sync.Mutex
	// take hands the packets out in order, so that the CPUs stay close in time.
	take := func(done *packet, passed bool) *packet {
		turn.Lock()
		defer turn.Unlock()
		if done != nil {
			tallies[done.streamID].offered++
		}
		if passed {
			tallies[done.streamID].passed++
		}
		return s.arrival(end, streams)
	}
	work := func() (err error) {
		var passed bool
		for p := take(nil, false); p != nil && err == nil; p = take(p, passed) {
			passed, err = p.passes(s.engine)
		}
		return err
	}
	if s.cpus == 1 {
		must(s.t, work())
		return tallies
	}
	var cpus errgroup.Group
	for cpu := range s.cpus {
		cpus.Go(func() error { return testbed.OnCPU(cpu, work) })
	}
	must(s.t, cpus.Wait())
	return tallies
}

func (s *scene) apply(text string) {
	s.t.Helper()
	must(s.t, s.engine.Apply(uint64(s.now), parse(s.t, text)))
}

func (s *scene) keeps(who string, got tally, leastPercent float64) {
	s.t.Helper()
	if !(got.percent() >= leastPercent) {
		s.t.Errorf("%s kept %.1f%% of %d packets, want at least %v%%", who, got.percent(), got.offered, leastPercent)
	}
}

func passedIn(tallies []tally) (passed int) {
	for _, t := range tallies {
		passed += t.passed
	}
	return passed
}
