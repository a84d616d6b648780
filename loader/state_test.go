package loader_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

var noon = time.Date(2026, 6, 1, 12, 0, 0, 0, time.UTC)

// boot is a simulator whose clock started at some date.
type boot struct {
	engine
	*loader.Simulator
	started time.Time
}

func bootAt(t *testing.T, started time.Time, text string) boot {
	s := newSimulator(t, policyOf(t, text), 1024)
	return boot{engine{t, s.Run, s.Counters, s.Apply}, s, started}
}

func (b boot) at(uptime time.Duration) loader.Moment {
	return loader.Moment{Uptime: uptime, Date: b.started.Add(uptime)}
}

// The model runs on, while the program is replaced by a new one that has only the file.
//
//kernels:chosen
func TestAgreeAcrossARestore(t *testing.T) {
	restored := 0
	duels(t, 7, 1, func(d *dice, p *policy.Policy, seed int) {
		d.shallow, d.tempo = true, float64(time.Hour)
		d.addGroups(p, 2-seed%2*2)
		for i, meter := range everyMeter {
			d.addRule(p, func(r *policy.Rule) {
				r.Match.DstPort = []policy.Range{{First: uint32(i), Last: uint32(i)}}
				d.setLimits(r, meter, p.Groups)
				if r.Per != (policy.FlowKey{}) && d.oneIn(2) {
					r.Ban = 3 * time.Hour
				}
			})
		}
	}, func(d *duel) {
		d.flood(1500, 6, 1000)
		file := d.kernel.Save(d.t, loader.Moment{Uptime: time.Duration(d.now), Date: noon})
		fresh, err := d.load(map[[2]bool]int{{true, false}: 1, {true, true}: 5}[[2]bool{d.onTC, d.isBare}])
		must(d.t, err)
		d.t.Cleanup(func() { fresh.Close() })
		// In this time, the buckets that are not saved refill.
		const down = 3 * time.Minute
		d.now += uint64(down)
		for range 2 {
			got := fresh.Restore(d.t, loader.Moment{Uptime: time.Duration(d.now), Date: noon.Add(down)}, file)
			expectEqual(d.t, "left out", strings.Join(got.LeftOut, "\n"), "")
			restored += got.Buckets
		}
		d.kernel = fresh
		d.flood(3000, 6, 1000)
	})
	if restored == 0 || restored < 10 && !testing.Short() {
		t.Errorf("only %d buckets were restored", restored)
	}
}

func TestTimeCountsAcrossAReboot(t *testing.T) {
	t.Parallel()
	const text = `rules:
  - {name: bucket, match: {dport: 1}, per: src, rate: 1/hour, burst: 4}
  - {name: ban, match: {dport: 2}, per: src, rate: 1pps, burst: 1, ban: 3h}
  - {name: window, match: {dport: 3}, algorithm: fixed-window, window: 4h, rate: 1/hour}
  - {name: fast, match: {dport: 4}, rate: 1pps, burst: 2}`
	to := func(port uint16) wire { return wire{src: netip.MustParseAddr("2001:db8::1"), dport: port} }
	first := bootAt(t, noon, text)
	const start = 100 * time.Hour
	for port := range uint16(4) {
		first.colors(start, to(port+1), 5)
	}
	file := first.Save(t, first.at(start))

	second := bootAt(t, noon.Add(start+time.Hour), text)
	// Traffic comes between the policy and the state.
	second.colors(time.Minute, to(3), 1)
	got := second.Restore(t, second.at(30*time.Minute), file)
	expectEqual(t, "restored", fmt.Sprint(*got), fmt.Sprint(loader.Restored{Bans: 1, Buckets: 2, Counters: 4}))
	expectEqual(t, "before the second token", second.colors(time.Hour-1, to(1), 2), "GY")
	expectEqual(t, "with it", second.colors(time.Hour, to(1), 2), "GY")
	second.Restore(t, second.at(time.Hour), file)
	expectEqual(t, "after the same file again", second.colors(time.Hour, to(1), 1), "Y")
	expectEqual(t, "at the ban's end", second.colors(2*time.Hour-1, to(2), 1)+second.colors(2*time.Hour, to(2), 1), "YG")
	expectEqual(t, "at the window's end", second.colors(3*time.Hour-1, to(3), 1)+second.colors(3*time.Hour, to(3), 1), "YG")
	expectEqual(t, "packets that conformed", second.totals().Rules[0].Conform.Packets, 4+2)

	must(t, second.apply(uint64(4*time.Hour), policyOf(t, strings.ReplaceAll(text, "name: ", "name: new-"))))
	must(t, second.apply(uint64(4*time.Hour), policyOf(t, text)))
	second.Restore(t, loader.Moment{Uptime: 4 * time.Hour, Date: noon}, file, "bans")
	expectEqual(t, "by a clock that is behind", second.colors(7*time.Hour-1, to(2), 1)+second.colors(7*time.Hour, to(2), 1), "YG")
	expectEqual(t, "counted, of only the bans", second.totals().Rules[0].Conform.Packets, 0)
}

func TestEveryFlowKeyIsRestored(t *testing.T) {
	t.Parallel()
	i := slices.IndexFunc(policy.Keys(), func(k policy.Key) bool { return k.Name == "per" })
	keys := append([]string{"src/24/112", "[src-mac, dst, vlan]"}, policy.Keys()[i].Words...)
	var rules strings.Builder
	for n, per := range keys {
		fmt.Fprintf(&rules, "  - {name: r%d, match: {dscp: %d}, per: %s, rate: 1/hour, burst: 1}\n", n, n, per)
	}
	text := "rules:\n" + rules.String()
	send := func(b boot) (colors string) {
		for n := range keys {
			for _, addresses := range [][2]string{{"192.0.2.1", "198.51.100.7"}, {"2001:db8:1::1:2", "2001:db8:2::3:4"}} {
				colors += b.colors(time.Second, wire{
					src: netip.MustParseAddr(addresses[0]), dst: netip.MustParseAddr(addresses[1]), sport: 5, dport: 6,
					tos: uint8(n << 2), tags: []uint16{7}, macs: []byte{2, 1, 2, 3, 4, 5, 2, 6, 7, 8, 9, 10},
				}, 1)
			}
		}
		return colors
	}
	first, second := bootAt(t, noon, text), bootAt(t, noon, text)
	send(first)
	second.Restore(t, second.at(time.Second), first.Save(t, first.at(time.Second)))
	expectEqual(t, fmt.Sprint("each of ", keys), send(second), strings.Repeat("YY", len(keys)))
}

func TestRestoreIntoAChangedPolicy(t *testing.T) {
	t.Parallel()
	rules := func(keys ...string) (text string) {
		for n, k := range keys {
			text += fmt.Sprintf("  - {name: %s, match: {dport: %d}}\n", k, n+1)
		}
		return "rules:\n" + text
	}
	const slow = ", per: src, rate: 1/hour, burst: 2, ban: 9h"
	b := bootAt(t, noon, rules("gone"+slow, "keyed"+slow, "unit"+slow, "mild"+slow, "small"+slow, "edited"+slow))
	to := func(port uint16, n int) wire { return wire{src: nthSource(n).src, dport: port} }
	for port := range uint16(6) {
		b.colors(0, to(port+1, 0), 3)
	}
	for n := range 99 {
		b.colors(0, to(5, n+1), 1)
		b.colors(0, to(6, n+1), 3)
	}
	file := b.Save(t, b.at(0))

	changed := func(edited string) string {
		return rules("other"+slow, "keyed, per: src/24/48, rate: 1/hour", "unit, per: src, rate: 1mbit, ban: 1s",
			"mild, per: src, rate: 2/hour, burst: 9", "small, max-flows: 4"+slow, "edited, max-flows: 100, per: src, ban: 1s, burst: 1, rate: "+edited)
	}
	b = bootAt(t, noon, changed("1pps"))
	must(t, b.apply(0, policyOf(t, changed("2pps"))))
	expectEqual(t, "left out", strings.Join(b.Restore(t, b.at(0), file).LeftOut, "\n"), `1 bucket of gone: the policy has no rule or group of that name
1 ban of gone: the policy has no rule or group of that name
1 bucket of keyed: its per has changed
1 ban of keyed: its per has changed
1 bucket of unit: its kind of meter, its window or its unit has changed
1 ban of mild: it has no ban now
88 flows of small: its table is full: raise max-flows
3 counters of gone: the policy has no rule or group of that name`)
	expectEqual(t, "a ban under another meter", b.colors(time.Hour, to(3, 0), 1), "Y")
	expectEqual(t, "a bucket under other limits", b.colors(time.Hour, to(4, 0), 3), "GGY")
	must(t, b.apply(uint64(time.Hour), policyOf(t, changed("3pps"))))
	banned := len(flowsNamed(t, b.Simulator, 2*time.Hour, "edited"))
	refused := 0
	for n := range 100 {
		refused += 1 - b.passes(2*time.Hour, to(6, n).bytes(), 1)
	}
	if refused != banned || banned < 95 {
		t.Errorf("after an edit, %d of %d bans hold that are longer than the rule's own", refused, banned)
	}
}

// Packets and a restore meet at the same sets, and neither may lose the other's charge.
func TestRestoreUnderTraffic(t *testing.T) {
	t.Parallel()
	const sources, text = 300, "rules: [{name: r, per: src, rate: 1/day, burst: 20}]"
	first, second := bootAt(t, noon, text), bootAt(t, noon, text)
	for n := range sources {
		first.passes(0, nthSource(n).bytes(), 1)
	}
	file := first.Save(t, first.at(0))
	var senders sync.WaitGroup
	done := make(chan struct{})
	senders.Go(func() {
		defer close(done)
		for n := range 30 * sources {
			if _, err := second.Run(0, nthSource(n%sources).bytes(), 0); err != nil {
				t.Error(err)
			}
		}
	})
	for isDone := false; !isDone; second.Restore(t, second.at(0), file, "buckets") {
		select {
		case <-done:
			isDone = true
		default:
		}
	}
	senders.Wait()
	if passed := second.totals().Rules[0].Conform.Packets; passed < 19*sources || passed > 20*sources {
		t.Errorf("%d packets passed, want 19 or 20 of each source", passed)
	}
	expectEqual(t, "flows", len(flowsAt(t, second.Simulator, 0)), sources)
}

func flowsNamed(t *testing.T, s *loader.Simulator, at time.Duration, name string) []loader.Flow {
	t.Helper()
	flows, err := s.View(t, uint64(at)).Flows(name)
	must(t, err)
	return slices.Collect(flows)
}
