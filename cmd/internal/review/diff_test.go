package review

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/xdp-policer/policer/policy"
)

func TestDiff(t *testing.T) {
	before := parse(t, `
groups: [{name: g, rate: 1gbit}]
rules: [{name: a, rate: 1pps, burst: 2}, {name: b}, {name: c}, {name: d, match: {dport: "1,2,3,4,5,6,7"}}, {name: old}]`)
	after := parse(t, `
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
	if got := Diff(before, after); !slices.Equal(got, want) {
		t.Errorf("got:\n%s", strings.Join(got, "\n"))
	}
	if got := Diff(after, after); len(got) != 0 {
		t.Errorf("a policy differs from itself: %q", got)
	}
}

func TestLargeDiffIsShort(t *testing.T) {
	large := &policy.Policy{Rules: make([]policy.Rule, 100_000)}
	for i := range large.Rules {
		large.Rules[i].Name = fmt.Sprint("r", i)
	}
	if got := Diff(&policy.Policy{}, large); len(got) != 51 || got[50] != "+ and 99950 more rules" {
		t.Errorf("got %d lines, the last %q", len(got), got[len(got)-1])
	}
	rotated := &policy.Policy{Rules: slices.Concat(large.Rules[99_999:], large.Rules[:99_999])}
	if got := Diff(large, rotated); !slices.Equal(got, []string{"> rule r99999: now first"}) {
		t.Errorf("got %q", got)
	}
}

func TestCheckRemovedCountsRulesByName(t *testing.T) {
	before := parse(t, "groups: [{name: g, rate: 1pps}]\nrules: [{name: a}, {name: b}, {name: c}]")
	after := parse(t, "rules: [{name: c, rate: 1pps}, {name: x}, {name: y}, {name: z}]")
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
	wantLines(t, Diff(before, after), "- list old", "~ list moved: file a -> b", "+ list new")
}
