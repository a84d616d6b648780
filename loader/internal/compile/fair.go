package compile

import (
	"cmp"
	"math"
	"time"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/heap"
	"github.com/xdp-policer/policer/policy"
)

func sharesAmongSenders(r *policy.Rule) bool {
	return r.Fair != policy.Fairness{} && !r.Fair.Children && r.Exceed.Do != policy.Delay
}

// logOf is a logarithm as the program counts it.
func logOf(x float64) int64 { return int64(math.Round(math.Log2(x) * float64(octave))) }

func perNanosecond(r policy.Rate) float64 { return float64(r.Num) / float64(r.Den) }

func compileSenders(c *abi.CRule, r *policy.Rule, maxFlows uint32) {
	// A half-life holds packets enough to tell a heavy sender from a lucky one.
	const shortestHalfLife, packetBytes = 250 * time.Millisecond, 512
	rate, telling := perNanosecond(r.Rate), 128.0
	if r.Rate.Unit == policy.Bytes {
		telling *= packetBytes
	}
	halfLifeBits := math.Ceil(math.Log2(max(float64(shortestHalfLife), telling/rate)))
	c.Flags |= uint16(abi.CRuleFlagRULE_FAIR_TO_SENDERS)
	c.Refill = scaleOf(refillTime(c))
	c.Fair.State, c.Fair.ClockShift = unplaced, uint32(halfLifeBits)-uint32(abi.CFairConstantOCTAVE_BITS)
	c.Fair.Token = uint32(int64(abi.CFairConstantHEIGHT_OF_RATE) - logOf(rate*math.Exp2(halfLifeBits)/math.Ln2))
	c.Fair.Newcomers = when(r.Fair.Fields.Src.Used, unplaced)
	if r.Remember != 0 {
		c.Fair.Ttls = unplaced
		const ways = uint32(abi.CFairConstantREGULAR_WAYS)
		c.Fair.RegularSets = (cmp.Or(r.MaxFlows, maxFlows) + ways - 1) / ways
		c.Fair.Remember = uint32(r.Remember>>abi.CFairConstantTICK_SHIFT) + uint32(abi.CFairConstantREFRESH_TICKS)
	}
}

func fairUnits(c *abi.CRule, _ uint32) uint32 {
	return wholeLines(uint32(abi.CFairConstantFIRST_REGULAR_SET) + (c.Fair.RegularSets+1)/2*uint32(abi.CFairConstantSET_PAIR_UNITS))
}

func newcomersUnits(c *abi.CRule, _ uint32) uint32 {
	if c.Fair.RegularSets == 0 {
		return uint32(abi.CFairConstantFIRST_COLUMN)
	}
	return uint32(abi.CFairConstantNEWCOMERS_UNITS)
}

func ttlUnits(c *abi.CRule, _ uint32) uint32 {
	return wholeLines((c.Fair.RegularSets*uint32(abi.CFairConstantREGULAR_WAYS) + abi.UnitBytes - 1) / abi.UnitBytes)
}

func wholeLines(units uint32) uint32 { return (units + lineUnits - 1) / lineUnits * lineUnits }

// linkLearners tells each rule which level learns from its packets, once all have their places.
func (p *Plan) linkLearners() {
	if abi.CFeature(p.Usage.Features)&abi.CFeatureUSES_REGULARS == 0 {
		return
	}
	for i := range p.Record.Policy.Rules {
		var learner uint32
		for level := &p.Rules[i]; ; level = &p.Rules[level.Parent] {
			if level.Fair.RegularSets != 0 {
				learner = cmp.Or(when(learner != 0, uint32(abi.CFairConstantSEVERAL_LEARNERS)), level.Fair.Newcomers)
			}
			if !level.Has(abi.CRuleFlagRULE_HAS_PARENT) {
				break
			}
		}
		p.Rules[i].Fair.Learner = learner
	}
}

// inheritFairness follows the inheritance of parts. It reports whether the old
// program has the state and the words that the rule needs.
func (p *Plan) inheritFairness(i, j int) bool {
	c, was, now, before := &p.Rules[i], &p.old.Rules[j], p.entries[i], p.oldEntries[j]
	switch {
	case c.Fair.State == 0:
		return true
	case now.Fair.Fields.Src != before.Fair.Fields.Src:
		c.Fair.State = unplaced
	// Layout 2, which has no TTLs, gave regulars other places.
	case c.Fair.RegularSets != was.Fair.RegularSets, was.Fair.RegularSets != 0 && was.Fair.Ttls == 0:
		c.Fair.State = unplaced
		if c.Fair.RegularSets != 0 {
			c.Fair.Ttls = unplaced
			p.resized = append(p.resized, [2]*abi.CFairness{&was.Fair, &c.Fair})
		}
	}
	c.Fair.Words = was.Fair.Words
	return c.Fair.State != unplaced && now.Fair == before.Fair
}

// MoveRegulars copies the regulars of each rule whose table has changed its size or layout. It comes after Place.
func (p *Plan) MoveRegulars(from, to *heap.Heap, hookSeed, now uint64) error {
	for _, tables := range p.resized {
		if err := to.TakeRegulars(tables[1], from, tables[0], hookSeed, now); err != nil {
			return err
		}
	}
	return nil
}
