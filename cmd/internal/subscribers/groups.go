package subscribers

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/policy"
)

// makeGroupsFair leaves alone a group that its row gives another way to share.
func (d *draft) makeGroupsFair() {
	for i := d.firstGroup; i < len(d.Groups); i++ {
		if g := &d.Groups[i]; g.Rate != (policy.Rate{}) && g.Fair == (policy.Fairness{}) && g.Per == (policy.FlowKey{}) {
			g.Fair.Children = true
		}
	}
}

// above yields those of some valid groups that are above a rule or group, the nearest first.
func above(r *policy.Rule, groups map[string]*policy.Rule) iter.Seq[*policy.Rule] {
	return func(yield func(*policy.Rule) bool) {
		for g := groups[r.Parent]; g != nil && yield(g); {
			g = groups[g.Parent]
		}
	}
}

// weighGroups makes each of the table's groups weigh as much as the rules under it,
// so that a subscriber's share does not depend on how deep it lies.
func (d *draft) weighGroups(rules []policy.Rule) {
	const mostWeight = 1000
	groups, weights := byName(d.Groups[d.firstGroup:]), map[*policy.Rule]uint16{}
	for i := range rules {
		for g := range above(&rules[i], groups) {
			weights[g] = min(weights[g]+max(rules[i].Weight, 1), mostWeight)
		}
	}
	for g, weight := range weights {
		if parent := groups[g.Parent]; g.Weight == 0 && parent != nil && parent.Fair.Children {
			g.Weight = weight
		}
	}
}

// fitGuarantees scales down the guarantees that add up to more than a group above them,
// whose limit they would otherwise break. It returns a warning if there are any.
func (d *draft) fitGuarantees(rules []policy.Rule) []string {
	const roundingError = 1e-9
	groups := byName(d.Groups)
	// The groups are taken from the bottom up, so that a crowded sector leaves the rest to its neighbours.
	under, byDepth := map[*policy.Rule][]*policy.Rule{}, map[int][]*policy.Rule{}
	for i := range rules {
		r := &rules[i]
		for g := range above(r, groups) {
			if r.Guarantee.Unit != g.Rate.Unit || g.Rate.Unit == policy.LinkShare || g.Per != (policy.FlowKey{}) {
				continue
			}
			if under[g] = append(under[g], r); len(under[g]) == 1 {
				depth := len(slices.Collect(above(g, groups)))
				byDepth[depth] = append(byDepth[depth], g)
			}
		}
	}
	var first string
	crowded := 0
	for depth := mostLevels - 1; depth >= 0; depth-- {
		for _, g := range byDepth[depth] {
			sum := 0.0
			for _, r := range under[g] {
				sum += report.PerSecond(r.Guarantee)
			}
			share := report.PerSecond(g.Rate) / sum
			if share*(1+roundingError) >= 1 {
				continue
			}
			for _, r := range under[g] {
				scaleGuarantee(r, share)
			}
			if crowded++; crowded == 1 {
				first = fmt.Sprintf("the minimums under %.80q add up to more than its %s, so they are scaled down to %.3g%%", cmp.Or(g.Description, g.Name), g.Rate, 100*share)
			}
		}
	}
	switch crowded {
	case 0:
		return nil
	case 1:
		return []string{first}
	}
	return []string{fmt.Sprintf("%s (likewise under %d more)", first, crowded-1)}
}

// scaleGuarantee rounds down to three digits of bits or packets a second.
func scaleGuarantee(r *policy.Rule, share float64) {
	amount, unit := report.PerSecond(r.Guarantee)*share, "pps"
	if r.Guarantee.Unit == policy.Bytes {
		amount, unit = 8*amount, "bit"
	}
	// Without the nudge, a share that comes out even may round down a whole step.
	whole, step := uint64(amount*(1+1e-12)), uint64(1)
	for whole/step >= 1000 {
		step *= 10
	}
	var err error
	if r.Guarantee, err = policy.ParseRate(fmt.Sprint(whole-whole%step, unit)); err != nil {
		r.GuaranteeBurst = policy.Burst{} // nothing is left to guarantee
	}
}
