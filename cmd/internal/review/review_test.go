package review

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/xdp-policer/policer/policy"
)

func parse(t *testing.T, text string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse("f", strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestWarnings(t *testing.T) {
	const group = "groups: [{name: g, rate: 30mbit}]\n"
	offload := Link{Name: "eth0", LargestFrame: 9014, VLANOffload: true}
	for _, c := range []struct {
		text string
		link Link
		want string
	}{
		{"rules: [{name: a}, {name: b, match: {dport: 53}}]", Ethernet, "rule b never matches, because the earlier rule a hides it"},
		{"rules: [{name: a, rate: 1mbit, burst: 1514}, {name: b, match: {family: other}, rate: 1pps, burst: 1}]", Ethernet, ""},
		{"rules: [{name: a, rate: 1mbit, burst: 1514}]", offload, "burst of 1514 bytes is below the 9014"},
		{"rules: [{name: a, rate: 1mbit, burst: 1514, overhead: 24}]", Ethernet, "below the 1538"},
		{"rules: [{name: a, rate: 1mbit, excess-burst: 1ms}]", Ethernet, "excess-burst of 125 bytes"},
		{"rules: [{name: a, rate: 8kbit, algorithm: fixed-window, window: 1s}]", Ethernet, "window of 1000 bytes"},
		{"rules: [{name: a, rate: 1%, burst: 1ms}]", Ethernet, ""},
		{group + "rules: [{name: a, match: {dport: 1}, parent: g, guarantee: 10mbit}, {name: b, parent: g, guarantee: 20mbit}]", Ethernet, ""},
		{group + "rules: [{name: a, match: {dport: 1}, parent: g, guarantee: 25mbit}, {name: b, parent: g, guarantee: 20mbit}]", Ethernet, "150% of its rate of 30mbit"},
		{"rules: [{name: a, match: {vlan: 7}}]", Ethernet, ""},
		{"rules: [{name: a, match: {vlan: 7}}]", offload, "ethtool -K eth0 rxvlan off"},
		{"rules: [{name: a, conform: pcp 1}]", offload, "ethtool"},
		{"groups: [{name: g, rate: 1pps, per: vlan}]", offload, "ethtool"},
	} {
		got := Warnings(parse(t, c.text), c.link)
		if len(got) != min(len(c.want), 1) || !strings.Contains(strings.Join(got, ""), c.want) {
			t.Errorf("%s: got %q, want %q", c.text, got, c.want)
		}
	}
}

func TestFragmentNote(t *testing.T) {
	const dns = "{name: dns, match: {proto: udp, dport: 53}, rate: 1pps}"
	for rules, want := range map[string]bool{
		dns: true,
		dns + ", {name: f, match: {fragment: true}}":               true,
		dns + ", {name: f, match: {fragment: false}, rate: 1pps}":  true,
		dns + ", {name: f, match: {proto: tcp}, rate: 1pps}":       true,
		dns + ", {name: f, match: {fragment: true}, rate: 1pps}":   false,
		dns + ", {name: f, match: {proto: udp}, conform: drop}":    false,
		"{name: web, match: {proto: tcp, dport: 80}, rate: 1mbit}": false,
		"{name: free, match: {proto: udp, dport: 53}}":             false,
	} {
		if got := FragmentNote(parse(t, "rules: ["+rules+"]")); (got != "") != want {
			t.Errorf("%s: got %q", rules, got)
		}
	}
}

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
