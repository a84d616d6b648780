package loader

import (
	"cmp"
	"math/bits"

	"github.com/xdp-policer/policer/policy"
)

const (
	committed = bpfBucketIndexBUCKET_COMMITTED
	second    = bpfBucketIndexBUCKET_SECOND
	guarantee = bpfBucketIndexBUCKET_GUARANTEE
)

var meters = [...]bpfMeter{
	policy.Unmetered: bpfMeterMETER_NONE,
	policy.TwoColor:  bpfMeterMETER_TWO_COLOR,
	policy.RFC2697:   bpfMeterMETER_RFC2697,
	policy.RFC2698:   bpfMeterMETER_RFC2698,
	policy.RFC4115:   bpfMeterMETER_RFC4115,
	policy.Fixed:     bpfMeterMETER_FIXED_WINDOW,
	policy.Sliding:   bpfMeterMETER_SLIDING_WINDOW,
}

// compileRule fills in all that follows from the rule alone.
func compileRule(r *policy.Rule, key *keyLayout, maxFlows uint32) bpfRule {
	meter := r.Meter()
	c := bpfRule{
		Meter: uint8(meters[meter]), Flags: uint8(ruleFlags(r)), Overhead: r.Overhead,
		WorstOutcome: uint8(r.Worst() - policy.Conform), SlotBuckets: 1,
		KeyWords: key.words, FirstWord: key.word[0], LeastFamily: uint8(when(!key.hasAddress, bpfFamilyFAMILY_OTHER)),
	}
	if r.Worst() == policy.Violate || meter == policy.Sliding {
		c.SlotBuckets = 2
	}
	if key.words > 0 {
		c.HomeSets, c.SpillSets = tableSize(cmp.Or(r.MaxFlows, maxFlows))
	}
	c.Route = uint8(route(r, key) | when(r.Parent != "", bpfRouteROUTE_UNDER_GROUP))
	c.setLimits(r)
	if !r.Observe {
		for i := range c.Action {
			c.Action[i] = compileAction(r.Action(policy.Conform + policy.Outcome(i)))
		}
	}
	return c
}

// tableSize gives a flow two slots, at which fewer than one in a thousand find
// their sets full. The home sets stop at a megabyte or so, to stay in cache.
func tableSize(maxFlows uint32) (home, spill uint32) {
	const mostHomeSets = 8192
	sets := (2*maxFlows + uint32(bpfConstantWAYS) - 1) / uint32(bpfConstantWAYS)
	home = min(max(sets/4, 1), mostHomeSets)
	return home, max((sets-home+1)&^1, 2)
}

func route(r *policy.Rule, key *keyLayout) bpfRoute {
	switch meter := r.Meter(); {
	case r.Guarantee != (policy.Rate{}) || meter != policy.Unmetered && meter != policy.TwoColor:
		return bpfRouteROUTE_GENERAL
	case meter == policy.Unmetered:
		return bpfRouteROUTE_UNMETERED
	case key.words == 0:
		return bpfRouteROUTE_SHARED
	case key.words == 1:
		return bpfRouteROUTE_ONE_WORD
	case key.words == 2:
		return bpfRouteROUTE_TWO_WORDS
	case *key == fiveTuple:
		return bpfRouteROUTE_FIVE_TUPLE
	}
	return bpfRouteROUTE_GENERAL
}

func when[T ~uint32](condition bool, flag T) T {
	if condition {
		return flag
	}
	return 0
}

func ruleFlags(r *policy.Rule) bpfRuleFlag {
	return when(cmp.Or(r.Rate.Unit, r.Guarantee.Unit) == policy.Bytes, bpfRuleFlagRULE_COUNTS_BYTES) |
		when(r.Parent != "", bpfRuleFlagRULE_HAS_PARENT) |
		when(r.Guarantee != policy.Rate{}, bpfRuleFlagRULE_HAS_GUARANTEE) |
		when(r.ColorAware, bpfRuleFlagRULE_COLOR_AWARE) |
		when(r.Observe, bpfRuleFlagRULE_OBSERVES) |
		when(r.Overflow == policy.OverflowPass, bpfRuleFlagRULE_OVERFLOW_PASSES) |
		when(r.Overflow == policy.OverflowDrop, bpfRuleFlagRULE_OVERFLOW_DROPS)
}

func (c *bpfRule) has(flag bpfRuleFlag) bool { return bpfRuleFlag(c.Flags)&flag != 0 }

func compileAction(a policy.Action) bpfAction {
	deeds := when(a.Do&policy.Drop != 0, bpfDeedDEED_DROP) |
		when(a.Do&policy.MarkDSCP != 0, bpfDeedDEED_DSCP) |
		when(a.Do&policy.MarkECN != 0, bpfDeedDEED_ECN) |
		when(a.Do&policy.MarkPCP != 0, bpfDeedDEED_PCP) |
		when(a.Do&policy.MarkMPLSTC != 0, bpfDeedDEED_MPLS_TC)
	return bpfAction{Deeds: uint8(deeds), Dscp: a.DSCP, Pcp: a.PCP, MplsTc: a.MPLSTC}
}

func bucketLimit(rate policy.Rate, burst policy.Burst) bpfLimit {
	if rate == (policy.Rate{}) {
		return bpfLimit{}
	}
	return bpfLimit{Num: rate.Num, Den: rate.Den, Burst: burst.At(rate)}
}

func (c *bpfRule) setLimits(r *policy.Rule) {
	c.Limit[committed] = bucketLimit(r.Rate, r.CommittedBurst())
	c.Limit[guarantee] = bucketLimit(r.Guarantee, r.GuaranteeBurst)
	switch r.Meter() {
	case policy.RFC2697:
		c.Limit[second] = bucketLimit(r.Rate, r.ExcessBurst)
		c.Limit[second].Burst += c.Limit[committed].Burst
	case policy.RFC2698:
		c.Limit[second] = bucketLimit(r.PeakRate, r.PeakBurst)
	case policy.RFC4115:
		c.Limit[second] = bucketLimit(r.ExcessRate, r.ExcessBurst)
	case policy.Fixed, policy.Sliding:
		c.Window = uint64(r.Window)
		whole, rest := mulDiv(r.Rate.Num, c.Window, r.Rate.Den)
		c.WindowFraction, _ = mulDiv(rest, c.Window, r.Rate.Den)
		c.Limit[committed] = bpfLimit{Den: 1, Burst: whole}
		c.Limit[second] = c.Limit[committed]
	}
}

// mulDiv divides a*b by c. The quotient must fit.
func mulDiv(a, b, c uint64) (quotient, remainder uint64) {
	high, low := bits.Mul64(a, b)
	return bits.Div64(high, low, c)
}

// inheritBuckets takes over another rule's sets. If a bucket's limit differs,
// that is an edit, which the program applies to each set as it next meets it.
func (c *bpfRule) inheritBuckets(old *bpfRule, isGroup bool) {
	c.Sets, c.Edit, c.EditedAt, c.Before = old.Sets, old.Edit, old.EditedAt, old.Before
	for i, limit := range c.Limit {
		// A window holds a plain count, which means the same under any limit.
		if limit.Num == 0 {
			continue
		}
		if limit != old.Limit[i] {
			c.Edit, c.EditedAt, c.Before = old.Edit+1, notYetPublished, old.Limit
		}
		deepest := max(limit.Burst*limit.Den, 1)
		if isGroup {
			deepest *= 2
		}
		c.LongestRefill = max(c.LongestRefill, (deepest-1)/limit.Num+1)
	}
}

// notYetPublished stands for an edit's time until the moment before it takes effect.
const notYetPublished = ^uint64(0)

// features returns the parts of the program that a rule needs.
func (c *bpfRule) features() bpfFeature {
	deeds := bpfDeed(c.Action[0].Deeds | c.Action[1].Deeds | c.Action[2].Deeds)
	return bpfFeatureUSES_ROUTE<<(bpfRoute(c.Route)%bpfRouteROUTE_UNDER_GROUP) |
		when(c.KeyWords > 0, bpfFeatureUSES_KEYS) |
		when(c.KeyWords > 1, bpfFeatureUSES_WIDE_KEYS) |
		when(bpfField(c.FirstWord.Field) == bpfFieldFIELD_TRANSPORT, bpfFeatureUSES_TRANSPORT_KEYS) |
		when(c.SlotBuckets > 1, bpfFeatureUSES_SECOND_BUCKETS) |
		when(c.Window != 0, bpfFeatureUSES_WINDOWS) |
		when(c.has(bpfRuleFlagRULE_HAS_PARENT), bpfFeatureUSES_GROUPS) |
		when(deeds&^bpfDeedDEED_DROP != 0, bpfFeatureUSES_MARKS)
}

func (c *bpfRule) bucketBytes() int { return int(c.SlotBuckets) * sizeOf[bpfBucket]() }

func (c *bpfRule) slotBytes() int { return c.bucketBytes() + int(c.KeyWords)*sizeOf[uint64]() }

func (c *bpfRule) setUnits() uint32 {
	return uint32(sizeOf[bpfSet]()+int(bpfConstantWAYS)*c.slotBytes()) / unitBytes
}

// bucketUnits is the size of all its sets, in whole pairs of cache lines.
func (c *bpfRule) bucketUnits() uint32 {
	const shared = uint32(bpfConstantSHARED_SET_UNITS)
	return shared + ((c.HomeSets+c.SpillSets)*c.setUnits()+shared-1)/shared*shared
}
