package review

import (
	"time"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/policy"
)

// depth is one bucket of a rule, or its window.
type depth struct {
	key   string
	rate  policy.Rate
	burst policy.Burst
}

const committed, excess, peak = 0, 1, 2

func depths(r *policy.Rule) [4]depth {
	main, second := depth{"burst", r.Rate, r.CommittedBurst()}, depth{"excess-burst", r.ExcessRate, r.ExcessBurst}
	if r.Window != 0 {
		main = depth{"window", r.Rate, policy.Burst{Time: r.Window}}
	}
	if r.Meter() == policy.RFC2697 {
		second.rate = r.Rate
	}
	return [...]depth{committed: main, excess: second, peak: {"peak-burst", r.PeakRate, r.PeakBurst}, {"guarantee-burst", r.Guarantee, r.GuaranteeBurst}}
}

func (v *reviewer) largestCost(r *policy.Rule) uint64 {
	return uint64(max(v.link.LargestFrame+int(r.Overhead), 1))
}

func (v *reviewer) isBelowFrame(r *policy.Rule, d depth) bool {
	inBytes := d.rate.Unit == policy.Bytes || d.rate.Unit == policy.LinkShare && d.burst.Tokens != 0
	return inBytes && !d.burst.Zero && r.Exceed.Do != policy.Delay && d.burst.At(d.rate) < v.largestCost(r)
}

func (v *reviewer) checkDepthForFrames(r *policy.Rule) {
	if g := v.groups[r.Name]; g != nil && g.hasRules && !g.polices {
		return
	}
	for _, d := range depths(r) {
		if v.isBelowFrame(r, d) {
			v.add(r, nil, "%s: a %s of %d bytes is below the %d that the largest frame costs, so such frames never fit: raise it",
				r.Name, d.key, d.burst.At(d.rate), v.largestCost(r))
			return
		}
	}
}

// After a loss that empties its window, TCP is silent for 200 ms or more, and
// what a bucket cannot hold of that time is lost. Below half of it, that is worth a warning.
const (
	retransmissionTime = 200 * time.Millisecond
	shallowTime        = retransmissionTime / 2
)

// dropsTCP reports whether a bucket of some unit, in the rule or above it, can
// drop TCP's data. A packet rate is taken to be for TCP only where the rule says so.
func dropsTCP(r *policy.Rule, has contents, unit policy.Unit) bool {
	return has&hasTCPData != 0 && (unit != policy.Packets || has&namesTCP != 0) &&
		r.Action(policy.Conform).Do != policy.Drop && r.Exceed.Do != policy.Delay &&
		(r.Action(policy.Exceed).Do|r.Action(r.Worst()).Do)&(policy.Drop|policy.MarkECN) != 0
}

// seconds is how long the bucket takes to fill. It is 0 if that depends on the link.
func (d depth) seconds() float64 {
	switch {
	case d.rate.Unit != policy.LinkShare && d.rate.Den != 0:
		return float64(d.burst.At(d.rate)) / report.PerSecond(d.rate)
	case d.rate.Den == 0 || d.burst.Tokens != 0:
		return 0
	case d.burst.Time != 0:
		return d.burst.Time.Seconds()
	}
	return retransmissionTime.Seconds()
}

// checkDepthForTCP takes a rule or group, and the rule whose TCP it drops.
func (v *reviewer) checkDepthForTCP(r, carrier *policy.Rule) {
	all := depths(r)
	d := all[committed]
	seconds := d.seconds()
	switch passesYellow := r.Action(policy.Exceed).Do&(policy.Drop|policy.MarkECN) == 0; {
	case r.Meter() == policy.RFC2698 && (passesYellow || all[peak].seconds() < seconds):
		d, seconds = all[peak], all[peak].seconds()
	case r.Meter() == policy.RFC2697 && passesYellow:
		seconds += all[excess].seconds()
	case r.Meter() == policy.RFC4115 && passesYellow:
		first, second := report.PerSecond(d.rate), report.PerSecond(r.ExcessRate)
		seconds = (seconds*first + all[excess].seconds()*second) / (first + second)
	}
	// Rounding must not put a burst of exactly shallowTime below it.
	if seconds == 0 || seconds*(1+roundingError) >= shallowTime.Seconds() || v.isBelowFrame(r, d) || d.burst == (policy.Burst{}) {
		return
	}
	var cause *policy.Rule
	if carrier != r {
		cause = carrier
	}
	v.add(r, cause, "%s: the %s holds only %.3g ms of the rate of %s, so TCP may get as little as %.2g%% of that: raise it to 250ms, or give %s a proto other than tcp",
		r.Name, d.key, 1000*seconds, d.rate, 100*seconds/retransmissionTime.Seconds(), carrier.Name)
}
