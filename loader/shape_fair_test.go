package loader_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"
)

func oneShaper(megabits float64, keys string) string {
	return fmt.Sprintf("rules: [{name: a, rate: %vmbit, exceed: delay%s}]", megabits, keys)
}

// boundAt is the default burst, one packet, and half of 1.25 × max-delay and of 50 ms.
func boundAt(megabits int) time.Duration {
	return 3*1514*8*time.Microsecond/time.Duration(megabits) + 175*time.Millisecond/2
}

func (s *subscriber) wantUndisturbed(t *testing.T, percentile int) {
	t.Helper()
	if wait := s.waitAt(percentile); s.lost > s.sent/200 || wait > time.Millisecond || s.reordered {
		t.Errorf("a stream lost %d of %d packets, and waited %v at percentile %d (out of order: %v)", s.lost, s.sent, wait, percentile, s.reordered)
	}
}

func TestAStreamBelowItsShareIsUndisturbed(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		rate, stream        float64
		length, tcp, floods int
	}{
		{rate: 15, stream: 0.6, length: 1200, tcp: 20},
		{rate: 8, stream: 2, length: 1200, tcp: 2},
		{rate: 8, stream: 2, length: 1200, floods: 2},
		{rate: 1, stream: 0.25, length: 1200, tcp: 2},
		{rate: 0.5, stream: 0.0856, length: 214, tcp: 2},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			onBothNetworks(t, oneShaper(c.rate, ""), func(t *testing.T, n *network) {
				s := newSubscriber(1)
				n.tcp(s, c.tcp, 0)
				for range c.floods {
					n.udp(s, 10)
				}
				call := n.call(s, c.length, c.stream)
				n.runFor(simulated)
				call.wantUndisturbed(t, 50)
				s.wantRate(t, c.rate-c.stream, 4)
			})
		})
	}
}

func TestConnectionsShareABucketWhetherTheyHeedLossOrNot(t *testing.T) {
	t.Parallel()
	for name, offer := range map[string]func(*network, *subscriber){
		"TCP":          func(n *network, s *subscriber) { n.tcp(s, 1, 0) },
		"lesser flood": func(n *network, s *subscriber) { n.udp(s, 5) },
	} {
		t.Run(name, func(t *testing.T) {
			onBothNetworks(t, oneShaper(8, ", per: dst"), func(t *testing.T, n *network) {
				s, flood := newSubscriber(1), newSubscriber(1)
				offer(n, s)
				n.udp(flood, 16)
				n.runFor(simulated)
				s.wantRate(t, 4, 20)
				flood.wantRate(t, 4, 20)
				if wait := flood.waitAt(50); wait > 50*time.Millisecond {
					t.Errorf("the flood keeps a queue of %v", wait)
				}
			})
		})
	}
}

func TestManyConnectionsWithECNAreMarkedOftenEnough(t *testing.T) {
	t.Parallel()
	const ect0 = 2
	onBothNetworks(t, oneShaper(15, ""), func(t *testing.T, n *network) {
		s := newSubscriber(1)
		n.tcp(s, 16, ect0)
		n.runFor(simulated)
		s.wantRate(t, 15, 2)
		if wait := s.waitAt(50); s.lost > s.sent/500 || wait > 60*time.Millisecond {
			t.Errorf("they lost %d of %d packets, and waited %v", s.lost, s.sent, wait)
		}
	})
}

func TestHostsShareABucketHoweverManyConnectionsTheyHave(t *testing.T) {
	t.Parallel()
	for fair, hosts := range map[string][3]string{
		"dst":        {"10.0.0.1", "10.0.0.2", "10.0.0.3"},
		"dst/32/128": {"2001:db8::1", "2001:db8::2", "2001:db8:0:1::1"},
	} {
		t.Run(fair, func(t *testing.T) {
			onBothNetworks(t, oneShaper(13, ", fair: "+fair), func(t *testing.T, n *network) {
				host := func(i int) *subscriber { return &subscriber{address: netip.MustParseAddr(hosts[i])} }
				one, eight := host(0), host(1)
				n.tcp(one, 1, 0)
				n.tcp(eight, 8, 0)
				third, beside := n.call(host(2), 1200, 1), n.call(eight, 214, 0.0856)
				n.runFor(simulated)
				one.wantRate(t, 6, 15)
				eight.wantRate(t, 6, 15)
				third.wantUndisturbed(t, 95)
				beside.wantUndisturbed(t, 95)
			})
		})
	}
}

func TestAHostIsAPrefixOfEitherAddress(t *testing.T) {
	t.Parallel()
	onBothNetworks(t, oneShaper(8, ", fair: src/24/48"), func(t *testing.T, n *network) {
		all := []*subscriber{newSubscriber(1), newSubscriber(2)}
		for i, source := range []string{"192.0.2.1", "198.51.100.1", "198.51.100.2", "198.51.100.3"} {
			c := all[min(i, 1)].connect(wire{src: netip.MustParseAddr(source), length: 1514})
			n.stream(2*time.Millisecond, func() *connection { return c })
		}
		n.runFor(simulated)
		all[0].wantRate(t, 4, 10)
		all[1].wantRate(t, 4, 10)
	})
}

// Far more connections than a bucket tells apart come and go, and most of them are light.
func TestDeparturesKeepTheirOrderAndTheirBound(t *testing.T) {
	t.Parallel()
	for _, connections := range []int{12, 300} {
		onBothNetworks(t, oneShaper(8, ""), func(t *testing.T, n *network) {
			s, all := newSubscriber(1), []*connection{}
			for port := range connections {
				all = append(all, s.connect(wire{sport: uint16(100 + port), length: 100 + 300*(port%4)}))
			}
			n.warmUp = 0
			n.udp(s, 30)
			n.after(300*time.Millisecond, func() {
				n.stream(300*time.Microsecond, func() *connection { return all[n.jitter.IntN(1+n.jitter.IntN(connections))] })
			})
			n.runFor(2 * time.Second)
			if got := excess(8, s.departures); got > boundAt(8) || s.reordered {
				t.Errorf("with %d connections, departures ran %v ahead of the rate (out of order: %v)", connections, got, s.reordered)
			}
		})
	}
}

func TestAFairGroupLeavesNoQueueInTheLinkBehindIt(t *testing.T) {
	t.Parallel()
	const link, starters = 40, 10
	var text strings.Builder
	text.WriteString("groups: [{name: tower, rate: 36mbit, fair: children}]\nrules:\n")
	for i := range starters + 2 {
		fmt.Fprintf(&text, "- {name: s%d, match: {dst: %s}, rate: 30mbit, exceed: delay, parent: tower}\n", i, newSubscriber(i).address)
	}
	for name, c := range map[string]struct {
		offer  func(*network, *subscriber)
		queued time.Duration
	}{
		"TCP":    {func(n *network, s *subscriber) { n.tcp(s, 2, 0) }, 20 * time.Millisecond},
		"floods": {func(n *network, s *subscriber) { n.udp(s, 6) }, 30 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			onBothNetworks(t, text.String(), func(t *testing.T, n *network) {
				n.warmUp = 0
				call, early := n.call(newSubscriber(0), 1200, 2), newSubscriber(starters+1)
				all := []*subscriber{call, early}
				n.tcp(early, 1, 0)
				for i := range starters {
					s := newSubscriber(1 + i)
					all = append(all, s)
					n.after(time.Second, func() { c.offer(n, s) })
				}
				n.runFor(3 * time.Second)
				var departures []departure
				for _, s := range all {
					departures = append(departures, s.departures...)
				}
				reordered := slices.ContainsFunc(all, func(s *subscriber) bool { return s.reordered })
				if got := excess(link, departures); got > c.queued || reordered {
					t.Errorf("%v were queued in the link (out of order: %v)", got, reordered)
				}
				call.wantUndisturbed(t, 95)
			})
		})
	}
}
