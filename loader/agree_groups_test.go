package loader_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/xdp-policer/policer/policy"
)

// The worked examples in docs/meters.md are among these.
func TestBothEnginesShareGroups(t *testing.T) {
	one, two, kilo := wire{dport: 1}, wire{dport: 2}, wire{length: 1000}
	playScripts(t, map[string]script{
		"three levels": {`
groups:
  - {name: all, rate: 1/hour, burst: 4}
  - {name: subnet, per: src/24/48, rate: 1/hour, burst: 3, parent: all}
rules:
  - {name: host, per: src, rate: 1/hour, burst: 2, parent: subnet}`,
			[]step{{0, sourced("192.0.2.1"), "GGY"}, {0, sourced("192.0.2.2"), "GY"}, {0, sourced("198.51.100.1"), "GY"}}},
		"packets under bytes": {`
groups: [{name: bytes, rate: 8kbit, burst: 2200}]
rules: [{name: packets, rate: 1pps, burst: 4, parent: bytes}]`,
			[]step{{0, kilo, "GGY"}, {0, one, "GGY"}}},
		"a refusal is the worst outcome, and costs nothing": {`
groups: [{name: g, rate: 1pps, burst: 1}]
rules: [{name: r, rate: 1/hour, burst: 2, excess-burst: 1, parent: g}]`,
			[]step{{0, one, "GRRR"}, {time.Second, one, "GR"}, {2 * time.Second, one, "YR"}, {3 * time.Second, one, "R"}}},
		"guarantee": {`
groups: [{name: link, rate: 4pps, burst: 4}]
rules:
  - {name: voice, match: {dport: 1}, guarantee: 2pps, guarantee-burst: 2, parent: link}
  - {name: bulk, parent: link}`,
			[]step{{0, two, "GGGGY"}, {0, one, "GGY"}, {time.Second, two, "GGY"}, {time.Second, one, "GGY"}, {10 * time.Second, one, "GGGGY"}}},
		"debt stops at one burst": {`
groups: [{name: link, rate: 1pps, burst: 2}]
rules:
  - {name: voice, match: {dport: 1}, guarantee: 1/hour, guarantee-burst: 8, parent: link}
  - {name: bulk, parent: link}`,
			[]step{{0, one, "GGGGGGGGY"}, {3*time.Second - 1, two, "Y"}, {3 * time.Second, two, "GY"}}},
		"an observer takes nothing from a group": {`
groups: [{name: g, rate: 1/hour, burst: 2}]
rules:
  - {name: watched, match: {dport: 1}, rate: 1/hour, burst: 5, parent: g, observe: true}
  - {name: policed, parent: g}`,
			[]step{{0, one, "GGG"}, {0, two, "GGY"}, {0, one, "Y"}}},
	})
}

func TestBothEnginesHoldTheTotalOfManySources(t *testing.T) {
	onBothEngines(t, `
groups: [{name: total, rate: 10kpps, burst: 1000}]
rules: [{name: each, per: src, rate: 500pps, parent: total}]`, func(t *testing.T, e engine) {
		// 5,000 sources at 100 pps are a packet every 2 µs, here from 0 to 20 ms.
		const sources, packets = 5000, 10_001
		passed := 0
		for i := range packets {
			source := netip.AddrFrom4([4]byte{10, 0, byte(i % sources >> 8), byte(i % sources)})
			passed += e.passes(time.Duration(i)*2*time.Microsecond, wire{src: source}.bytes(), 1)
		}
		expectEqual(t, "passed", passed, 1000+200)
		conform, exceed := policy.Counter{Packets: 1200, Bytes: 76_800}, policy.Counter{Packets: 8801, Bytes: 563_264}
		expectEqual(t, "group", e.totals().Groups[0], policy.RuleCounters{Name: "total", Conform: conform, Exceed: exceed, Dropped: exceed})
	})
}

func TestBothEnginesSpareTheQuietSource(t *testing.T) {
	onBothEngines(t, `
groups: [{name: total, rate: 20pps, burst: 2}]
rules: [{name: each, per: src, rate: 10pps, burst: 1, parent: total}]`, func(t *testing.T, e engine) {
		loud, quiet := sourced("192.0.2.1").bytes(), sourced("192.0.2.2").bytes()
		var loudPassed, quietPassed int
		for at := time.Duration(0); at < time.Second; at += 100 * time.Microsecond {
			loudPassed += e.passes(at, loud, 1)
			if at%(100*milli) == 0 {
				quietPassed += e.passes(at, quiet, 1)
			}
		}
		expectEqual(t, "passed of the loud source's 10,000", loudPassed, 10)
		expectEqual(t, "passed of the quiet source's 10", quietPassed, 10)
	})
}
