package compile

import (
	"cmp"
	"math"
	"math/bits"
	"time"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/policy"
)

const (
	octave   = uint32(abi.CFairConstantOCTAVE)
	paceBias = uint32(abi.CFairConstantPACE_BIAS)
	// Senders take about this long to react. Shares that halve faster would swing.
	reaction     = uint64(16 * time.Millisecond)
	mostHalvings = 20
)

// compileFamilies shares each group with fair: children among them. It follows linkShapers.
func (p *Plan) compileFamilies() abi.CFeature {
	type weights struct{ least, total uint64 }
	families, members := map[uint32]weights{}, []int{}
	for i, rule := range p.entries {
		if head := p.Rules[i].Parent; rule.Parent != "" && p.entries[head].Fair.Children {
			w, family := uint64(max(rule.Weight, 1)), families[head]
			families[head], members = weights{min(cmp.Or(family.least, w), w), family.total + w}, append(members, i)
		}
	}
	for head, family := range families {
		compileHead(&p.Rules[head], p.entries[head], uint64(bits.Len64(family.total/family.least)))
	}
	for _, i := range members {
		c := &p.Rules[i]
		// Of a calm bucket, the lightest child's share is twice the rate.
		c.Child.Account, c.Child.Weight = unplaced, uint32(logOf(2*float64(max(p.entries[i].Weight, 1))/float64(families[c.Parent].least)))
		if c.Child.Advance, c.Child.Pressure = max(c.Child.Advance, reaction), c.Refill; c.LongestWait == 0 {
			c.Child.Advance = refillTime(&p.Rules[c.Parent]) / 4
			c.Child.Pressure = scaleOf(c.Child.Advance)
		}
	}
	return when(len(families) > 0, abi.CFeatureUSES_FAIR_CHILDREN)
}

// compileHead takes the halvings that leave room for all the children at once. It adds some for
// guarantees, which may take most of the rate.
func compileHead(c *abi.CRule, r *policy.Rule, halvings uint64) {
	c.Flags |= uint16(abi.CRuleFlagRULE_FAIR_TO_CHILDREN)
	c.Family.Pace, c.Family.MostSlowdown = uint32(int64(paceBias)-logOf(perNanosecond(r.Rate))), mostHalvings*octave
	if r.Guarantee != (policy.Rate{}) {
		// Its children have its guarantee to share as well.
		c.Family.MostSlowdown = uint32(max(logOf(perNanosecond(r.Rate)/perNanosecond(r.Guarantee)), 0))
	}
	if c.LongestWait == 0 {
		// Policed packets are lost, so their shares start late and fall over the rest of the burst.
		c.Refill, c.Family.Dearest = scaleOf(refillTime(c)), paceBias+56*octave
		c.Family.Calm, c.Family.Slope = uint32(abi.CDrainDRAIN_CALM)+1, uint32(halvings+5)*octave*4/3
		c.Family.CalmMicros = uint32(min(refillTime(c)/4/1000, math.MaxUint32))
		return
	}
	// Packets that can wait are paced from the start, and none pays more than about 8 s.
	perHalving := min(max(refillTime(c)/(halvings+2), reaction), 4*reaction)
	c.Refill, c.Family.Dearest, c.Family.Slope = scaleOf(mostHalvings*perHalving), paceBias+33*octave, mostHalvings*octave
	c.Child.Advance = (halvings + 2) * perHalving
}

// refillTime is the nanoseconds that the committed bucket takes from empty to full.
func refillTime(c *abi.CRule) uint64 {
	limit := c.Limit[abi.Committed]
	return limit.Burst * limit.Den / limit.Num
}

// scaleOf makes so many nanoseconds an empty bucket. It errs towards a full one.
func scaleOf(nanoseconds uint64) abi.CScale {
	shift := max(bits.Len64(nanoseconds)-17, 0)
	return abi.CScale{Shift: uint32(shift), Factor: uint32(math.MaxUint32 / (nanoseconds>>shift + 1))}
}
