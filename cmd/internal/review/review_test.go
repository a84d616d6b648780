package review

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/policytest"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

// wantWarning wants one warning with a phrase, or none if that is empty.
func wantWarning(t *testing.T, text string, link loader.Device, phrase string) {
	t.Helper()
	if got := Warnings(policytest.Parse(t, text), link); len(got) != min(len(phrase), 1) || !strings.Contains(strings.Join(got, ""), phrase) {
		t.Errorf("%s: got %q, want %q", text, got, phrase)
	}
}

func TestWarnings(t *testing.T) {
	const group = "groups: [{name: g, rate: 30mbit}]\n"
	offload := loader.Device{Name: "eth0", LargestFrame: 9014, VLANOffload: true, Ethernet: true}
	tunnel := loader.Device{Name: "tun0", LargestFrame: 1500}
	for _, c := range []struct {
		text string
		link loader.Device
		want string
	}{
		{"rules: [{name: a}, {name: b, match: {dport: 53}}]", Ethernet, "rule b never matches, because the earlier rule a hides it"},
		{"rules: [{name: a, rate: 8kbit, burst: 1514}, {name: b, match: {family: other}, rate: 1pps, burst: 1}]", Ethernet, ""},
		{"rules: [{name: a, rate: 8kbit, burst: 1514}]", offload, "burst of 1514 bytes is below the 9014"},
		{"rules: [{name: a, rate: 8kbit, burst: 1514, overhead: 24}]", Ethernet, "below the 1538"},
		{"rules: [{name: a, rate: 1mbit, excess-burst: 1ms}]", Ethernet, "excess-burst of 125 bytes"},
		{"rules: [{name: a, rate: 8kbit, algorithm: fixed-window, window: 1s}]", Ethernet, "window of 1000 bytes"},
		{"rules: [{name: a, match: {proto: udp}, rate: 1%, burst: 1ms}]", Ethernet, ""},
		{group + "rules: [{name: a, match: {dport: 1}, parent: g, guarantee: 10mbit}, {name: b, parent: g, guarantee: 20mbit}]", Ethernet, ""},
		{group + "rules: [{name: a, match: {dport: 1}, parent: g, guarantee: 25mbit}, {name: b, parent: g, guarantee: 20mbit}]", Ethernet, "150% of its rate of 30mbit"},
		{"rules: [{name: a, match: {vlan: 7}}]", Ethernet, ""},
		{"rules: [{name: a, match: {vlan: 7}}]", offload, "ethtool -K eth0 rxvlan off"},
		{"rules: [{name: a, match: {vlan: 7}}]", tunnel, "packets on tun0 have no Ethernet header"},
		{"rules: [{name: a, rate: 1mbit, overhead: -14}]", tunnel, "takes off an Ethernet header"},
		{"rules: [{name: a, match: {proto: udp, length: 0-32}}]", tunnel, ""},
		{"rules: [{name: a, conform: pcp 1}]", offload, "ethtool"},
		{"groups: [{name: g, rate: 1pps, per: vlan}]\nrules: [{name: a, parent: g}]", offload, "ethtool"},
	} {
		wantWarning(t, c.text, c.link, c.want)
	}
	policytest.WantLines(t, Warnings(&policy.Policy{Rules: []policy.Rule{{Name: "a", Per: policy.FlowKey{SrcMAC: true}}}}, tunnel), "a needs a MAC address")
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
		if got := fragmentNote(policytest.Parse(t, "rules: ["+rules+"]")); (got != "") != want {
			t.Errorf("%s: got %q", rules, got)
		}
	}
}

func TestMistakesWithinOneRule(t *testing.T) {
	for settings, want := range map[string]string{
		"match: {family: other}, per: src, rate: 1pps":             "a: per names src, which none of its packets has",
		"match: {family: other}, per: flow, rate: 1pps":            "per names src, dst, proto, sport, dport",
		"match: {proto: icmp}, per: [src, dport], rate: 1pps":      "per names dport,",
		"match: {icmp-type: 8}, per: sport, rate: 1pps":            "per names sport,",
		"match: {proto: [gre, esp]}, per: sport, rate: 1pps":       "per names sport,",
		"match: {proto: esp}, per: flow, rate: 1pps":               "",
		"match: {proto: [icmp, udp]}, per: sport, rate: 1pps":      "",
		"match: {family: other}, per: vlan, rate: 1pps":            "",
		"match: {family: [ipv4, other]}, per: src, rate: 1pps":     "",
		"match: {src: [10.0.0.1, '::1'], dst: 10.0.0.2}":           "src ::1/128 of rule a never matches",
		"match: {family: ipv6, dst: [10.0.0.0/8, '::1']}":          "dst 10.0.0.0/8 of rule a never matches",
		"match: {proto: [tcp, icmp], dport: 22}":                   "proto icmp of rule a never matches",
		"match: {proto: [tcp, udp], tcp-flags: syn}":               "proto udp of rule a never matches",
		"match: {proto: [icmp, icmpv6], icmp-type: 8}":             "",
		"match: {length: '1,500'}":                                 "length 1 of rule a never matches",
		"match: {length: [0-9,216]}":                               "length 0-9 of rule a never matches",
		"match: {proto: udp, length: 0-32}":                        "length 0-32 of rule a matches no whole packet, because the headers alone take 42 bytes",
		"match: {proto: udp, length: 0-42}":                        "",
		"match: {proto: udp, fragment: true, length: 0-40}":        "",
		"match: {tcp-flags: syn, length: 40}":                      "take 54 bytes",
		"match: {dport: 53, vlan: 7, dst: '::1', length: 60}":      "take 66 bytes",
		"match: {proto: [tcp, gre], length: 34}":                   "",
		"match: {length: 20}":                                      "take 34 bytes",
		"match: {family: other, length: [0-14, 1500]}":             "",
		"rate: 1mbit, conform: drop":                               "drops every packet",
		"match: {proto: udp}, rate: 1kpps, burst: 10, fair: src":   "fewer than 16 packets",
		"match: {proto: udp}, rate: 1mbit, burst: 20k, fair: src":  "fewer than 16 packets",
		"match: {proto: udp}, rate: 1pps, fair: src":               "",
		"rate: 1mbit, conform: drop, exceed: pass":                 "drops slower traffic",
		"rate: 1pps, peak-rate: 2pps, exceed: drop, violate: pass": "drops slower traffic",
		"match: {family: other}, conform: dscp ef":                 "marks the IP header",
		"per: src, rate: 1pps, ban: 1m, exceed: pass":              "the ban of rule a stops nothing",
		"per: src, rate: 1mbit, ban: 1m":                           "bans every long TCP transfer",
		"match: {proto: udp}, per: src, rate: 1mbit, ban: 1m":      "",
		"rate: 1pps, overhead: -14":                                "overhead of rule a has no effect",

		"rate: 50mbit, burst: 32k":                                          "a: the burst holds only 5.12 ms of the rate of 50mbit, so TCP may get as little as 2.6%",
		"rate: 50mbit, burst: 99ms, exceed: ecn":                            "TCP",
		"rate: 10%, burst: 10ms":                                            "TCP",
		"rate: 50mbit, algorithm: fixed-window, window: 10ms":               "the window holds only 10 ms",
		"rate: 10mbit, peak-rate: 20mbit, peak-burst: 2000":                 "the peak-burst holds only 0.8 ms of the rate of 20mbit",
		"rate: 10mbit, burst: 5ms, peak-rate: 20mbit, exceed: drop":         "the burst holds only 5 ms",
		"rate: 10mbit, burst: 5ms, excess-burst: 5ms":                       "only 10 ms",
		"rate: 10mbit, burst: 5ms, excess-rate: 10mbit, excess-burst: 15ms": "only 10 ms",
		"match: {proto: tcp}, rate: 10kpps, burst: 20":                      "TCP",
		"rate: 10kpps, burst: 20":                                           "",
		"rate: 50mbit, burst: 100ms":                                        "",
		"rate: 1tbit":                                                       "",
		"rate: 10mbit, burst: 5ms, peak-rate: 20mbit":                       "",
		"rate: 10mbit, burst: 0, excess-burst: 1s":                          "",
		"rate: 50mbit, burst: 32k, exceed: dscp af12":                       "",
		"match: {proto: udp}, rate: 50mbit, burst: 32k":                     "",
		"match: {tcp-flags: 'syn,!ack'}, rate: 10kpps, burst: 20":           "",
		"match: {proto: tcp, length: 0-100}, rate: 50mbit, burst: 32k":      "",
	} {
		wantWarning(t, "rules: [{name: a, "+settings+"}]", Ethernet, want)
	}
}

func TestMistakesAcrossLevels(t *testing.T) {
	const (
		site      = "{name: site, rate: 10mbit}"
		twoGroups = site + ", {name: g, rate: 10mbit, parent: site}, {name: h, rate: 10mbit, parent: site}"
		twoRules  = "{name: a, match: {dport: 1}, parent: g, guarantee: 8mbit}, {name: b, parent: h, guarantee: 8mbit}"
	)
	for _, c := range []struct{ groups, rules, want string }{
		{twoGroups, twoRules, "the guarantees under group site, of a and b, add up to 160% of its rate of 10mbit"},
		{twoGroups, strings.ReplaceAll(twoRules, "8mbit", "5mbit"), ""},
		{twoGroups, strings.Replace(twoRules, "8mbit", "8mbit, observe: true", 1), "rule a only observes, so it takes no tokens from group g"},
		{site + ", {name: g, rate: 10mbit, parent: site, guarantee: 8mbit}", "{name: a, parent: g, guarantee: 8mbit}", ""},
		{
			site + ", {name: g, rate: 9mbit, parent: m, guarantee: 9mbit}, {name: m, rate: 9mbit, parent: site}",
			"{name: a, match: {dport: 1}, parent: g, guarantee: 1mbit}, {name: b, parent: site, guarantee: 2mbit}", "site, of g and b, add up to 110%",
		},
		{"{name: g, rate: 100pps}", "{name: a, parent: g, guarantee: 8mbit}", "under group g, of a,"},

		{"{name: g, rate: 20mbit}", "{name: a, rate: 50mbit, parent: g}", "a can never reach its rate of 50mbit, because group g above it allows only 20mbit"},
		{"{name: g, rate: 20mbit}", "{name: a, rate: 50mbit, guarantee: 5mbit, parent: g}", "never reach"},
		{"{name: g, rate: 20mbit}", "{name: a, rate: 50mbit, guarantee: 50mbit, parent: g}", "guarantees under group g"},
		{"{name: g, rate: 20mbit}", "{name: a, rate: 20mbit, parent: g}", ""},
		{"{name: g, rate: 20mbit}", "{name: a, rate: 10mbit, peak-rate: 30mbit, parent: g}", "its peak-rate of 30mbit"},
		{"{name: g, rate: 10mbit, burst: 675MB}", "{name: a, rate: 100mbit, parent: g}", ""},
		{"{name: g, rate: 500GB/30day, burst: 500GB, per: dst}", "{name: a, rate: 1gbit, per: dst, parent: g}", ""},
		{"{name: g, rate: 10mbit, burst: 1s}", "{name: a, rate: 100mbit, parent: g}", "never reach"},
		{"{name: g, rate: 1pps}", "{name: a, rate: 2pps, parent: g}", "never reach"},
		{"{name: g, rate: 20%}", "{name: a, rate: 30%, parent: g}", "never reach"},
		{"{name: g, rate: 20%}", "{name: a, rate: 1tbit, parent: g}", ""},
		{"{name: g, rate: 100pps}", "{name: a, rate: 10mbit, parent: g}", "allows only 100pps"},
		{"{name: g, rate: 1mbit}", "{name: a, rate: 10kpps, parent: g}", "allows only 1mbit"},
		{site + ", {name: g, rate: 20mbit, parent: site}", "{name: a, parent: g}", "g can never reach its rate of 20mbit, because group site"},
		{site + ", {name: g, rate: 5mbit, per: dst, parent: site}", "{name: a, rate: 20mbit, parent: g}", "because group site"},
		{"{name: g, rate: 5pps, per: src/24/48}", "{name: a, rate: 20pps, per: flow, parent: g}", "because group g"},
		{"{name: g, rate: 5pps, per: src}", "{name: a, rate: 20pps, per: src/24/48, parent: g}", ""},

		{site, "{name: a}", "group site limits nothing"},
		{site, "{name: a, parent: site, exceed: pass}", "group site cannot limit rule a"},
		{site, "{name: a, rate: 1pps, overhead: 24, parent: site}", ""},
		{"{name: g, rate: 5pps, per: dport}", "{name: a, match: {proto: icmp}, parent: g}", "g: per names dport"},
		{"{name: g, rate: 5pps, per: dport}", "{name: a, match: {proto: icmp}, parent: g}, {name: b, parent: g}", ""},
		{"{name: g, rate: 50mbit, burst: 32k}", "{name: a, match: {proto: udp}, parent: g}, {name: b, parent: g}", "give b a proto other than tcp"},
		{"{name: g, rate: 50mbit, burst: 32k}", "{name: a, match: {proto: udp}, parent: g}", ""},
	} {
		wantWarning(t, fmt.Sprintf("groups: [%s]\nrules: [%s]", c.groups, c.rules), Ethernet, c.want)
	}
}

func TestGuaranteesAddUpThroughEightLevels(t *testing.T) {
	p := policytest.Parse(t, "groups: [{name: g0, rate: 10mbit}]\nrules: [{name: a, match: {dport: 1}, parent: g0, guarantee: 8mbit}, {name: b, parent: g0, guarantee: 8mbit}]")
	for level := 1; level < 8; level++ {
		p.Groups = append(p.Groups, policy.Rule{Name: fmt.Sprint("g", level), Rate: p.Groups[0].Rate, Parent: p.Groups[level-1].Name})
	}
	p.Rules[1].Parent = "g7"
	policytest.WantLines(t, Warnings(p, Ethernet), "under group g0, of a and b, add up to 160%")
}

func TestRuleWarningsKeepToOneRule(t *testing.T) {
	p := policytest.Parse(t, `
groups: [{name: g, rate: 20mbit}, {name: new, rate: 1pps}]
rules:
  - {name: fast, match: {dport: 1}, rate: 50mbit, parent: g}
  - {name: sure, match: {dport: 2}, guarantee: 30mbit, parent: g}
  - {name: fine, rate: 1mbit, parent: g}`)
	policytest.WantLines(t, RuleWarnings(p, "fast", Ethernet), "fast can never reach")
	policytest.WantLines(t, RuleWarnings(p, "sure", Ethernet), "under group g")
	policytest.WantLines(t, RuleWarnings(p, "g", Ethernet), "fast can never reach", "under group g")
	policytest.WantLines(t, RuleWarnings(p, "fine", Ethernet))
	policytest.WantLines(t, RuleWarnings(p, "new", Ethernet))
}

func TestRepeatedMistakeIsToldOnce(t *testing.T) {
	p := policytest.Parse(t, "groups: [{name: g, rate: 20mbit}]\nrules: [{name: r, rate: 50mbit, parent: g}]")
	group, rule := p.Groups[0], p.Rules[0]
	p.Groups, p.Rules = nil, nil
	for i := range 5000 {
		group.Name, rule.Name, rule.Parent, rule.Match.Dst = fmt.Sprint("g", i), fmt.Sprint("r", i), fmt.Sprint("g", i), []netip.Prefix{host(i)}
		p.Groups, p.Rules = append(p.Groups, group), append(p.Rules, rule)
	}
	policytest.WantLines(t, Warnings(p, Ethernet), "(5,000 times in all: also r1, r2, r3 and 4,996 more)")

	// One more mistake of the kind, with another cause, is not lost among them.
	for i := range p.Rules[:4999] {
		p.Rules[i].Parent = "g0"
	}
	p.Groups = append(p.Groups[:1], group)
	policytest.WantLines(t, Warnings(p, Ethernet), "(4,999 times", "r4999 can never reach")
}

func TestCostlyPolicies(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	span := func() []policy.Range {
		first := random.Uint32N(30_000)
		return []policy.Range{{First: first, Last: first + random.Uint32N(30_000)}}
	}
	for name, c := range map[string]struct {
		match func(i int) policy.Match
		want  []string
	}{
		"tangled": {func(int) policy.Match { return policy.Match{SrcPort: span(), DstPort: span(), Length: span()} }, []string{"overlap many others"}},
		"a host each": {match: func(i int) policy.Match {
			return policy.Match{Dst: []netip.Prefix{host(i)}, SrcPort: span(), DstPort: span(), Length: span()}
		}},
		"a grid": {match: func(i int) policy.Match {
			return policy.Match{Src: []netip.Prefix{host(i % 30)}, Dst: []netip.Prefix{host(i / 30 % 30)}, DstPort: []policy.Range{{First: uint32(i / 900), Last: uint32(i / 900)}}}
		}},
	} {
		v := newReviewer(&policy.Policy{Rules: make([]policy.Rule, 27_000)}, Ethernet, "")
		for i := range v.Rules {
			v.Rules[i] = policy.Rule{Name: name, Match: c.match(i)}
		}
		v.checkTangle()
		policytest.WantLines(t, v.lines(), c.want...)
	}

	p := policytest.Parse(t, "rules: [{name: small, per: src, rate: 1pps}, {name: none}, {name: large, per: src, rate: 1pps, max-flows: 16000000}]")
	policytest.WantLines(t, MemoryWarnings(p, 1<<30))
	policytest.WantLines(t, MemoryWarnings(p, 3<<29), "takes 1.5 GiB of kernel memory, even with no traffic: lower max-flows in large and small,")
}
