package flood_test

import (
	"fmt"
	"math"
	"net/netip"
	"testing"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/dev/flood"
)

// numbered draws packets from a pattern with one number in it, from 1 to n.
func (s *scene) numbered(pattern string, n int) func() packet {
	return from(func() netip.AddrPort {
		return netip.AddrPortFrom(netip.MustParseAddr(fmt.Sprintf(pattern, 1+s.random.IntN(n))), 4000)
	})
}

func (s *scene) gets(who string, got tally, span time.Duration, perSecond, tolerance float64) {
	s.t.Helper()
	if rate := float64(got.passed) / span.Seconds(); math.Abs(rate/perSecond-1) > tolerance {
		s.t.Errorf("%s passed %.0f packets a second, want within %.0f%% of %.0f", who, rate, 100*tolerance, perSecond)
	}
}

func TestPlainBucketServesWhoeverComesFirst(t *testing.T) {
	s := newScene(t, startModel(t, "rules: [{name: r, rate: 1000pps}]"))
	got := s.play(2*time.Second, stream{perSecond: 250, next: host("192.0.2.1")}, stream{perSecond: 25000, next: host("198.51.100.1")})
	if got[0].percent() > 10 {
		t.Errorf("the good client kept %.0f%% without fair, so these floods prove nothing", got[0].percent())
	}
}

func TestNothingIsLostWithoutAFlood(t *testing.T) {
	inBothEngines(t, func(t *testing.T, start starter) {
		crowd := flood.NewCrowd(1, false, 400, 0)
		s := newScene(t, start(t, "rules: [{name: r, rate: 1000pps, fair: [src, sport], remember: 1h}]"))
		got := s.play(10*time.Second, stream{perSecond: 600, next: host("192.0.2.1")},
			stream{perSecond: 300, next: from(func() netip.AddrPort { return crowd.OneOf(crowd.Regulars) })})
		s.keeps("a sender of 60% of the limit", got[0], 100)
		s.keeps("the others", got[1], 100)
	})
}

func TestWhatOneSenderLeavesGoesToTheOthers(t *testing.T) {
	inBothEngines(t, func(t *testing.T, start starter) {
		for _, rate := range []string{"1000pps", "8mbit"} {
			s := newScene(t, start(t, "rules: [{name: r, fair: src, rate: "+rate+"}]"))
			sender := func(address string, perSecond float64) stream {
				p := host(address)()
				p.length = 1000
				return stream{perSecond: perSecond, next: always(p)}
			}
			streams := []stream{sender("192.0.2.1", 200), sender("198.51.100.1", 1000), sender("2001:db8::1", 5000)}
			s.play(time.Second, streams...)
			got := s.play(3*time.Second, streams...)
			s.keeps("the sender below its share", got[0], 100)
			s.gets("the one above", got[1], 3*time.Second, 400, 0.1)
			s.gets("the one far above", got[2], 3*time.Second, 400, 0.1)
		}
	})
}

func TestBusyNetworkCountsAsOneSender(t *testing.T) {
	inBothEngines(t, func(t *testing.T, start starter) {
		for _, network := range []string{"203.0.113.%d", "203.0.%d.1", "2001:db8::%x", "2001:db8:0:%x::1", "2001:db8:%x::1"} {
			s := newScene(t, start(t, "rules: [{name: r, rate: 1000pps, fair: src}]"))
			streams := []stream{{perSecond: 2000, next: host("192.0.2.1")}, {perSecond: 4000, next: s.numbered(network, 250)}}
			s.play(time.Second, streams...)
			s.gets("a host beside "+network, s.play(2*time.Second, streams...)[0], 2*time.Second, 500, 0.2)
		}
	})
}

func TestNeighbourOfAFloodKeepsItsShare(t *testing.T) {
	inBothEngines(t, func(t *testing.T, start starter) {
		for _, network := range []string{"192.0.2.%d", "2001:db8:0:%x::1"} {
			s := newScene(t, start(t, "rules: [{name: r, rate: 1000pps, fair: [src, sport]}]"))
			got := s.play(3*time.Second, stream{perSecond: 30, next: host(fmt.Sprintf(network, 99))}, stream{perSecond: 10000, next: s.numbered(network, 10)})
			s.keeps("a quiet host with the same network and port as "+network, got[0], 95)
		}
	})
}

func TestEachKeySinglesOutItsFlood(t *testing.T) {
	to := func(dst string, port uint16) packet {
		return packet{dst: netip.MustParseAddr(dst), port: port, from: netip.MustParseAddrPort("192.0.2.1:4000")}
	}
	to6 := func(dst string) packet {
		return packet{dst: netip.MustParseAddr(dst), from: netip.MustParseAddrPort("[2001:db8::1]:4000")}
	}
	otherMAC := to("198.51.100.1", 53)
	otherMAC.mac = 1
	inBothEngines(t, func(t *testing.T, start starter) {
		for _, c := range []struct {
			fair        string
			quiet, loud packet
			isSpared    bool
		}{
			{"dst", to("198.51.100.1", 53), to("198.51.100.2", 53), true},
			{"dst", to6("2001:db8:1::1"), to6("2001:db8:1::2"), true},
			{"dst/24/64", to("198.51.100.1", 53), to("198.51.100.2", 53), false},
			{"dst/24/64", to6("2001:db8:1::1"), to6("2001:db8:1::2"), false},
			{"src-mac", to("198.51.100.1", 53), otherMAC, true},
			{"dst-mac", to("198.51.100.1", 53), otherMAC, false},
			{"dport", to("198.51.100.1", 53), to("198.51.100.1", 54), true},
			{"flow", to("198.51.100.1", 53), to("198.51.100.1", 54), true},
			{"[src, dst]", to("198.51.100.1", 53), to("203.0.113.1", 53), true},
			{"[src, sport, proto, vlan]", to("198.51.100.1", 53), to("203.0.113.1", 54), false},
		} {
			s := newScene(t, start(t, "rules: [{name: r, rate: 1000pps, fair: "+c.fair+"}]"))
			got := s.play(time.Second, stream{perSecond: 100, next: always(c.quiet)}, stream{perSecond: 8000, next: always(c.loud)})[0]
			if c.isSpared && got.percent() < 95 || !c.isSpared && got.percent() > 40 {
				t.Errorf("fair: %s: %v:%d kept %.0f%%, want spared: %v", c.fair, c.quiet.dst, c.quiet.port, got.percent(), c.isSpared)
			}
		}
	})
}

func TestFairGroupSharesAmongSourcesOfAllItsRules(t *testing.T) {
	inBothEngines(t, func(t *testing.T, start starter) {
		s := newScene(t, start(t, `
groups: [{name: total, rate: 1000pps, fair: src}]
rules: [{name: each, per: src, rate: 5000pps, parent: total}]`))
		got := s.play(2*time.Second, stream{perSecond: 200, next: host("192.0.2.1")}, stream{perSecond: 10000, next: host("198.51.100.1")})
		s.keeps("the quiet source", got[0], 100)
		counters, err := s.engine.Counters()
		must(t, err)
		if group := counters.Groups[0]; group.Conform.Packets != uint64(passedIn(got)) || group.Dropped.Packets != uint64(got[1].offered-got[1].passed) {
			t.Errorf("the group counted %+v, and the tallies are %v", group, got)
		}
	})
}
