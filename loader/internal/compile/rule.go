package compile

import (
	"cmp"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/policy"
)

var meters = [...]abi.CMeter{
	policy.Unmetered: abi.CMeterMETER_NONE,
	policy.TwoColor:  abi.CMeterMETER_TWO_COLOR,
	policy.RFC2697:   abi.CMeterMETER_RFC2697,
	policy.RFC2698:   abi.CMeterMETER_RFC2698,
	policy.RFC4115:   abi.CMeterMETER_RFC4115,
	policy.Fixed:     abi.CMeterMETER_FIXED_WINDOW,
	policy.Sliding:   abi.CMeterMETER_SLIDING_WINDOW,
}

// compileRule fills in all that follows from the rule alone.
func compileRule(r *policy.Rule, key *KeyLayout, maxFlows uint32, mayLease bool) abi.CRule {
	meter := r.Meter()
	c := abi.CRule{
		Meter: uint8(meters[meter]), Flags: uint16(ruleFlags(r)), Overhead: r.Overhead,
		WorstOutcome: uint8(r.Worst() - policy.Conform), SlotBuckets: 1,
		KeyWords: key.words, FirstWord: key.word[0], LeastFamily: uint8(when(!key.hasAddress, abi.CFamilyFAMILY_OTHER)),
	}
	if r.Worst() == policy.Violate || meter == policy.Sliding {
		c.SlotBuckets = 2
	}
	if c.Ban = uint64(r.Ban); r.Ban != 0 {
		c.SlotBuckets++
	}
	if key.words > 0 {
		c.HomeSets, c.SpillSets = tableSize(cmp.Or(r.MaxFlows, maxFlows))
	}
	c.Route = uint8(route(r, key, mayLease))
	c.Counters, c.Sets = unplaced, unplaced
	c.Leases = when(abi.CRoute(c.Route) == abi.CRouteROUTE_LEASED, unplaced)
	setLimits(&c, r)
	c.LongestRefill = max(c.LongestRefill, c.Ban)
	if sharesAmongSenders(r) {
		compileSenders(&c, r, maxFlows)
	}
	compileShaper(&c, r)
	if !r.Observe {
		c.Action = [...]abi.CAction{compileAction(r.Action(policy.Conform)), compileAction(r.Action(policy.Exceed)), compileAction(r.Action(r.Worst()))}
		// A packet that can wait is red only if it has to go, and marked only in place of that.
		c.Action[2].Deeds |= uint8(when(r.Exceed.Do == policy.Delay, abi.CDeedDEED_DROP|abi.CDeedDEED_ECN))
	}
	return c
}

// tableSize gives a flow two slots, at which fewer than one in a thousand find
// their sets full. The home sets stop at a megabyte or so, to stay in cache.
func tableSize(maxFlows uint32) (home, spill uint32) {
	const mostHomeSets = 8192
	sets := (2*maxFlows + uint32(abi.CConstantWAYS) - 1) / uint32(abi.CConstantWAYS)
	home = min(max(sets/4, 1), mostHomeSets)
	return home, max((sets-home+1)&^1, 2)
}

func route(r *policy.Rule, key *KeyLayout, mayLease bool) abi.CRoute {
	switch meter := r.Meter(); {
	case r.Guarantee != (policy.Rate{}) || r.Exceed.Do == policy.Delay:
		return abi.CRouteROUTE_NONE
	case meter == policy.Unmetered:
		return abi.CRouteROUTE_UNMETERED
	case r.Ban != 0 && (key.words > 1 || meter != policy.TwoColor && meter != policy.Fixed):
		return abi.CRouteROUTE_NONE
	case r.Ban != 0:
		return abi.CRouteROUTE_ONE_WORD_PAIR
	case meter == policy.TwoColor:
		return bucketRoute(key, mayLease)
	case key.words == 0:
		return abi.CRouteROUTE_SHARED_METER
	case key.words == 1 && meter == policy.Fixed:
		return abi.CRouteROUTE_ONE_WORD_WINDOW
	case key.words == 1:
		return abi.CRouteROUTE_ONE_WORD_PAIR
	}
	return abi.CRouteROUTE_NONE
}

func bucketRoute(key *KeyLayout, mayLease bool) abi.CRoute {
	switch {
	case key.words == 0 && mayLease:
		return abi.CRouteROUTE_LEASED
	case key.words == 0:
		return abi.CRouteROUTE_SHARED
	case key.words <= 3:
		return abi.CRouteROUTE_ONE_WORD + abi.CRoute(key.words-1)
	case *key == fiveTuple:
		return abi.CRouteROUTE_FIVE_TUPLE
	}
	return abi.CRouteROUTE_NONE
}

func when[T ~uint32](condition bool, flag T) T {
	if condition {
		return flag
	}
	return 0
}

func ruleFlags(r *policy.Rule) abi.CRuleFlag {
	return when(cmp.Or(r.Rate.Unit, r.Guarantee.Unit) == policy.Bytes, abi.CRuleFlagRULE_COUNTS_BYTES) |
		when(r.Parent != "", abi.CRuleFlagRULE_HAS_PARENT) |
		when(r.Guarantee != policy.Rate{}, abi.CRuleFlagRULE_HAS_GUARANTEE) |
		when(r.ColorAware, abi.CRuleFlagRULE_COLOR_AWARE) |
		when(r.Observe, abi.CRuleFlagRULE_OBSERVES) |
		when(r.Overflow == policy.OverflowPass, abi.CRuleFlagRULE_OVERFLOW_PASSES) |
		when(r.Overflow == policy.OverflowDrop, abi.CRuleFlagRULE_OVERFLOW_DROPS)
}

func compileAction(a policy.Action) abi.CAction {
	deeds := when(a.Do&policy.Drop != 0, abi.CDeedDEED_DROP) |
		when(a.Do&policy.MarkDSCP != 0, abi.CDeedDEED_DSCP) |
		when(a.Do&policy.MarkECN != 0, abi.CDeedDEED_ECN) |
		when(a.Do&policy.MarkPCP != 0, abi.CDeedDEED_PCP) |
		when(a.Do&policy.MarkMPLSTC != 0, abi.CDeedDEED_MPLS_TC)
	return abi.CAction{Deeds: uint8(deeds), Dscp: a.DSCP, Pcp: a.PCP, MplsTc: a.MPLSTC}
}

func bucketLimit(rate policy.Rate, burst policy.Burst) abi.CLimit {
	if rate == (policy.Rate{}) {
		return abi.CLimit{}
	}
	return abi.CLimit{Num: rate.Num, Den: rate.Den, Burst: burst.At(rate)}
}

func setLimits(c *abi.CRule, r *policy.Rule) {
	c.Limit[abi.Committed] = bucketLimit(r.Rate, r.CommittedBurst())
	c.Limit[abi.Guarantee] = bucketLimit(r.Guarantee, r.GuaranteeBurst)
	switch r.Meter() {
	case policy.RFC2697:
		c.Limit[abi.Second] = bucketLimit(r.Rate, r.ExcessBurst)
		c.Limit[abi.Second].Burst += c.Limit[abi.Committed].Burst
	case policy.RFC2698:
		c.Limit[abi.Second] = bucketLimit(r.PeakRate, r.PeakBurst)
	case policy.RFC4115:
		c.Limit[abi.Second] = bucketLimit(r.ExcessRate, r.ExcessBurst)
	case policy.Fixed, policy.Sliding:
		c.Window = uint64(r.Window)
		whole, rest := abi.MulDiv(r.Rate.Num, c.Window, r.Rate.Den)
		c.WindowFraction, _ = abi.MulDiv(rest, c.Window, r.Rate.Den)
		c.Limit[abi.Committed] = abi.CLimit{Den: 1, Burst: whole}
		c.Limit[abi.Second], c.LongestRefill = c.Limit[abi.Committed], 2*c.Window
	}
	for _, limit := range c.Limit {
		if limit.Num != 0 {
			// A debt can reach two bursts.
			c.LongestRefill = max(c.LongestRefill, (max(2*limit.Burst*limit.Den, 1)-1)/limit.Num+1)
		}
	}
}

// NotYetPublished stands for an edit's time until the moment before it takes effect.
const NotYetPublished = ^uint64(0)

// inheritEdits goes with taking over another rule's sets. If a bucket's limit differs,
// that is an edit, which the program applies to each set as it next meets it.
func inheritEdits(c, old *abi.CRule) {
	c.Edit, c.EditedAt, c.Before = old.Edit, old.EditedAt, old.Before
	if c.Ban != 0 {
		// Bans that began under a longer time run their course.
		c.LongestRefill = max(c.LongestRefill, old.LongestRefill)
	}
	for i, limit := range c.Limit {
		// A window holds a plain count, which means the same under any limit.
		if limit.Num != 0 && limit != old.Limit[i] {
			c.Edit, c.EditedAt, c.Before = old.Edit+1, NotYetPublished, old.Limit
		}
	}
}

// features returns the parts of the program that a rule needs.
func features(c *abi.CRule) abi.CFeature {
	deeds := abi.CDeed(c.Action[0].Deeds|c.Action[1].Deeds) | when(!c.Has(abi.CRuleFlagRULE_DELAYS), abi.CDeed(c.Action[2].Deeds))
	return when(c.KeyWords > 0, abi.CFeatureUSES_KEYS) |
		when(abi.CField(c.FirstWord.Field) == abi.CFieldFIELD_TRANSPORT, abi.CFeatureUSES_TRANSPORT_KEYS) |
		when(c.Ban != 0, abi.CFeatureUSES_BANS) |
		when(c.Fair.State != 0, abi.CFeatureUSES_FAIR_SENDERS) |
		when(c.Fair.RegularSets != 0, abi.CFeatureUSES_REGULARS) |
		when(c.Leases != 0, abi.CFeatureUSES_LEASES) |
		when(c.Has(abi.CRuleFlagRULE_COUNTS_BYTES), abi.CFeatureUSES_BYTE_RATES) |
		when(c.Has(abi.CRuleFlagRULE_HAS_PARENT), abi.CFeatureUSES_GROUPS) |
		when(c.Has(abi.CRuleFlagRULE_HAS_GUARANTEE), abi.CFeatureUSES_GUARANTEES) |
		when(c.Has(abi.CRuleFlagRULE_COLOR_AWARE), abi.CFeatureUSES_COLOR_AWARENESS) |
		when(deeds&^abi.CDeedDEED_DROP != 0, abi.CFeatureUSES_MARKS)
}
