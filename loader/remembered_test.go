package loader_test

import (
	"net/netip"
	"testing"
	"time"
)

func numbered(n int) netip.Addr {
	return netip.AddrFrom4([4]byte{byte(11 + n%100), byte(n >> 8), byte(n), 1})
}

func TestWhatALevelRemembersMovesToAnotherHook(t *testing.T) {
	needKernel(t)
	const regulars, keys = 100, "rate: 1000pps, fair: src, remember: 1h"
	from, to := newSimulator(t, policyOf(t, oneRule(keys)), 0), newSimulator(t, policyOf(t, oneRule(keys+", max-flows: 1000")), 0)
	there, here := engine{t, from.Run, from.Counters, from.Apply}, engine{t, to.Run, to.Counters, to.Apply}
	now := time.Hour
	for n := range 10 * regulars {
		now += 3 * time.Millisecond
		there.passes(now, wire{src: numbered(n % regulars), hops: 50, length: 100}.bytes(), 1)
	}
	memory, err := from.Recall(uint64(now))
	must(t, err)

	// The other host has only just started.
	now = time.Second
	memory.Pass(time.Minute)
	for range 2 {
		must(t, to.PutBack(memory, uint64(now)))
		expectEqual(t, "regulars", here.totals().Rules[0].Regulars, regulars)
	}
	must(t, to.Apply(uint64(now), policyOf(t, oneRule(keys+", max-flows: 2000"))))

	// No one length stands out in this flood, so only what was learned can tell it from newcomers.
	var known, otherTTL, usual int
	for n := range 10_000 {
		now += 50 * time.Microsecond
		here.passes(now, wire{src: numbered(1000 + n), hops: uint8(50 + n%2*20), length: 60 + n/2%100}.bytes(), 1)
		if i := n/100 - 50; i >= 0 && n%100 == 0 {
			known += here.passes(now, wire{src: numbered(i), hops: 50, length: 110}.bytes(), 1)
			otherTTL += here.passes(now, wire{src: numbered(50 + i), hops: 70, length: 110}.bytes(), 1)
			usual += here.passes(now, wire{src: numbered(20_000 + i), hops: 50, length: 100}.bytes(), 1)
		}
	}
	if known < 48 || otherTTL > 10 || usual < 45 {
		t.Errorf("of 50 each, %d regulars passed, %d of their addresses with another TTL, and %d newcomers that look usual; want nearly all, few, and nearly all", known, otherTTL, usual)
	}

	memory.Pass(time.Hour)
	late := newSimulator(t, policyOf(t, oneRule(keys)), 0)
	must(t, late.PutBack(memory, 0))
	counters, err := late.Counters()
	must(t, err)
	expectEqual(t, "regulars, an hour later", counters.Rules[0].Regulars, 0)
}
