// Package review tells an operator about a valid policy: what is probably a
// mistake in it, and how it differs from another.
package review

import (
	"fmt"
	"slices"
	"syscall"

	"github.com/xdp-policer/policer/internal/packets"
	"github.com/xdp-policer/policer/policy"
)

// Link is what the warnings need to know about a device.
type Link struct {
	Name         string
	LargestFrame int
	VLANOffload  bool
}

// Ethernet stands in for the device where there is none.
var Ethernet = Link{LargestFrame: 1514}

const warningsOfAKind = 10

// Warnings lists the likely mistakes in a whole policy.
func Warnings(p *policy.Policy, link Link) []string {
	found, searched := findHidden(p.Rules)
	warnings := slices.Concat(hiddenRules(p.Rules, found), smallBursts(link, p.Groups, p.Rules), overbooked(p), strippedTags(link, p.Groups, p.Rules))
	if searched < len(p.Rules) {
		warnings = append(warnings, fmt.Sprintf("so many rules overlap that those from %s on were not checked for being hidden", p.Rules[searched].Name))
	}
	return warnings
}

// RuleWarnings lists the likely mistakes in the rule or group that was just set.
func RuleWarnings(p *policy.Policy, r *policy.Rule, link Link) []string {
	one := []policy.Rule{*r}
	warnings := slices.Concat(smallBursts(link, one), strippedTags(link, one))
	if r.Guarantee != (policy.Rate{}) || slices.ContainsFunc(p.Groups, func(g policy.Rule) bool { return g.Name == r.Name }) {
		warnings = append(warnings, overbooked(p)...)
	}
	return warnings
}

// OrderWarnings says whether the rule at an index is hidden, and which rules it hides.
func OrderWarnings(rules []policy.Rule, at int) []string {
	var found []hiding
	if hider := FirstHider(rules[:at], &rules[at].Match); hider >= 0 {
		found = append(found, hiding{hider, at})
	}
	var maker packets.Maker
	own := maker.Append(nil, &rules[at].Match)
	for i := at + 1; i < len(rules); i++ {
		if own.Covers(maker.Append(nil, &rules[i].Match)) {
			found = append(found, hiding{at, i})
		}
	}
	return hiddenRules(rules, found)
}

// firstFew describes the first items, and counts the rest.
func firstFew[T any](items []T, most int, rest string, describe func(T) string) (lines []string) {
	for _, item := range items[:min(len(items), most)] {
		lines = append(lines, describe(item))
	}
	if len(items) > most {
		lines = append(lines, fmt.Sprintf(rest, len(items)-most))
	}
	return lines
}

func itself(line string) string { return line }

func hiddenRules(rules []policy.Rule, found []hiding) []string {
	return firstFew(found, warningsOfAKind, "%d more rules are hidden by earlier ones", func(h hiding) string {
		return fmt.Sprintf("rule %[1]s never matches, because the earlier rule %[2]s hides it: move %[1]s before %[2]s, or remove it",
			rules[h.hidden].Name, rules[h.hider].Name)
	})
}

type depth struct {
	key   string
	rate  policy.Rate
	burst policy.Burst
}

func depths(r *policy.Rule) [4]depth {
	main, excess := depth{"burst", r.Rate, r.Burst}, depth{"excess-burst", r.ExcessRate, r.ExcessBurst}
	if r.Window != 0 {
		main = depth{"window", r.Rate, policy.Burst{Time: r.Window}}
	}
	if r.Meter() == policy.RFC2697 {
		excess.rate = r.Rate
	}
	return [...]depth{main, excess, {"peak-burst", r.PeakRate, r.PeakBurst}, {"guarantee-burst", r.Guarantee, r.GuaranteeBurst}}
}

func smallBursts(link Link, lists ...[]policy.Rule) []string {
	var lines []string
	for _, rules := range lists {
		for i := range rules {
			cost := uint64(max(link.LargestFrame+int(rules[i].Overhead), 1))
			for _, d := range depths(&rules[i]) {
				inBytes := d.rate.Unit == policy.Bytes || d.rate.Unit == policy.LinkShare && d.burst.Tokens != 0
				if inBytes && d.burst.At(d.rate) < cost {
					lines = append(lines, fmt.Sprintf("%s: a %s of %d bytes is below the %d that the largest frame costs, so such frames never fit: raise it",
						rules[i].Name, d.key, d.burst.At(d.rate), cost))
				}
			}
		}
	}
	return firstFew(lines, warningsOfAKind, "%d more bursts are below the largest frame", itself)
}

func overbooked(p *policy.Policy) []string {
	type account struct {
		group string
		unit  policy.Unit
	}
	speed := func(r policy.Rate) float64 { return float64(r.Num) / float64(r.Den) }
	promised := map[account]float64{}
	for _, rules := range [][]policy.Rule{p.Groups, p.Rules} {
		for i := range rules {
			if g := rules[i].Guarantee; g != (policy.Rate{}) {
				promised[account{rules[i].Parent, g.Unit}] += speed(g)
			}
		}
	}
	const roundingError = 1e-9
	var lines []string
	for i := range p.Groups {
		g := &p.Groups[i]
		if share := promised[account{g.Name, g.Rate.Unit}] / speed(g.Rate); share > 1+roundingError {
			lines = append(lines, fmt.Sprintf("the guarantees under group %s add up to %.6g%% of its rate of %s, so together they can exceed it: lower them, or raise the rate",
				g.Name, 100*share, g.Rate))
		}
	}
	return firstFew(lines, warningsOfAKind, "%d more groups guarantee more than their rate", itself)
}

func needsTag(r policy.Rule) bool {
	return len(r.Match.VLAN) > 0 || r.Per.VLAN || (r.Conform.Do|r.Exceed.Do|r.Violate.Do)&policy.MarkPCP != 0
}

func strippedTags(link Link, lists ...[]policy.Rule) []string {
	for _, rules := range lists {
		if i := slices.IndexFunc(rules, needsTag); i >= 0 && link.VLANOffload {
			return []string{fmt.Sprintf("%s needs the VLAN tag, which VLAN offload on %[2]s strips before XDP sees it: use --mode tc, or run ethtool -K %[2]s rxvlan off rx-vlan-stag-hw-parse off", rules[i].Name, link.Name)}
		}
	}
	return nil
}

// FragmentNote is empty unless the policy limits UDP ports but not UDP's later fragments.
func FragmentNote(p *policy.Policy) string {
	var maker packets.Maker
	udp := maker.Append(nil, &policy.Match{Proto: []policy.Range{{First: syscall.IPPROTO_UDP, Last: syscall.IPPROTO_UDP}}})
	note := ""
	for i := range p.Rules {
		r := &p.Rules[i]
		limits := r.Meter() != policy.Unmetered || r.Parent != "" || r.Conform.Do == policy.Drop
		if !limits || !udp.Meets(maker.Append(nil, &r.Match)) || r.Match.Fragment == policy.NoFragments && !packets.ReadsPorts(&r.Match) {
			continue
		}
		if !packets.ReadsTransport(&r.Match) {
			return ""
		}
		if note == "" && packets.ReadsPorts(&r.Match) {
			note = "rule " + r.Name + " limits UDP ports, but no rule limits fragments, which have no ports and carry most of a DNS amplification: " +
				"add one with match: {proto: udp, fragment: true}"
		}
	}
	return note
}
