package loader_test

import (
	"testing"

	"github.com/xdp-policer/policer/policy"
)

func TestAgreeUnderEightLevelsOfGroups(t *testing.T) {
	const levels = 8
	duels(t, 7, 2, func(d *dice, p *policy.Policy, _ int) {
		for len(p.Groups) < levels {
			d.addGroups(p, levels)
			for i := 1; i < levels; i++ {
				p.Groups[i].Parent = p.Groups[i-1].Name
			}
			if p.Validate() != nil {
				p.Groups = nil
			}
		}
		d.addRule(p, func(r *policy.Rule) { r.Parent = p.Groups[levels-1].Name })
	}, func(d *duel) {
		d.flood(3000, 12, 100)
		top := d.model.Counters().Groups[0]
		d.reached[event{what: "the top"}] += int(top.Conform.Packets + top.Exceed.Packets)
	}).expect(t, 500, event{what: "the top"})
}
