package policy

import (
	"net/netip"
	"strings"
	"testing"
)

func TestRefusedValues(t *testing.T) {
	for _, c := range [][3]string{
		{"src", "192.0.2.1/24", "192.0.2.0/24 for the network or 192.0.2.1 for the host"},
		{"src", "::ffff:192.0.2.0/120", "write 192.0.2.0/24"},
		{"src", "fe80::1%eth0", "zone"},
		{"src", "192.0.2.01", "leading zeros"},
		{"src", "192.0.2.0/33", "0 to 32"},
		{"src", "::1,,::2", "stray comma"},
		{"src", "192.0.2.9-192.0.2.1", "write 192.0.2.1-192.0.2.9"},
		{"src", "192.0.2.1-::1", "mixes"},
		{"src", "192.0.2.1-99", "192.0.2.10-192.0.2.99"},
		{"src", "::ffff:192.0.2.1-::ffff:192.0.2.9", "write 192.0.2.1-192.0.2.9"},
		{"src", "@a b", "not a name"},
		{"src-mac", "00:00:5e:00:53", "not a MAC"},
		{"src-mac", "00:00:5e:10:00:00:00:01", "not a MAC"},
		{"burst", "1.000", "write 1000 or 1"},
		{"burst", "1.514B", "write 1514 or 1.5140"},
		{"burst", "64.000k", "ambiguous"},
		{"rate", "2.500pps", "write 2500 or 2.5"},
		{"rate", "1.000/min", "ambiguous"},
		{"rate", "100.000 kbit/s", "ambiguous"},
		{"window", "1.000ms", "ambiguous"},
		{"dport", "053", "octal"},
		{"dport", "65536", "0 to 65535"},
		{"dport", "-1", "0 to 65535"},
		{"dport", "20-10", "write 10-20"},
		{"dport", "10:20", "range is written"},
		{"dport", "http", "whole number"},
		{"proto", "upd", "nearest"},
		{"vlan", "4096", "0 to 4095"},
		{"dscp", "64", "0 to 63"},
		{"tcp-flags", "syn ack", "unknown"},
		{"fragment", "maybe", "true or false"},
		{"per", "src/24", "src/24/48"},
		{"per", "src/48/24", "src/24/48"},
		{"per", "flow,src", "keep one"},
		{"per", "sport/8/8", "only src and dst"},
		{"max-flows", "0", "1 to 16777216"},
		{"max-flows", "16777217", "1 to 16777216"},
		{"overhead", "1025", "-128 to 1024"},
		{"description", "two\nlines", "one plain line"},
		{"description", "\x1b[2J", "one plain line"},
		{"description", "caf\xe9", "UTF-8"},
		{"description", strings.Repeat("é", 256), "255 characters"},
		{"fair", "source", "or children"},
		{"weight", "1001", "1 to 1000"},
		{"queue", "red", "codel or fifo"},
		{"exceed", "delay, ecn", "cannot go together"},
		{"burst", "1.5", "whole number"},
		{"burst", "lots", "not a burst"},
		{"window", "10", "not a time"},
		{"exceed", "dscp", "needs a value"},
		{"exceed", "pcp 8", "0 to 7"},
		{"exceed", "drop, ecn", "cannot go together"},
		{"exceed", "dscp 1, dscp 2", "twice"},
		{"colour-aware", "true", "color-aware"},
	} {
		var r Rule
		wantError(t, c[0]+" "+c[1], r.Set(c[0], c[1]), c[2])
		for key := range r.Settings() {
			t.Errorf("refusing %s %s set %s", c[0], c[1], key)
		}
	}
}

func TestRefusedRules(t *testing.T) {
	for keys, want := range map[string]string{
		"burst: 5":                 "burst: needs a rate",
		"per: src":                 "per: needs a rate",
		"exceed: drop":             "exceed: needs a rate or a parent",
		"rate: 1pps, max-flows: 5": "max-flows: needs per",
		"parent: uplnk":            "the nearest is uplink",
		"parent: a":                "no group",

		"rate: 1pps, burst: 0":                                                             "conform: drop",
		"rate: 1pps, burst: 0ms, excess-burst: 0":                                          "conform: drop",
		"rate: 1pps, excess-rate: 1pps, excess-burst: 0":                                   "excess-burst: 0 would",
		"rate: 1pps, excess-burst: 1, parent: uplink, guarantee: 1pps, guarantee-burst: 0": "guarantee-burst: 0 would",
		"rate: 1pps, per: [flow, src-mac]":                                                 "too wide",
		"match: {src: '@blocked'}":                                                         "src: there is no list",
		"rate: 1pps, per: src, ban: 1s, ban-into: '@a'":                                    "ban-into: there is no list",
		"rate: 1pps, ban: 1s":                                                              "ban: needs per",
		"rate: 1pps, per: src, ban: 366day":                                                "1ms to 365day",
		"fair: src":                                                                        "fair: needs a rate",
		"rate: 1pps, per: src, fair: src":                                                  "cannot go with per",
		"rate: 1pps, fair: children":                                                       "only a group",
		"rate: 1pps, fair: [children, src]":                                                "no other value",
		"rate: 1pps, fair: dst, remember: 1h":                                              "needs fair: src",
		"parent: uplink, weight: 2":                                                        "on the group uplink",
		"rate: 1pps, max-delay: 1s":                                                        "needs exceed: delay",
		"rate: 1pps, queue: fifo":                                                          "needs exceed: delay",
		"rate: 1pps, exceed: delay, max-delay: 6s":                                         "1ms to 5s",
		"conform: delay":                                                                   "nothing to wait for",
		"rate: 1pps, peak-rate: 2pps, exceed: delay":                                       "two colours",
		"rate: 1pps, violate: drop":                                                        "violate: needs a three-colour",
		"rate: 1pps, color-aware: true":                                                    "color-aware: needs a three-colour",
		"rate: 2pps, peak-rate: 1pps":                                                      "peak-rate: 1pps is below",
		"rate: 2pps, peak-rate: 50%":                                                       "one kind",
		"rate: 1pps, peak-rate: 2pps, excess-burst: 3":                                     "one meter",
		"rate: 1pps, algorithm: fixed-window":                                              "needs a window",
		"rate: 1pps, algorithm: fixed-window, window: 1s, burst: 2":                        "has no burst",
		"rate: 1pps, algorithm: sliding-window, window: 999ms":                             "nothing through",
		"rate: 1gbit, algorithm: sliding-window, window: 999us":                            "1ms to",
		"rate: 1pps, algorithm: leaky-bucket, excess-burst: 2":                             "cannot go with",
		"rate: 1pps, guarantee: 1pps":                                                      "needs a parent",
		"rate: 1pps, guarantee: 2pps, parent: uplink":                                      "above the rate",
		"rate: 1pps, guarantee: 1pps, parent: uplink, per: src":                            "spoofed",
		"rate: 1/day, burst: 366":                                                          "a year to fill at 1/day: the largest burst at that rate is 365 packets",
		"rate: 1/day, excess-burst: 366":                                                   "excess-burst: 366",
		"rate: 4294967297bit, burst: 2GB":                                                  "largest burst at that rate is 1152921504 bytes",
		"match: {tcp-flags: 'syn,!syn'}":                                                   "both set and clear",
		"match: {tcp-flags: syn, proto: udp}":                                              "only TCP",
		"match: {icmp-type: 8, dport: 1}":                                                  "no ports",
		"match: {icmp-type: 128, proto: icmp, family: ipv6}":                               "icmpv6 in IPv6",
		"match: {family: other, dscp: 1}":                                                  "no other packet",
		"match: {family: ipv6, src: 192.0.2.1}":                                            "no ipv6 packet",
		"match: {icmp-type: 8, proto: icmpv6, dst: 192.0.2.0/24}":                          "icmp in IPv4",
		"rate: 1gbit, parent: uplink, guarantee: 5pps":                                     "one kind",
		"parent: uplink, guarantee: 1/day, guarantee-burst: 1000":                          "guarantee-burst: 1000",
		"rate: 1mbit, excess-rate: 1bit, excess-burst: 1GB, per: flow":                     "excess-burst: 1GB",
	} {
		_, err := Parse("f", strings.NewReader("groups: [{name: uplink, rate: 1gbit}]\nrules: [{name: a, "+keys+"}]"))
		wantError(t, keys, err, "f:2: a: ", want)
	}
}

func TestShapersDefaultBurst(t *testing.T) {
	for rate, want := range map[string]uint64{"1gbit": 250_000, "1mbit": 3028, "1mpps": 2000, "10pps": 1} {
		r := Rule{Exceed: Action{Do: Delay}}
		if err := r.Set("rate", rate); err != nil || r.CommittedBurst().At(r.Rate) != want {
			t.Errorf("%s: got %v, %v; want %d", rate, r.CommittedBurst(), err, want)
		}
	}
}

func TestGroupChains(t *testing.T) {
	var below strings.Builder
	for name := 'b'; name <= 'h'; name++ {
		below.WriteString("- {name: " + string(name) + ", rate: 1pps, parent: " + string(name-1) + "}\n")
	}
	eight := "- {name: a, rate: 1pps}\n" + below.String()
	mustParse(t, "groups:\n"+eight+"rules: [{name: r, parent: h}]")
	for groups, want := range map[string]string{
		eight + "- {name: i, rate: 1pps, parent: h}": "f:10: i: parent: h makes more than eight levels",
		eight + "rules: [{name: a}]":                 "f:10: a: name:",
		"- {name: a, rate: 1pps, parent: a}":         "loop",
		"- {name: a}":                                "needs a rate",
		"- {name: a, rate: 1pps, match: {dport: 1}}": "a: dport:",
	} {
		_, err := Parse("f", strings.NewReader("groups:\n"+groups))
		wantError(t, groups, err, want)
	}
}

func TestRulesBuiltInGoAreChecked(t *testing.T) {
	for want, r := range map[string]Rule{
		"lowest terms": {Rate: Rate{Packets, 2, 2000}},
		"no unit":      {Rate: Rate{Num: 1, Den: 1}},
		"digits":       {Rate: Rate{Unit: Bytes, Num: 1}},
		"negative":     {Rate: bitRate(8), Burst: Burst{Time: -1}},
		"not valid":    {Match: Match{Src: make([]netip.Prefix, 1)}},
		"not a range":  {Match: Match{DstPort: []Range{{2, 1}}}},
		"16,777,216":   {MaxFlows: MaxFlows + 1},
		"mark":         {Conform: Action{Do: MarkDSCP, DSCP: 64}},
		"constants":    {Algorithm: 9},
		"128 bits":     {Per: FlowKey{Src: AddressKey{true, 33, 0}}},
	} {
		r.Name = "a"
		wantError(t, want, (&Policy{Rules: []Rule{r}}).Validate(), want)
	}
}
