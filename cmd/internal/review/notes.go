package review

import (
	"syscall"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/internal/packets"
	"github.com/xdp-policer/policer/policy"
)

// Notes lists what is no mistake in a policy, but is easily overlooked.
func Notes(p *policy.Policy) (notes []string) {
	for _, note := range []string{fragmentNote(p), BanNote(p.Rules)} {
		if note != "" {
			notes = append(notes, note)
		}
	}
	return notes
}

// BanNote is empty unless some rule bans.
func BanNote(rules []policy.Rule) string {
	var names []string
	for i := range rules {
		if rules[i].Ban != 0 {
			names = append(names, rules[i].Name)
		}
	}
	if names == nil {
		return ""
	}
	return "where sources can be forged, so can bans: whoever floods " + report.SomeOf(names, len(names)) +
		" in another's name gets that one banned; exempt those who must not be with an earlier rule"
}

// fragmentNote is empty unless the policy limits UDP ports but not UDP's later fragments.
func fragmentNote(p *policy.Policy) string {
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
