package diff

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/policytest"
	"github.com/xdp-policer/policer/internal/packets"
	"github.com/xdp-policer/policer/policy"
)

func host(i int) netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)}), 32)
}

func TestDiff(t *testing.T) {
	before := policytest.Parse(t, `
groups: [{name: g, rate: 1gbit}]
rules: [{name: a, rate: 1pps, burst: 2}, {name: b}, {name: c}, {name: d, match: {dport: "1,2,3,4,5,6,7"}}, {name: old}]`)
	after := policytest.Parse(t, `
malformed: pass
groups: [{name: g, rate: 2gbit}]
rules: [{name: b}, {name: new, match: {proto: udp}, rate: 1mbit}, {name: c}, {name: d, match: {dport: "2,3,4,5,6,7,8"}}, {name: a, rate: 2pps}]`)
	want := []string{
		"~ malformed: drop -> pass",
		"~ group g: rate 1gbit -> 2gbit",
		"- rule old",
		"+ rule new: proto udp, rate 1mbit",
		"~ rule d: dport gains 8 and loses 1",
		"~ rule a: rate 1pps -> 2pps, burst 2 -> (unset)",
		"> rule a: now after d",
	}
	if got := Lines(before, after, Brief); !slices.Equal(got, want) {
		t.Errorf("got:\n%s", strings.Join(got, "\n"))
	}
	if got := Lines(after, after, Brief); len(got) != 0 {
		t.Errorf("a policy differs from itself: %q", got)
	}
}

func TestLargeDiffIsShort(t *testing.T) {
	large := &policy.Policy{Rules: make([]policy.Rule, 100_000)}
	for i := range large.Rules {
		large.Rules[i].Name = fmt.Sprint("r", i)
	}
	if got := Lines(&policy.Policy{}, large, Brief); len(got) != 51 || got[50] != "+ and 99950 more rules" {
		t.Errorf("got %d lines, the last %q", len(got), got[len(got)-1])
	}
	rotated := &policy.Policy{Rules: slices.Concat(large.Rules[99_999:], large.Rules[:99_999])}
	if got := Lines(large, rotated, Brief); !slices.Equal(got, []string{"> rule r99999: now first"}) {
		t.Errorf("got %q", got)
	}
}

func TestCheckRemovedCountsRulesByName(t *testing.T) {
	before := policytest.Parse(t, "groups: [{name: g, rate: 1pps}]\nrules: [{name: a}, {name: b}, {name: c}]")
	after := policytest.Parse(t, "rules: [{name: c, rate: 1pps}, {name: x}, {name: y}, {name: z}]")
	if err := CheckRemoved(before, after, 2); err != nil {
		t.Error(err)
	}
	if err := CheckRemoved(before, after, 1); err == nil || !strings.Contains(err.Error(), "remove 2 rules (a and b)") {
		t.Errorf("got %v", err)
	}
}

func TestDiffOfLists(t *testing.T) {
	before := &policy.Policy{Lists: []policy.List{{Name: "old"}, {Name: "same"}, {Name: "moved", File: "a"}}}
	after := &policy.Policy{Lists: []policy.List{{Name: "moved", File: "b"}, {Name: "new"}, {Name: "same", Entries: []netip.Prefix{host(1)}}}}
	policytest.WantLines(t, Lines(before, after, Brief), "- list old", "~ list moved: file a -> b", "+ list new")
}

func TestMovesThatChangeNoVerdictComeLast(t *testing.T) {
	before := &policy.Policy{Rules: make([]policy.Rule, 5000)}
	for i := range before.Rules {
		before.Rules[i] = policy.Rule{Name: fmt.Sprint("r", i), Match: policy.Match{Dst: []netip.Prefix{host(i)}}}
	}
	after := before.Clone()
	rand.New(rand.NewPCG(1, 2)).Shuffle(len(after.Rules), func(i, j int) { after.Rules[i], after.Rules[j] = after.Rules[j], after.Rules[i] })
	dns := policytest.Parse(t, "rules: [{name: dns, match: {dst: 10.0.0.7, dport: 53}}]").Rules
	before.Rules, after.Rules = slices.Concat(dns, before.Rules), slices.Concat(after.Rules, dns)

	brief, full := Lines(before, after, Brief), Lines(before, after, Full)
	idle := slices.IndexFunc(full, func(line string) bool { return strings.HasSuffix(line, "changes no verdict") })
	if idle < 1 || idle > 2 || !strings.HasPrefix(full[idle-1], "> rule dns: now after") {
		t.Errorf("the move that matters is not at the top: %q", full[:3])
	}
	if len(brief) != idle+51 || len(full) < 4800 || brief[idle+50] != fmt.Sprintf("> and %d more rules, which changes no verdict", len(full)-idle-50) {
		t.Errorf("got %d lines in full, and %d in brief that end with %q", len(full), len(brief), brief[len(brief)-1])
	}
}

func TestSweepFindsTheCrossingsThatAScanFinds(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	matches := []string{
		"dst: 10.0.0.1", "dst: [10.0.0.2, '::2']", "dst: 10.0.0.0/31", "dst: '::/126'", "dst: 10.0.0.2, proto: tcp", "dst: 'a00:1::/32'",
		"proto: udp", "dport: 1-9", "dport: 9-20", "dport: 21", "family: other", "src: 10.0.0.1, family: ipv4",
	}
	var pool []policy.Rule
	for i, m := range matches {
		pool = append(pool, policytest.Parse(t, fmt.Sprintf("rules: [{name: r%d, match: {%s}}]", i, m)).Rules...)
	}
	for range 300 {
		var lists [2][]policy.Rule
		for i := range lists {
			for _, n := range random.Perm(len(pool))[:7] {
				lists[i] = append(lists[i], pool[n])
			}
		}
		var maker packets.Maker
		p := pair(lists[0], lists[1])
		want := make([]bool, len(p.after))
		for i := range p.after {
			for j := range i {
				if p.origin[i] >= 0 && p.origin[i] < p.origin[j] && maker.Append(nil, &p.after[i].Match).Meets(maker.Append(nil, &p.after[j].Match)) {
					want[i], want[j] = true, true
				}
			}
		}
		if got := p.crossed(); !slices.Equal(got, want) {
			t.Fatalf("with origins %v, got %v, want %v", p.origin, got, want)
		}
	}
}

func TestFullDiffHasEveryItem(t *testing.T) {
	after := policytest.Parse(t, `rules: [{name: a, match: {dport: "1,2,3,4,5,6,7,8"}}]`)
	policytest.WantLines(t, Lines(&policy.Policy{}, after, Brief), "dport 1,2,3,4,5,6 and 2 more")
	policytest.WantLines(t, Lines(&policy.Policy{}, after, Full), "dport 1,2,3,4,5,6,7,8")
}
