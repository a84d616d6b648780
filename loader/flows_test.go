package loader_test

import (
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/xdp-policer/policer/loader"
)

func flowsAt(t *testing.T, s *loader.Simulator, at time.Duration) []loader.Flow {
	t.Helper()
	flows, err := s.View(t, uint64(at)).Flows("r")
	must(t, err)
	return slices.Collect(flows)
}

func TestFlowsShowEachKindOfKey(t *testing.T) {
	prefix := netip.MustParsePrefix
	v4 := wire{src: netip.MustParseAddr("10.1.2.3"), dst: netip.MustParseAddr("10.9.8.7"), sport: 5, dport: 6}
	v6 := wire{src: netip.MustParseAddr("2001:db8:1:2::3"), dst: netip.MustParseAddr("2001:db8::7"), sport: 5, dport: 6}
	for per, want := range map[string][2]loader.Flow{
		"src":          {{Src: prefix("10.1.2.3/32")}, {Src: prefix("2001:db8:1:2::/64")}},
		"src/24/48":    {{Src: prefix("10.1.2.0/24")}, {Src: prefix("2001:db8:1::/48")}},
		"[dst, dport]": {{Dst: prefix("10.9.8.7/32"), DstPort: 6}, {Dst: prefix("2001:db8::7/128"), DstPort: 6}},
		"flow": {
			{Src: prefix("10.1.2.3/32"), Dst: prefix("10.9.8.7/32"), SrcPort: 5, DstPort: 6, Proto: 17},
			{Src: prefix("2001:db8:1:2::3/128"), Dst: prefix("2001:db8::7/128"), SrcPort: 5, DstPort: 6, Proto: 17},
		},
	} {
		s := newSimulator(t, policyOf(t, oneRule("rate: 1pps, burst: 10, per: "+per)), 64)
		e := engine{t, s.Run, s.Counters, s.Apply}
		e.passes(0, v4.bytes(), 14)
		e.passes(0, v6.bytes(), 4)
		want[0].Tokens, want[0].Refused, want[1].Tokens = 2, 4, 8
		got := flowsAt(t, s, 2500*time.Millisecond)
		if len(got) != 2 || !slices.Contains(got, want[0]) || !slices.Contains(got, want[1]) {
			t.Errorf("per %s: got %+v, want %+v", per, got, want)
		}
		expectEqual(t, "flows once one has refilled", len(flowsAt(t, s, 4*time.Second)), 1)
	}
}

func TestPacketsThatWaitAreNotRefused(t *testing.T) {
	const shaper = "exceed: delay, queue: fifo, max-delay: 3s"
	s := newSimulator(t, policyOf(t, `
groups: [{name: group, rate: 1pps, burst: 1}]
rules:
  - {name: shared, match: {dport: 1}, rate: 1pps, burst: 1, `+shaper+`}
  - {name: each, match: {dport: 2}, per: src, rate: 1pps, burst: 1, `+shaper+`}
  - {name: below, parent: group, `+shaper+`}`), 64)
	e := engine{t, s.Run, s.Counters, s.Apply}
	for port, level := range map[uint16]string{1: "shared", 2: "each", 3: "group"} {
		// One leaves at once, and three wait.
		expectEqual(t, "packets passed by "+level, e.passes(0, wire{dport: port}.bytes(), 10), 4)
		flows, err := s.View(t, 0).Flows(level)
		must(t, err)
		expectEqual(t, "packets refused by "+level, slices.Collect(flows)[0].Refused, 6)
	}
}

func TestRefusalsAreEstimatedClosely(t *testing.T) {
	const refused = 20_000
	s := newSimulator(t, policyOf(t, oneRule("per: src, rate: 1/day, burst: 1")), 64)
	e := engine{t, s.Run, s.Counters, s.Apply}
	random, frame, now := rand.New(rand.NewPCG(1, 1)), wire{}.bytes(), time.Duration(0)
	for range refused + 1 {
		now += time.Duration(1 + random.IntN(1000))
		e.passes(now, frame, 1)
	}
	if got := flowsAt(t, s, now)[0].Refused; got < refused*85/100 || got > refused*115/100 {
		t.Errorf("%d refusals are shown as %d", refused, got)
	}
}

// Addresses that count upwards are the worst case of a weak hash.
func TestMaxFlowsFindRoomAndAreNeverEvicted(t *testing.T) {
	const maxFlows = 8192
	for _, stride := range []uint32{1, 256, 1 << 19} {
		s := newSimulator(t, policyOf(t, oneRule("per: src, rate: 1/hour, burst: 1, overflow: drop")), maxFlows)
		e := engine{t, s.Run, s.Counters, s.Apply}
		housed := map[netip.Prefix]bool{}
		for i := range uint32(3 * maxFlows) {
			n := i*stride + i/maxFlows
			source := netip.AddrFrom4([4]byte{byte(n >> 24), byte(n >> 16), byte(n >> 8), byte(n)})
			if e.passes(time.Second, wire{src: source}.bytes(), 1) == 1 {
				housed[netip.PrefixFrom(source, 32)] = true
			}
			if i == maxFlows-1 && len(housed) < maxFlows*999/1000 {
				t.Errorf("at a stride of %d, %d of %d flows found room", stride, len(housed), maxFlows)
			}
		}
		listed := map[netip.Prefix]bool{}
		for _, flow := range flowsAt(t, s, time.Minute) {
			listed[flow.Src] = true
		}
		if !maps.Equal(listed, housed) {
			t.Errorf("%d flows took a slot, and %d hold one after a flood", len(housed), len(listed))
		}
	}
}
