package watch

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

var midnight = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func at(second int) time.Time { return midnight.Add(time.Duration(second) * time.Second) }

func packets(n uint64) policy.Counter { return policy.Counter{Packets: n, Bytes: 100 * n} }

// play calls step for each second, and returns the log.
func play(seconds int, step func(h *hook, second int)) (lines []string) {
	h := &hook{device: loader.Device{Name: "eth0"}}
	for second := 1; second <= seconds; second++ {
		step(h, second)
		for _, e := range h.news(at(second), second == seconds) {
			lines = append(lines, strings.TrimPrefix(e.String(), "2030-01-01T"))
		}
	}
	return lines
}

func wantLines(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestPulsesAreOneIncident(t *testing.T) {
	dropped := map[int]uint64{10: 1000, 30: 5000, 59: 2000, 60: 50, 70: 7, 200: 300}
	wantLines(t, play(210, func(h *hook, second int) {
		h.open.take([]loss{
			{level{group: "dns"}, packets(dropped[second]), packets(dropped[second] + 100)},
			{level{rule: "few"}, packets(99), packets(99)},
			{level{rule: "tcp"}, packets(900), packets(10_000)},
		}, at(second-1), at(second))
	}),
		"00:00:10Z eth0 group dns: started to drop 1kpps (800kbit), 90.9% of the packets",
		"00:01:29Z eth0 group dns: ended: dropped 8,050 packets (805 kB, 61.2%) from 00:00:09 to 00:00:59 (50s), at a peak of 5kpps (4mbit)",
		"00:03:20Z eth0 group dns: started to drop 300pps (240kbit), 75.0% of the packets",
		"00:03:30Z eth0 group dns: not over when the watch stopped: dropped 300 packets (30 kB, 60.0%) from 00:03:19 to 00:03:20 (1s), at a peak of 300pps (240kbit)")
}

func TestAFloodOfManyRulesMakesFewLinesAndLosesNoCount(t *testing.T) {
	var logged uint64
	var lines int
	h := &hook{}
	for second := 1; second <= 600; second++ {
		var losses []loss
		for rule := range 50 {
			losses = append(losses, loss{level{rule: fmt.Sprint(second, "-", rule)}, packets(200), packets(200)})
		}
		h.open.take(losses, at(second-1), at(second))
		for _, e := range h.news(at(second), second == 600) {
			if lines++; e.Kind == ended {
				logged += e.Dropped.Packets
			}
		}
	}
	if lines > 10*44 || logged != 600*50*200 {
		t.Errorf("ten minutes made %d lines, which count %d packets", lines, logged)
	}
}

func TestEachBanIsLoggedOnceAndManyAreSummedUp(t *testing.T) {
	rule := &policy.Rule{Name: "ssh", Ban: 10 * time.Minute, Per: policy.FlowKey{Src: policy.AddressKey{Used: true, Bits4: 32}}}
	// The first is older than the watch, and the second so close to a reading that two see it as young.
	starts := append([]time.Time{at(-5), at(3).Add(-time.Millisecond)}, slices.Repeat([]time.Time{at(100)}, 200)...)
	lines := play(200, func(h *hook, second int) {
		var table []loader.Flow
		for i, start := range starts {
			table = append(table, loader.Flow{Src: netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, 0, byte(i)}), 32), Refused: uint64(second)})
			if !start.After(at(second)) {
				table[i].BannedFor = rule.Ban - at(second).Sub(start)
			}
		}
		h.device.Observing = second < 50
		h.bans.take(rule, slices.Values(table), at(second-1), at(second))
	})
	if len(lines) != 12 {
		t.Fatalf("got %d lines: %q", len(lines), lines)
	}
	wantLines(t, slices.Delete(lines, 2, 11),
		"00:00:03Z eth0 rule ssh (only observed): banned src 10.0.0.1 for 10min",
		"00:01:40Z eth0 rule ssh: banned src 10.0.0.2 for 10min",
		"00:02:40Z eth0 rule ssh: banned 190 more flows since 00:01:40")
}

func TestLossesFollowNamesAndGoToTheLevelThatRefused(t *testing.T) {
	counted := func(name string, passed, dropped, byGroup uint64) policy.RuleCounters {
		return policy.RuleCounters{Name: name, Conform: packets(passed), Exceed: packets(dropped), Dropped: packets(dropped), RefusedByGroup: packets(byGroup)}
	}
	before := policy.Counters{
		Rules:  []policy.RuleCounters{counted("idle", 5, 5, 0), counted("moved", 10, 1000, 0), counted("remade", 900, 900, 0)},
		Groups: []policy.RuleCounters{counted("all", 10, 0, 0)},
	}
	now := policy.Counters{
		Rules:  []policy.RuleCounters{counted("new", 1, 2, 0), counted("idle", 5, 5, 0), counted("moved", 20, 1500, 400), counted("remade", 3, 4, 0)},
		Groups: []policy.RuleCounters{counted("all", 20, 400, 0)}, Malformed: packets(6),
	}
	p := &policy.Policy{Rules: []policy.Rule{{}, {Name: "idle", Ban: time.Hour}, {Name: "moved", Ban: time.Hour}, {}}}
	losses, banning := compare(p, before, now)
	want := []loss{
		{level{rule: "new"}, packets(2), packets(3)}, {level{rule: "moved"}, packets(100), packets(510)}, {level{rule: "remade"}, packets(4), packets(7)},
		{level{group: "all"}, packets(400), packets(410)}, {level{rule: malformed}, packets(6), packets(6)},
	}
	if !slices.Equal(losses, want) || len(banning) != 1 || banning[0].Name != "moved" {
		t.Errorf("got %v, and %d rules to scan for bans; want %v, and one", losses, len(banning), want)
	}
}
