package review

import (
	"cmp"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/policy"
)

// leastFairDepth is what the shares of delayed packets need to settle in.
const leastFairDepth = 200 * time.Millisecond

// checkShaping runs once each group knows of the shapers below it.
func (v *reviewer) checkShaping() {
	for i := range v.Rules {
		r := &v.Rules[i]
		if r.Exceed.Do == policy.Delay {
			v.checkMaxDelay(r)
		} else if !r.Observe && r.Action(r.Worst()).Do == policy.Drop {
			v.checkBesideShaper(r)
		}
	}
	for i := range v.Groups {
		g := v.groups[v.Groups[i].Name]
		if seconds := depths(g.Rule)[committed].seconds(); g.shaper != nil && g.Fair.Children && seconds != 0 && seconds*(1+roundingError) < leastFairDepth.Seconds() {
			v.add(g.Rule, nil, "%s: the burst holds only %.3g ms of the rate, too little for fair: children to share delayed packets evenly: remove burst, or raise it to 250ms",
				g.Name, 1000*seconds)
		}
	}
}

func (v *reviewer) checkMaxDelay(r *policy.Rule) {
	tokens := float64(v.largestCost(r))
	if r.Rate.Unit == policy.Packets {
		tokens = 1
	} else if r.Rate.Unit != policy.Bytes {
		return
	}
	most := cmp.Or(r.MaxDelay, policy.DefaultMaxDelay)
	if turn := time.Duration(tokens / report.PerSecond(r.Rate) * float64(time.Second)).Round(time.Microsecond); turn > most {
		v.add(r, nil, "%s: one packet takes up to %v at %s, which is more than the max-delay of %v, so it drops where it should delay: raise max-delay",
			r.Name, turn, r.Rate, most)
	}
}

// checkBesideShaper looks for a group that shapers keep empty for a rule that does not wait.
func (v *reviewer) checkBesideShaper(r *policy.Rule) {
	assured := r.Guarantee != policy.Rate{}
	for g := range v.above(r) {
		if assured {
			return
		}
		if g.shaper != nil {
			v.add(r, g.Rule, "%s drops and %s delays, so they do not share group %s evenly: give %[1]s a guarantee, or exceed: delay", r.Name, g.shaper.Name, g.Name)
			return
		}
		assured = g.Guarantee != policy.Rate{}
	}
}
