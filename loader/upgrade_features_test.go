package loader_test

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

// This policy has the state that layout 1 lacks. Like the traffic below, it must stay as it is.
const featuresPolicy = `
lists: [{name: blocked}]
groups:
  - {name: cabinet, rate: 100pps, burst: 40, fair: children}
rules:
  - {name: listed, match: {src: "@blocked"}, conform: drop}
  - {name: login, match: {dport: 1}, per: src, rate: 1pps, burst: 2, ban: 10min}
  - {name: dns, match: {dport: 2}, rate: 100pps, burst: 400, fair: src, remember: 1h}
  - {name: greedy, match: {dport: 3}, rate: 100pps, burst: 40, parent: cabinet}
  - {name: quiet, match: {dport: 4}, rate: 100pps, burst: 40, parent: cabinet}
  - {name: fifo, match: {dport: 5}, rate: 1000pps, burst: 1, exceed: delay, queue: fifo}
  - {name: codel, match: {dport: 6}, per: src, rate: 1000pps, burst: 1, exceed: delay}
`

const savedAt = time.Hour

func host(n byte) netip.Addr { return netip.AddrFrom4([4]byte{n, 0, 0, 1}) }

// storedFeatures each leave some state before a snapshot, and look for it afterwards.
var storedFeatures = []struct {
	before func(engine)
	after  func(*testing.T, engine)
}{{
	// Regulars.
	func(e engine) {
		e.passes(savedAt-time.Minute, wire{src: host(10), dport: 2}.bytes(), 1)
		e.passes(savedAt-time.Second, wire{src: host(10), dport: 2}.bytes(), 1)
	}, func(t *testing.T, e engine) {
		expectEqual(t, "regulars", e.totals().Rules[2].Regulars, 1)
	},
}, {
	// The senders' usage.
	func(e engine) {
		e.passes(savedAt, wire{src: host(11), dport: 2}.bytes(), 400)
	}, func(t *testing.T, e engine) {
		expectEqual(t, "passed from the heavy sender", e.passes(savedAt, wire{src: host(11), dport: 2}.bytes(), 1), 0)
		expectEqual(t, "passed from a new one", e.passes(savedAt, wire{src: host(12), dport: 2}.bytes(), 1), 1)
		for n := range byte(100) {
			e.passes(savedAt, wire{src: host(100 + n), dport: 2}.bytes(), 10)
		}
		expectEqual(t, "passed from a new one in a flood", e.passes(savedAt, wire{src: host(13), dport: 2}.bytes(), 1), 0)
		expectEqual(t, "passed from the regular", e.passes(savedAt, wire{src: host(10), dport: 2}.bytes(), 1), 1)
	},
}, {
	// The children's shares.
	func(e engine) {
		e.passes(savedAt, wire{dport: 3}.bytes(), 40)
	}, func(t *testing.T, e engine) {
		expectEqual(t, "passed for the greedy child", e.passes(savedAt, wire{dport: 3}.bytes(), 1), 0)
		expectEqual(t, "passed for the quiet one", e.passes(savedAt, wire{dport: 4}.bytes(), 1), 1)
	},
}, {
	// A fifo queue.
	func(e engine) {
		e.passes(savedAt, wire{dport: 5}.bytes(), 10)
	}, func(t *testing.T, e engine) {
		expectEqual(t, "the wait", e.wait(wire{dport: 5}), 10*time.Millisecond)
		counters := e.totals()
		expectEqual(t, "packets delayed", counters.Rules[5].Delayed.Packets, 10)
		expectEqual(t, "microseconds waited", counters.Rules[5].WaitedMicroseconds, 55_000)
	},
}, {
	// CoDel queues.
	func(e engine) {
		e.passes(savedAt, wire{src: host(20), dport: 6, length: 1000}.bytes(), 10)
		// These use up the allowance for going ahead.
		for port := range uint16(10) {
			e.wait(wire{src: host(21), sport: port, dport: 6})
		}
	}, func(t *testing.T, e engine) {
		expectEqual(t, "the wait of a busy connection", e.wait(wire{src: host(20), dport: 6}), 10*time.Millisecond)
		expectEqual(t, "the wait of a new one", e.wait(wire{src: host(20), sport: 1, dport: 6}), 0)
		expectEqual(t, "the wait with no allowance", e.wait(wire{src: host(21), sport: 99, dport: 6}), 10*time.Millisecond)
	},
}, {
	// A ban.
	func(e engine) {
		e.passes(savedAt, wire{dport: 1}.bytes(), 3)
	}, func(t *testing.T, e engine) {
		expectEqual(t, "passed during the ban", e.passes(savedAt+9*time.Minute, wire{dport: 1}.bytes(), 1), 0)
		expectEqual(t, "passed after it", e.passes(savedAt+10*time.Minute, wire{dport: 1}.bytes(), 1), 1)
	},
}}

// storedEntries tell until when each address is listed. 0 is for good.
var storedEntries = map[string]time.Duration{
	"198.51.100.0/24": 0, "2001:db8:1::/48": 0, "203.0.113.7/32": 2 * time.Hour, "2001:db8:2::7/128": 2 * time.Hour,
}

func (e engine) wait(w wire) time.Duration {
	e.t.Helper()
	frame := w.bytes()
	return e.verdict(savedAt, frame, len(frame)).Delay
}

func featuresOf(layout int) string { return fmt.Sprintf("testdata/layout-%d-features.json.gz", layout) }

func newFeaturesEngine(t *testing.T, p *policy.Policy) (*loader.Simulator, engine) {
	moveTo(t, 0)
	loader.PlayCPUs(t, 2)
	s, err := loader.NewTCSimulator(p, 64, true)
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s, engine{t, s.Run, s.Counters, s.Apply}
}

func saveFeatures(t *testing.T) {
	s, e := newFeaturesEngine(t, policyOf(t, featuresPolicy))
	for prefix, until := range storedEntries {
		must(t, s.AddToList(netip.MustParsePrefix(prefix), uint64(until)))
	}
	for _, feature := range storedFeatures {
		feature.before(e)
	}
	must(t, s.SaveSnapshot(featuresOf(loader.Layout)))
}

func TestTakesOverListsBansSharesAndQueues(t *testing.T) {
	needKernel(t)
	if *saveSnapshot {
		t.Run("save", saveFeatures)
	}
	for layout := 2; layout <= loader.Layout; layout++ {
		t.Run(featuresOf(layout), func(t *testing.T) {
			s, e := newFeaturesEngine(t, &policy.Policy{})
			must(t, s.TakeOverSnapshot(t, uint64(savedAt), featuresOf(layout)))
			for _, feature := range storedFeatures {
				feature.after(t, e)
			}
			for _, at := range []time.Duration{90 * time.Minute, 3 * time.Hour} {
				for prefix, until := range storedEntries {
					passed := e.passes(at, wire{src: netip.MustParsePrefix(prefix).Addr()}.bytes(), 1)
					expectEqual(t, fmt.Sprint(prefix, " is listed at ", at), passed == 0, until == 0 || at < until)
				}
			}
		})
	}
}
