package review

import (
	"slices"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/policy"
)

const (
	roundingError = 1e-9
	// smallestPacket is an IPv4 header and a UDP header, on a link without one of its own.
	smallestPacket = 28
)

// atLeast returns the least that traffic at a rule's rate takes from a bucket of some unit, each second.
func (v *reviewer) atLeast(r *policy.Rule, rate policy.Rate, unit policy.Unit) float64 {
	switch {
	case rate.Unit == unit:
		return report.PerSecond(rate)
	case rate.Unit == policy.Packets && unit == policy.Bytes:
		return report.PerSecond(rate) * float64(max(smallestPacket+int(r.Overhead), 1))
	case rate.Unit == policy.Bytes && unit == policy.Packets:
		return report.PerSecond(rate) / float64(v.largestCost(r))
	}
	return 0
}

// checkReach warns of a rate that a group above holds the traffic below.
func (v *reviewer) checkReach(r *policy.Rule) {
	if r.Parent == "" {
		return
	}
	// A guarantee lifts traffic past every group above the level that has it.
	guarantees := append(make([]policy.Rate, 0, 9), r.Guarantee)
	for g := range v.above(r) {
		for _, d := range [...]depth{{key: "rate", rate: r.Rate}, {key: "peak-rate", rate: r.PeakRate}, {key: "excess-rate", rate: r.ExcessRate}} {
			exceeds := func(limit policy.Rate) bool {
				return limit == policy.Rate{} || v.atLeast(r, d.rate, limit.Unit) > report.PerSecond(limit)*(1+roundingError)
			}
			if d.rate.Den != 0 && exceeds(g.Rate) && !v.burstCarries(g, r, d.rate) &&
				splitsFiner(r.Per, g.Per) && !slices.ContainsFunc(guarantees, func(assured policy.Rate) bool { return !exceeds(assured) }) {
				v.add(r, g.Rule, "%s can never reach its %s of %s, because group %s above it allows only %s: lower the one, or raise the other",
					r.Name, d.key, d.rate, g.Name, g.Rate)
				return
			}
		}
		guarantees = append(guarantees, g.Guarantee)
	}
}

// burstCarries reports whether a group was given a burst that holds a second or more of a rule's
// rate. That is a burst plan or a quota, in which the rule's rate is the speed while the burst lasts.
func (v *reviewer) burstCarries(g *group, r *policy.Rule, rate policy.Rate) bool {
	tokens := depths(g.Rule)[committed].seconds() * report.PerSecond(g.Rate)
	return g.Burst != policy.Burst{} && tokens*(1+roundingError) >= v.atLeast(r, rate, g.Rate.Unit)
}

// splitsFiner reports whether each flow under one key lies within a single flow under the other.
func splitsFiner(fine, coarse policy.FlowKey) bool {
	within := func(a, b policy.AddressKey) bool {
		return !b.Used || a.Used && a.Bits4 >= b.Bits4 && a.Bits6 >= b.Bits6
	}
	if !within(fine.Src, coarse.Src) || !within(fine.Dst, coarse.Dst) {
		return false
	}
	others := func(k policy.FlowKey) []bool {
		return []bool{k.SrcPort, k.DstPort, k.Proto, k.VLAN, k.SrcMAC, k.DstMAC, k.TTL, k.IPLength, k.Mark}
	}
	return slices.EqualFunc(others(fine), others(coarse), func(inFine, inCoarse bool) bool { return inFine || !inCoarse })
}

// checkGuarantees warns of each group that the guarantees below it, at any depth, can overrun.
func (v *reviewer) checkGuarantees() {
	for _, list := range [][]policy.Rule{v.Groups, v.Rules} {
		for i := range list {
			if r := &list[i]; r.Guarantee != (policy.Rate{}) && !r.Observe {
				v.enterGuarantee(r)
			}
		}
	}
	for i := range v.Groups {
		g := v.groups[v.Groups[i].Name]
		var holders []string
		share := v.promised(g, g.Rate.Unit, &holders) / report.PerSecond(g.Rate)
		if holders == nil || share <= 1+roundingError {
			continue
		}
		cause := g.Rule
		if slices.Contains(holders, v.focus) {
			cause = &policy.Rule{Name: v.focus}
		}
		v.add(g.Rule, cause, "the guarantees under group %s, of %s, add up to %.6g%% of its rate of %s, so together they can exceed it: lower them, or raise the rate",
			g.Name, report.SomeOf(holders, len(holders)), 100*share, g.Rate)
	}
}

// enterGuarantee lists a level with its parent, and so on upwards. A group with a
// guarantee of its own is entered in its turn.
func (v *reviewer) enterGuarantee(r *policy.Rule) {
	for g := range v.above(r) {
		listed := len(g.guaranteed) > 0 || g.Guarantee != policy.Rate{}
		if g.guaranteed = append(g.guaranteed, r); listed {
			return
		}
		r = g.Rule
	}
}

// promised adds up the guarantees below a group, and appends their holders. The
// guarantee of a group stands for those below it, unless they are more.
func (v *reviewer) promised(g *group, unit policy.Unit, holders *[]string) (sum float64) {
	for _, r := range g.guaranteed {
		own, below, before := v.atLeast(r, r.Guarantee, unit), 0.0, len(*holders)
		if child := v.groups[r.Name]; child != nil {
			below = v.promised(child, unit, holders)
		}
		if own > 0 && own >= below {
			*holders = append((*holders)[:before], r.Name)
		}
		sum += max(own, below)
	}
	return sum
}
