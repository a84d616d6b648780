package compile

import (
	"cmp"
	"math/bits"
	"time"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/policy"
)

// keptSchedule covers the packets that still wait from before an edit, and their queue.
const keptSchedule = uint64(7 * time.Second)

// compileShaper adds to compileRule what a rule that delays needs.
func compileShaper(c *abi.CRule, r *policy.Rule) {
	if r.Exceed.Do != policy.Delay {
		return
	}
	c.Flags |= uint16(abi.CRuleFlagRULE_DELAYS)
	c.Route, c.Leases = uint8(abi.CRouteROUTE_GENERAL), 0
	if r.Queue == policy.CoDel {
		c.Cells = unplaced
	}
	// With the room for a queue that either kind has, an edit of queue keeps the buckets.
	if c.KeyWords > 0 {
		c.SlotBuckets = 2
	}
}

func cellUnits(c *abi.CRule, _ uint32) uint32 {
	return (1 + c.HomeSets) * uint32(int(abi.CConstantCELLS_IN_ROW)*abi.SizeOf[uint64]()) / abi.UnitBytes
}

// linkShapers tells each rule that delays, and each group above one, its longest wait
// and its part in fair shares. It returns the features that they need.
func (p *Plan) linkShapers() (used abi.CFeature) {
	for i := range p.Record.Policy.Rules {
		c := &p.Rules[i]
		if !c.Has(abi.CRuleFlagRULE_DELAYS) {
			continue
		}
		used |= abi.CFeatureUSES_DELAYS | when(c.Cells != 0, abi.CFeatureUSES_CODEL)
		wait := uint64(cmp.Or(p.entries[i].MaxDelay, policy.DefaultMaxDelay))
		for level := c; level != nil; level = p.parentOf(level) {
			wait = min(wait, 1<<61/max(level.Limit[abi.Committed].Num, level.Limit[abi.Guarantee].Num, 1))
		}
		for level := c; level != nil; level = p.parentOf(level) {
			level.LongestWait = max(level.LongestWait, wait)
		}
	}
	if used == 0 {
		return 0
	}
	weights := map[uint32]uint64{}
	for i := range p.Rules {
		c := &p.Rules[i]
		if c.LongestWait != 0 {
			c.MoreCounters = unplaced
			c.LongestRefill += 2*c.LongestWait + keptSchedule
		}
		if group := p.parentOf(c); group != nil && group.LongestWait != 0 && p.entries[c.Parent].Fair.Children {
			weight := max(p.entries[i].Weight, 1)
			weights[c.Parent] += uint64(weight)
			group.Lightest = min(cmp.Or(group.Lightest, weight), weight)
			if c.LongestWait != 0 {
				c.Account, c.ShareWeight = unplaced, weight
			}
		}
	}
	for i, sum := range weights {
		setSteps(&p.Rules[i], sum)
	}
	return used
}

func (p *Plan) parentOf(c *abi.CRule) *abi.CRule {
	if !c.Has(abi.CRuleFlagRULE_HAS_PARENT) {
		return nil
	}
	return &p.Rules[c.Parent]
}

// setSteps spreads over a group's bucket as many halvings as leave room for all its children at once.
func setSteps(group *abi.CRule, weights uint64) {
	// Steps that are shorter than senders take to react make the shares swing.
	const shortestMillis, longestMillis = 16, 64
	// These allow for guarantees, which may take most of the rate.
	const spareSteps = 2
	limit := group.Limit[abi.Committed]
	steps := uint64(bits.Len64(weights/uint64(group.Lightest)) + spareSteps)
	millis := limit.Burst * limit.Den / limit.Num / steps / uint64(time.Millisecond)
	group.Steps, group.StepMillis = uint8(steps), uint8(min(max(millis, shortestMillis), longestMillis))
}
