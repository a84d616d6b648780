package main

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
)

// ample is a rate that no CPU reaches, so that every packet is charged.
const ample = "rate: 200mpps"

// customerRate is for rules that get no traffic.
const customerRate = "rate: 100mbit"

// oneRule is the policy of "policer set DEV r --proto udp --dport 9000 ...".
func oneRule(settings string) string {
	return "rules:\n" + lastRule(settings)
}

func lastRule(settings string) string {
	return "- {name: r, match: {proto: udp, dport: 9000}, " + settings + "}\n"
}

const threeGroups = `groups:
- {name: link, rate: 400gbit}
- {name: region, rate: 200gbit, parent: link}
- {name: subnet, per: src/24/48, rate: 100gbit, parent: region}
`

// mixedRules overlap each other, and test prefixes, port ranges or both. The
// harness's first source matches only the last.
func mixedRules(count int, settings string) string {
	random := rand.New(rand.NewPCG(1, 2))
	prefix := func() netip.Prefix {
		for {
			p, _ := source(random.Uint32()).Prefix(8 + random.IntN(25))
			if !p.Contains(source(0)) && !p.Contains(netip.MustParseAddr("198.51.100.1")) {
				return p
			}
		}
	}
	ports := func() string {
		for {
			low := random.IntN(65000)
			if high := low + random.IntN(500); high < 9000 || low > 9000 && (high < 40000 || low > 40000) {
				return fmt.Sprintf("%d-%d", low, high)
			}
		}
	}
	var text strings.Builder
	text.WriteString("rules:\n")
	for i := range count - 1 {
		proto := []string{"udp", "tcp"}[random.IntN(2)]
		match := []string{
			fmt.Sprintf("src: %v", prefix()),
			fmt.Sprintf("dst: %v, proto: %s, dport: %s", prefix(), proto, ports()),
			fmt.Sprintf("src: %v, dst: %v", prefix(), prefix()),
			fmt.Sprintf("src: %v, proto: %s, sport: %s", prefix(), proto, ports()),
			fmt.Sprintf("proto: %s, dport: %s", proto, ports()),
		}[random.IntN(5)]
		fmt.Fprintf(&text, "- {name: m%d, match: {%s}, rate: 100mbit}\n", i, match)
	}
	return text.String() + lastRule(settings)
}

// hostRules has a rule for each of the harness's sources, the first of them last.
func hostRules(count uint32, settings string) string {
	var text strings.Builder
	text.WriteString("rules:\n")
	for n := count; n > 0; n-- {
		fmt.Fprintf(&text, "- {name: h%d, match: {src: %v}, %s}\n", n-1, source(n-1), settings)
	}
	return text.String()
}

// towers has a subscriber for each of the harness's sources, a hundred under each tower, and all under one link.
func towers(subscribers uint32) string {
	var text strings.Builder
	text.WriteString("groups:\n- {name: link, rate: 400gbit, fair: children}\n")
	for n := range subscribers / 100 {
		fmt.Fprintf(&text, "- {name: t%d, rate: 10gbit, fair: children, parent: link}\n", n)
	}
	text.WriteString("rules:\n")
	for n := range subscribers {
		fmt.Fprintf(&text, "- {name: s%d, match: {src: %v}, rate: 100mbit, parent: t%d}\n", n, source(n), n/100)
	}
	return text.String()
}
