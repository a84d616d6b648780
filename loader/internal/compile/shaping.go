package compile

import (
	"cmp"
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
	if r.Queue == policy.CoDel {
		c.Cells, c.Loads = unplaced, unplaced
	}
	if fields := r.Fair.Fields; fields.Src.Used || fields.Dst.Used {
		key := cmp.Or(fields.Src, fields.Dst)
		c.Flags |= uint16(abi.CRuleFlagRULE_FAIR_TO_HOSTS)
		c.Hosts.ByDst = uint8(when(fields.Dst.Used, uint32(1)))
		c.Hosts.HighShift, c.Hosts.LowShift = [2]uint8{32 - key.Bits4, 64 - min(max(key.Bits6, 1), 64)}, 128-key.Bits6
	}
	// With the room for a queue that either kind has, an edit of queue keeps the buckets.
	if c.KeyWords > 0 {
		c.SlotBuckets = 2
	}
}

func cellUnits(c *abi.CRule, _ uint32) uint32 {
	return (1 + c.HomeSets) * uint32(int(abi.CConstantCELLS_IN_ROW)*abi.SizeOf[uint64]()) / abi.UnitBytes
}

// loadUnits has a load for each cell, and then any hosts.
func loadUnits(c *abi.CRule, cpus uint32) uint32 {
	hosts := uint32(int(abi.CShapeConstantHOSTS)*abi.SizeOf[abi.CHost]()) / abi.UnitBytes
	return cellUnits(c, cpus) + when(c.Has(abi.CRuleFlagRULE_FAIR_TO_HOSTS), hosts)
}

// linkShapers tells each rule that delays, and each group above one, its longest wait.
// It returns the features that they need.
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
	for i := range p.Rules {
		if c := &p.Rules[i]; c.LongestWait != 0 {
			c.MoreCounters = unplaced
			c.LongestRefill += 2*c.LongestWait + keptSchedule
		}
	}
	return used
}

func (p *Plan) parentOf(c *abi.CRule) *abi.CRule {
	if !c.Has(abi.CRuleFlagRULE_HAS_PARENT) {
		return nil
	}
	return &p.Rules[c.Parent]
}
