package loader_test

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/xdp-policer/policer/policy"
)

// With queue: fifo and no fair group, every departure is exact.
//
//kernels:chosen
func TestAgreeOnShapers(t *testing.T) {
	reached := duels(t, 16, 2, func(d *dice, p *policy.Policy, _ int) {
		d.tempo, d.shallow = d.spread(20, 2e8), true
		d.addGroups(p, d.IntN(4))
		for port := range uint32(4) {
			d.addRule(p, func(r *policy.Rule) {
				r.Match.Length = []policy.Range{{First: 0, Last: 100 << port}}
				d.setLimits(r, anyOf(d, policy.TwoColor, policy.TwoColor, policy.Unmetered), p.Groups)
				// Some rules police under the same groups.
				if r.Observe = d.oneIn(10); port == 0 || !d.oneIn(4) {
					r.Exceed.Do, r.Queue = policy.Delay, policy.FIFO
					r.MaxDelay = min(max(time.Duration(d.tempo*d.spread(1, 50)), time.Millisecond), 5*time.Second)
				}
			})
		}
	}, func(d *duel) {
		for round := 1; round <= 3; round++ {
			d.flood(1500*round, 12, 50)
			must(d.t, d.kernel.Apply(d.now, d.policy))
			must(d.t, d.model.Apply(d.now, d.policy))
			d.flood(1500*round+500, 12, 50)
			d.edit(false)
		}
	})
	for _, what := range []string{"delayed", "dropped by a shaper"} {
		reached.expect(t, 1000, event{what: what})
	}
}

// CoDel and fair shares are statistical, so the engines have to agree on what each child gets.
func TestAgreeOnShapersShares(t *testing.T) {
	t.Parallel()
	const children, span = 4, 2 * time.Second
	for seed := range 4 {
		d, text := newDice(t, seed), &strings.Builder{}
		fmt.Fprintf(text, "groups:\n- {name: top, rate: 12mbit, fair: children}\n- {name: site, parent: top, rate: %dmbit, fair: children, weight: %d}\nrules:\n",
			4+d.IntN(12), 1+d.IntN(3))
		var offered [children]int
		for i := range offered {
			offered[i] = 1 + d.IntN(12)
			fmt.Fprintf(text, "- {name: s%d, match: {dst: %s}, rate: %dmbit, weight: %d, exceed: delay, queue: %s, parent: %s}\n",
				i, newSubscriber(i).address, 2+d.IntN(10), 1+d.IntN(4), anyOf(d, "codel", "fifo"), anyOf(d, "top", "site"))
		}
		var model []float64
		onBothNetworks(t, text.String(), func(t *testing.T, n *network) {
			var all []*subscriber
			for i, megabits := range offered {
				all = append(all, newSubscriber(i))
				n.udp(all[i], megabits)
			}
			n.runFor(span)
			for i, s := range all {
				if got := s.megabits(span); len(model) < children {
					model = append(model, got)
				} else if math.Abs(got-model[i]) > model[i]/20 {
					t.Errorf("s%d got %.2f Mbit/s, and %.2f in the model, under\n%s", i, got, model[i], text)
				}
			}
		})
	}
}
