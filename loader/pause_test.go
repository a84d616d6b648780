package loader_test

import (
	"net/netip"
	"testing"
	"time"
)

//kernels:chosen
func TestPausedCPUCostsNoConformingPacketAndMintsNothing(t *testing.T) {
	const limit = "rate: 1/hour, burst: 100"
	for name, c := range map[string]struct {
		text string
		held int
	}{
		"shared bucket": {oneRule(limit), 0},
		"source":        {oneRule("per: src, max-flows: 64, " + limit), 0},
		"5-tuple":       {oneRule("per: flow, max-flows: 64, " + limit), 0},
		"two rates":     {oneRule("per: src, max-flows: 64, peak-rate: 2/hour, peak-burst: 100, " + limit), 0},
		"window":        {oneRule("rate: 100/day, algorithm: sliding-window, window: 24h"), 0},
		"group":         {"groups: [{name: g, " + limit + "}]\n" + oneRule("parent: g"), 1},
	} {
		for _, before := range []int{0, 10} {
			s := newSimulator(t, policyOf(t, c.text), 0)
			e, frame := engine{t, s.Run, s.Counters, s.Apply}, wire{}.bytes()
			expectEqual(t, name+": passed before the pause", e.passes(time.Second, frame, before), before)
			s.TurnLocks(t, c.held)
			expectEqual(t, name+": passed during it", e.passes(time.Second, frame, 60), 60)
			s.TurnLocks(t, c.held)
			expectEqual(t, name+": passed after it", e.passes(time.Second, frame, 100), 40-before)

			// A flood at an empty bucket does not wait either.
			s.TurnLocks(t, c.held)
			expectEqual(t, name+": passed during another", e.passes(time.Second, frame, 100), 0)
			expectEqual(t, name+": ran out of tries", e.totals().Rules[0].Contended.Packets, 0)
		}
	}
}

func TestBorrowersLeaveRoomForThePausedCPUAndOweApart(t *testing.T) {
	s := newSimulator(t, policyOf(t, oneRule("per: src, max-flows: 1, rate: 1/hour, burst: 10")), 0)
	e, first, second := engine{t, s.Run, s.Counters, s.Apply}, wire{}.bytes(), wire{src: netip.MustParseAddr("10.9.9.9")}.bytes()
	s.TurnLocks(t, 0)
	expectEqual(t, "passed from one source", e.passes(0, first, 10), 9)
	expectEqual(t, "passed from another", e.passes(0, second, 4), 4)
	expectEqual(t, "ran out of tries", e.totals().Rules[0].Contended.Packets, 1)
	s.TurnLocks(t, 0)
	expectEqual(t, "left to the other", e.passes(0, second, 10), 6)
	expectEqual(t, "left to the first", e.passes(0, first, 10), 1)
}
