package loader_test

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

func sentBy(address string) wire { return wire{src: netip.MustParseAddr(address)} }

func nthSource(n int) wire { return wire{src: netip.AddrFrom4([4]byte{10, 0, byte(n >> 8), byte(n)})} }

func TestBothEnginesBanForExactlyTheTime(t *testing.T) {
	const second, end = time.Second, 11 * time.Second
	loud, quiet := sentBy("192.0.2.1"), sentBy("192.0.2.2")
	onBothEngines(t, oneRule("per: src, rate: 1pps, burst: 2, ban: 10s"), func(t *testing.T, e engine) {
		expectEqual(t, "within the rate", e.colors(0, quiet, 2), "GG")
		expectEqual(t, "above it", e.colors(second, loud, 3), "GGY")
		expectEqual(t, "with a full bucket", e.colors(5*second, loud, 1), "Y")
		expectEqual(t, "another flow", e.colors(5*second, quiet, 2), "GG")
		expectEqual(t, "in the last nanosecond", e.colors(end-1, loud, 1), "Y")
		expectEqual(t, "at the end", e.colors(end, loud, 3), "GGY")
		expectEqual(t, "banned again", e.colors(end+9*second, loud, 1), "Y")
	})
	onBothEngines(t, oneRule("per: src, rate: 1/hour, burst: 2, ban: 1s"), func(t *testing.T, e engine) {
		expectEqual(t, "a short ban mints nothing", e.colors(0, loud, 3)+e.colors(time.Minute, loud, 1), "GGYY")
	})
	onBothEngines(t, oneRule("per: flow, rate: 1pps, burst: 1, excess-burst: 1, ban: 10s"), func(t *testing.T, e engine) {
		expectEqual(t, "yellow bans nobody", e.colors(0, loud, 2)+e.colors(2*second, loud, 3), "GYGYR")
		expectEqual(t, "red does", e.colors(9*second, loud, 1), "R")
	})
	onBothEngines(t, "groups: [{name: g, rate: 1pps, burst: 1}]\n"+oneRule("per: src, rate: 1pps, burst: 5, ban: 1h, parent: g"), func(t *testing.T, e engine) {
		expectEqual(t, "a group's refusal bans nobody", e.colors(0, loud, 9)+e.colors(second, loud, 1), "GYYYYYYYYG")
	})
}

func TestBothEnginesKeepBansThroughEdits(t *testing.T) {
	loud := sentBy("192.0.2.1")
	onBothEngines(t, oneRule("per: src, rate: 1pps, burst: 1, ban: 1h"), func(t *testing.T, e engine) {
		edit := func(at time.Duration, keys string) {
			must(t, e.apply(uint64(at), policyOf(t, oneRule("per: src, "+keys))))
		}
		expectEqual(t, "at first", e.colors(0, loud, 2), "GY")
		edit(time.Minute, "rate: 5pps, burst: 2, ban: 1h")
		edit(2*time.Minute, "rate: 9pps, burst: 3, ban: 1s, exceed: dscp cs1")
		expectEqual(t, "under other limits", e.colors(59*time.Minute, loud, 1), "Y")
		expectEqual(t, "at the old ban's end", e.colors(time.Hour, loud, 4), "GGGY")
		edit(time.Hour, "rate: 9pps, burst: 3")
		expectEqual(t, "without a ban", e.colors(time.Hour, loud, 1), "G")
	})
}

//kernels:chosen
func TestAgreeOnBans(t *testing.T) {
	const rules = 6
	duels(t, 16, 2, func(d *dice, p *policy.Policy, seed int) {
		d.shallow = true
		d.addGroups(p, seed%4/2*2)
		for i := range uint32(rules) {
			d.addRule(p, func(r *policy.Rule) {
				r.Match.DstPort = []policy.Range{{First: i, Last: i}}
				d.setLimits(r, everyMeter[i], p.Groups)
				d.setActions(r)
				whole := policy.AddressKey{Used: true, Bits4: 32, Bits6: 128}
				r.Per = anyOf(d, r.Per, policy.FlowKey{Src: policy.AddressKey{Used: true, Bits4: 32, Bits6: 64}},
					policy.FlowKey{Src: whole, Dst: whole, SrcPort: true, DstPort: true, Proto: true})
				r.Ban = max(time.Duration(d.tempo*d.spread(0.1, 30)), time.Millisecond)
			})
		}
	}, func(d *duel) {
		d.flood(2000, 6, 1000)
		// One edit, since a bucket that meets no packet between two may count as full.
		d.edit(false)
		d.flood(4000, 6, 1000)
	}).expectEveryOutcome(t, 100)
}

// Each meter and width of key has slots of its own size, and most of these flows spill.
func TestBansKeepTheirPlaceInAFullTable(t *testing.T) {
	const room = 64
	for _, keys := range []string{"per: src", "per: flow", "per: flow, excess-burst: 1"} {
		rule := func(limits string) *policy.Policy {
			return policyOf(t, oneRule(keys+", burst: 1, rate: "+limits))
		}
		s := newSimulator(t, rule("1pps, ban: 1h"), room)
		e := engine{t, s.Run, s.Counters, s.Apply}
		// These soon leave their home sets free, with banned flows still spilled from them.
		for n := range room / 2 {
			e.passes(0, nthSource(8*room+n).bytes(), 1)
		}
		for n := range 4 * room {
			e.passes(0, nthSource(n).bytes(), 3)
		}
		banned := flowsAt(t, s, time.Minute)
		if len(banned) < room || len(banned) > 2*room || banned[0].BannedFor != 59*time.Minute {
			t.Fatalf("%s: %d flows are listed, the first %+v", keys, len(banned), banned[0])
		}
		must(t, s.Apply(uint64(time.Minute), rule("2pps, ban: 1s")))
		// Those that overflowed are not banned, and newcomers take no banned flow's place.
		for n := range 8 * room {
			w := nthSource(8*room - 1 - n)
			isBanned := slices.ContainsFunc(banned, func(f loader.Flow) bool { return f.Src.Addr() == w.src })
			if passed := e.passes(2*time.Minute+time.Duration(n)*time.Second, w.bytes(), 1); (passed == 0) != isBanned {
				t.Fatalf("%s: %d packets of %v passed, and it is banned: %v", keys, passed, w.src, isBanned)
			}
		}
	}
}

func TestResetRefillsEveryKindOfBucket(t *testing.T) {
	a, b := sentBy("192.0.2.1"), sentBy("2001:db8::1")
	for _, meter := range []string{
		"burst: 2", "burst: 2, ban: 1h", "burst: 1, excess-burst: 1, ban: 1h", "burst: 1, peak-rate: 2/hour, peak-burst: 2",
		"algorithm: fixed-window, window: 2h, ban: 1h", "algorithm: sliding-window, window: 2h, ban: 1h",
	} {
		p := policyOf(t, oneRule("per: src, rate: 1/hour, "+meter))
		s := newSimulator(t, p, 64)
		e := engine{t, s.Run, s.Counters, s.Apply}
		passing := func() string { return fmt.Sprint(e.passes(1, a.bytes(), 3), e.passes(1, b.bytes(), 3)) }
		reset := func(want int, only ...netip.Prefix) {
			flows, bans, err := s.View(t, 1).Reset("r", only...)
			if err != nil || flows != want || bans != want*int(p.Rules[0].Ban.Hours()) {
				t.Errorf("%s: reset of %v finds %d flows and %d bans, %v", meter, only, flows, bans, err)
			}
		}
		expectEqual(t, meter, passing(), "2 2")
		reset(0, netip.MustParsePrefix("192.0.2.2/32"))
		expectEqual(t, meter+", after another's reset", passing(), "0 0")
		reset(1, netip.MustParsePrefix("2001:db8::99/128"))
		expectEqual(t, meter+", after one's", passing(), "0 2")
		reset(2)
		expectEqual(t, meter+", after all", passing(), "2 2")
	}

	s := newSimulator(t, policyOf(t, "groups: [{name: g, rate: 1/hour, burst: 1}]\n"+oneRule("guarantee: 1/hour, guarantee-burst: 3, parent: g")), 64)
	e := engine{t, s.Run, s.Counters, s.Apply}
	expectEqual(t, "within the guarantee", e.passes(1, a.bytes(), 9), 3)
	_, _, err := s.View(t, 1).Reset("r")
	must(t, err)
	expectEqual(t, "after its reset", e.passes(1, a.bytes(), 9), 3)
	_, _, err = s.View(t, 1).Reset("g")
	must(t, err)
	expectEqual(t, "after the group's", e.passes(1, a.bytes(), 9), 1)
}

// The flows share one set, so every reset races with packets that write it.
func TestResetUnderTrafficRefillsOnlyItsFlow(t *testing.T) {
	const rounds, burst = 300, 100_000
	s := newSimulator(t, policyOf(t, oneRule(fmt.Sprint("per: src, rate: 1000/day, ban: 1h, burst: ", burst))), 1)
	e := engine{t, s.Run, s.Counters, s.Apply}
	busy, own := sentBy("192.0.2.1"), sentBy("192.0.2.2")
	var (
		sender sync.WaitGroup
		sent   int64
	)
	done := make(chan struct{})
	sender.Go(func() {
		for frame := busy.bytes(); sent < burst; sent++ {
			select {
			case <-done:
				return
			default:
				_, _ = s.Run(1, frame, len(frame)) // a failure shows in the tokens
			}
		}
	})
	view := s.View(t, 1)
	for range rounds {
		e.passes(1, own.bytes(), 1)
		if flows, _, err := view.Reset("r", netip.PrefixFrom(own.src, 32)); err != nil || flows != 1 {
			t.Errorf("reset found %d flows, %v", flows, err)
		}
	}
	close(done)
	sender.Wait()
	if got := flowsAt(t, s, 1); len(got) != min(int(sent), 1) || sent > 0 && got[0].Tokens != burst-sent {
		t.Errorf("after %d packets of the other flow, the flows are %+v", sent, got)
	}
}
