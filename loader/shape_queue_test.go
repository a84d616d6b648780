package loader_test

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xdp-policer/policer/policy"
	"github.com/xdp-policer/policer/policy/model"
)

const simulated = 4 * time.Second

func onBothNetworks(t *testing.T, text string, test func(t *testing.T, n *network)) {
	t.Helper()
	onBothShapers(t, text, func(t *testing.T, s shaper) {
		test(t, &network{
			run:       func(now uint64, frame []byte) policy.Verdict { return s.run(now, model.Frame{Data: frame}) },
			roundTrip: 20 * time.Millisecond, warmUp: 2 * time.Second, jitter: rand.New(rand.NewPCG(1, 2)),
		})
	})
}

func (s *subscriber) wantRate(t *testing.T, megabits, percent float64) {
	t.Helper()
	if got := s.megabits(simulated); math.Abs(got-megabits) > megabits*percent/100 || s.reordered {
		t.Errorf("%s got %.2f Mbit/s (out of order: %v), want %v within %v%%, in order", s.address, got, s.reordered, megabits, percent)
	}
}

func (s *subscriber) wantNoWait(t *testing.T) {
	t.Helper()
	if s.sent == 0 || s.lost > 0 || s.longest > 0 {
		t.Errorf("%d of %d pings were lost, and one waited %v", s.lost, s.sent, s.longest)
	}
}

// excess is the most by which departures ever run ahead of a rate, as time at that rate.
func excess(megabits float64, departures []departure) time.Duration {
	slices.SortFunc(departures, func(a, b departure) int { return cmp.Compare(a.at, b.at) })
	var free, most time.Duration
	for _, d := range departures {
		free = max(free, d.at) + time.Duration(float64(d.bytes)*8000/megabits)
		most = max(most, free-d.at)
	}
	return most
}

func TestCoDelKeepsTheWaitShortAndTheLinkFull(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		keys        string
		connections int
		tos         uint8
		wait        time.Duration
	}{{"", 1, 0, 6 * time.Millisecond}, {", per: dst", 8, 0, 25 * time.Millisecond}, {"", 8, 2, 25 * time.Millisecond}} {
		onBothNetworks(t, "rules: [{name: a, rate: 20mbit, exceed: delay"+c.keys+"}]", func(t *testing.T, n *network) {
			s := newSubscriber(1)
			n.tcp(s, c.connections, c.tos)
			ping := n.ping(s)
			n.runFor(simulated)
			s.wantRate(t, 20, 3)
			ping.wantNoWait(t)
			wanted, unwanted := s.lost, s.marked
			if c.tos != 0 {
				wanted, unwanted = s.marked, s.lost
			}
			if s.meanWait() > c.wait || wanted == 0 || wanted > s.sent/30 || unwanted != 0 {
				t.Errorf("%+v: of %d packets, %d were lost and %d marked; the mean wait was %v", c, s.sent, s.lost, s.marked, s.meanWait())
			}
		})
	}
}

func TestALoneConnectionGetsNoMoreThanTheBurst(t *testing.T) {
	t.Parallel()
	onBothNetworks(t, "rules: [{name: a, rate: 20mbit, exceed: delay}]", func(t *testing.T, n *network) {
		s := newSubscriber(1)
		n.warmUp = 0
		n.udp(s, 25)
		n.runFor(100 * time.Millisecond)
		if got := excess(20, s.departures); got < time.Millisecond || got > 2001*time.Microsecond {
			t.Errorf("departures ran %v ahead of the rate, want the burst of 2ms", got)
		}
	})
}

func TestANewConnectionForEachPacketGainsNothing(t *testing.T) {
	t.Parallel()
	for _, length := range []int{100, 1514} {
		onBothNetworks(t, "rules: [{name: a, rate: 2mbit, exceed: delay}]", func(t *testing.T, n *network) {
			s, port := newSubscriber(1), uint16(0)
			n.stream(time.Duration(length)*2*time.Microsecond, func() *connection {
				port++
				return s.connect(wire{sport: port, length: length})
			})
			n.runFor(simulated)
			s.wantRate(t, 2, 1)
			if got := excess(2, s.departures); got > boundAt(2) {
				t.Errorf("departures ran %v ahead of the rate", got)
			}
		})
	}
}

func TestFairChildrenShareDelayedPackets(t *testing.T) {
	t.Parallel()
	const top = "groups:\n- {name: top, rate: 24mbit, fair: children}\n"
	const two = top + "- {name: a, parent: top, rate: 24mbit, fair: children}\n- {name: b, parent: top, rate: 100mbit, fair: children"
	for name, c := range map[string]struct {
		groups string
		keys   [3]string
		shares [3]float64
	}{
		"equal":            {top, [3]string{"top", "top", "top"}, [3]float64{8, 8, 8}},
		"weights":          {top, [3]string{"top, weight: 60", "top, weight: 40", "top, weight: 20"}, [3]float64{12, 8, 4}},
		"guarantee":        {top, [3]string{"top, guarantee: 6mbit", "top", "top"}, [3]float64{12, 6, 6}},
		"nested":           {two + "}\n", [3]string{"b", "a", "b"}, [3]float64{6, 12, 6}},
		"nested guarantee": {two + ", guarantee: 16mbit}\n", [3]string{"b", "a", "b"}, [3]float64{10, 4, 10}},
	} {
		var rules strings.Builder
		for i, keys := range append(c.keys[:], "top") {
			fmt.Fprintf(&rules, "- {name: s%d, match: {dst: %s}, rate: 20mbit, exceed: delay, parent: %s}\n", i, newSubscriber(i).address, keys)
		}
		t.Run(name, func(t *testing.T) {
			onBothNetworks(t, c.groups+"rules:\n"+rules.String(), func(t *testing.T, n *network) {
				all := []*subscriber{newSubscriber(0), newSubscriber(1), newSubscriber(2)}
				n.tcp(all[0], 1, 0)
				n.tcp(all[1], 8, 0)
				n.udp(all[2], 25)
				quiet := n.ping(newSubscriber(3))
				n.runFor(simulated)
				for i, s := range all {
					s.wantRate(t, c.shares[i], 5)
				}
				quiet.wantNoWait(t)
			})
		})
	}
}
