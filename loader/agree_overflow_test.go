package loader_test

import (
	"testing"

	"github.com/xdp-policer/policer/policy"
)

// The smallest table has three sets, and every key may use all of them. So which flows
// overflow does not depend on the hash.
func TestAgreeOnFullTables(t *testing.T) {
	const slots = 12
	duels(t, 3*len(everyMeter), 3*len(everyMeter), func(d *dice, p *policy.Policy, seed int) {
		d.addGroups(p, d.IntN(3))
		d.addRule(p, func(r *policy.Rule) {
			d.setMeter(r, everyMeter[seed%len(everyMeter)])
			r.Per = policy.FlowKey{SrcPort: true, Src: policy.AddressKey{Used: true, Bits4: 32, Bits6: 128}}
			r.Overflow = policy.Overflow(seed / len(everyMeter))
			d.setActions(r)
			if len(p.Groups) > 0 {
				r.Parent = p.Groups[len(p.Groups)-1].Name
			}
		})
		for _, levels := range [][]policy.Rule{p.Rules, p.Groups} {
			for i := range levels {
				if levels[i].Per != (policy.FlowKey{}) {
					levels[i].MaxFlows = 1
				}
			}
		}
	}, func(d *duel) {
		d.model.SetRoom(slots)
		d.flood(3000, 3, 100)
		d.reached[event{what: "overflow"}] += int(d.model.Counters().Rules[0].Overflow.Packets)
	}).expect(t, 3000, event{what: "overflow"})
}
