package review

import (
	"github.com/xdp-policer/policer/policy"
)

// Shares follow a fair bucket's level, so a packet must be a small step in it.
const fewestFairPackets = 16

func (v *reviewer) checkDepthForShares(r *policy.Rule) {
	if r.Fair == (policy.Fairness{}) || r.Exceed.Do == policy.Delay || r.Burst == (policy.Burst{}) || r.Rate.Unit == policy.LinkShare || v.isBelowFrame(r, depths(r)[committed]) {
		return
	}
	packets := r.Burst.At(r.Rate)
	if r.Rate.Unit == policy.Bytes {
		packets /= v.largestCost(r)
	}
	if packets < fewestFairPackets {
		v.add(r, nil, "%s: a burst of %s holds fewer than %d packets, too few to share fairly: raise it, or leave it out", r.Name, r.Burst, fewestFairPackets)
	}
}
