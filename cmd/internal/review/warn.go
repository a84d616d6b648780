// Package review tells an operator what is probably a mistake in a valid policy.
package review

import (
	"iter"
	"slices"
	"sync"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

// Warnings lists the likely mistakes in a whole policy.
func Warnings(p *policy.Policy, link loader.Device) []string {
	order, rest := newReviewer(p, link, ""), newReviewer(p, link, "")
	var ordering sync.WaitGroup
	ordering.Go(order.checkOrder)
	rest.checkTangle()
	rest.checkLists()
	rest.checkEachRule()
	ordering.Wait()
	return slices.Concat(order.lines(), rest.lines(), OverwideWarnings(p.Lists...))
}

// OrderWarnings lists only the rules and addresses that earlier rules take packets from by mistake.
func OrderWarnings(p *policy.Policy) []string {
	v := &reviewer{Policy: p}
	v.checkOrder()
	return v.lines()
}

// RuleWarnings lists the likely mistakes that involve the rule or group that was
// just set, apart from those of order.
func RuleWarnings(p *policy.Policy, name string, link loader.Device) []string {
	v := newReviewer(p, link, name)
	v.checkEachRule()
	return v.lines()
}

// reviewer goes through one policy.
type reviewer struct {
	*policy.Policy
	findings
	link   loader.Device
	groups map[string]*group
}

// group is a group of the policy, with what the rules below it send its way.
type group struct {
	*policy.Rule
	parent *group
	// hasRules records that some rule lies below it, and has what packets those rules select.
	hasRules bool
	has      contents
	// dropsTCP is a rule below it whose TCP it would drop.
	dropsTCP *policy.Rule
	// shaper is a rule below it that delays, and polices records that some other does not.
	shaper  *policy.Rule
	polices bool
	// guaranteed are the rules and groups directly below it that have or hold a guarantee.
	guaranteed []*policy.Rule
}

func newReviewer(p *policy.Policy, link loader.Device, focus string) *reviewer {
	v := &reviewer{Policy: p, link: link, findings: findings{focus: focus}, groups: make(map[string]*group, len(p.Groups))}
	for i := range p.Groups {
		v.groups[p.Groups[i].Name] = &group{Rule: &p.Groups[i]}
	}
	for _, g := range v.groups {
		g.parent = v.groups[g.Parent]
	}
	return v
}

// above yields the groups above a rule or group, the nearest first.
func (v *reviewer) above(r *policy.Rule) iter.Seq[*group] {
	return func(yield func(*group) bool) {
		for g := v.groups[r.Parent]; g != nil && yield(g); {
			g = g.parent
		}
	}
}

func (v *reviewer) checkEachRule() {
	for i := range v.Rules {
		r := &v.Rules[i]
		has := contentsOf(&r.Match)
		for g := range v.above(r) {
			g.hasRules, g.has = true, g.has|has
			if r.Exceed.Do != policy.Delay {
				g.polices = true
			} else if !r.Observe {
				g.shaper = r
			}
			if g.dropsTCP == nil && dropsTCP(r, has, g.Rate.Unit) {
				g.dropsTCP = r
			}
		}
		v.checkLevel(r, has)
		v.checkUnmatchable(r)
		v.checkLengths(r)
		v.checkIPLengths(r)
		v.checkDevices(r)
		v.checkActions(r, has)
		if dropsTCP(r, has, r.Rate.Unit) {
			v.checkDepthForTCP(r, r)
		}
	}
	for i := range v.Groups {
		switch g := v.groups[v.Groups[i].Name]; {
		case g.hasRules:
			v.checkLevel(g.Rule, g.has)
			if g.dropsTCP != nil {
				v.checkDepthForTCP(g.Rule, g.dropsTCP)
			}
		case v.focus == "":
			v.add(g.Rule, nil, "group %s limits nothing, because no rule lies below it: name it as a rule's parent, or remove it", g.Name)
		default:
			// A group is set before the rules that are to name it.
			v.checkLevel(g.Rule, anything)
		}
	}
	v.checkGuarantees()
	v.checkShaping()
}

// checkLevel has the checks that suit rules and groups alike.
func (v *reviewer) checkLevel(r *policy.Rule, has contents) {
	v.checkDepthForFrames(r)
	v.checkDepthForShares(r)
	v.checkReach(r)
	v.checkKeys(r, has)
	v.checkLinkHeader(r)
	v.checkMark(r)
}
