package loader_test

import (
	"testing"
	"time"

	"github.com/xdp-policer/policer/policy"
)

// The model observes by enforcing on a copy, so to agree with it is to count as if enforcing.
func TestAnObservedPolicyCountsAllAndChangesNothing(t *testing.T) {
	var would policy.RuleCounters
	reached := duels(t, 6, 2, func(d *dice, p *policy.Policy, seed int) {
		p.Observe, d.tempo, d.shallow = true, d.spread(1e4, 1e7), true
		d.addGroups(p, 2)
		for i := range uint32(5) {
			d.addRule(p, func(r *policy.Rule) {
				r.Match.Length = []policy.Range{{First: 0, Last: 80 << i}}
				d.setLimits(r, policy.TwoColor, p.Groups)
				r.Conform = policy.Action{Do: policy.MarkDSCP | policy.MarkPCP | policy.MarkMPLSTC, DSCP: 9, PCP: 5, MPLSTC: 5}
				if seed%2 == 1 && i > 1 {
					r.Exceed.Do, r.Queue, r.MaxDelay = policy.Delay, policy.FIFO, 10*time.Millisecond
				}
			})
		}
	}, func(d *duel) {
		d.flood(3000, 12, 20)
		for _, c := range d.model.Counters().Rules {
			would.Dropped.Packets += c.Dropped.Packets
			would.Marked.Packets += c.Marked.Packets
			would.Delayed.Packets += c.Delayed.Packets
		}
		for range 100 {
			frame := d.aim(&d.policy.Rules[d.IntN(5)].Match).bytes()
			if v := d.send(frame, len(frame)); v.Dropped || v.Delay > 0 {
				d.fail("an observed packet got %+v", v)
			}
		}
		d.policy = d.policy.Clone()
		d.policy.Observe = false
		must(d.t, d.kernel.Apply(d.now, d.policy))
		must(d.t, d.model.Apply(d.now, d.policy))
		d.flood(6000, 12, 20)
	})
	if min(would.Dropped.Packets, would.Marked.Packets, would.Delayed.Packets) == 0 {
		t.Errorf("while observing, the rules counted only %+v", would)
	}
	reached.expect(t, 10, event{what: "delayed"})
}
