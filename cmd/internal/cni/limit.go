package cni

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

// side is one direction of a container's traffic.
type side struct {
	// key is the container's word for it, and hook the opposite one of the host's end of the veth.
	key  string
	hook loader.Direction
	// farEnd is the match key for the address that is not the container's.
	farEnd string
}

var (
	download = side{"ingress", loader.Egress, "src"}
	upload   = side{"egress", loader.Ingress, "dst"}
)

// limit is all that holds one side back.
type limit struct {
	side
	// rate and burst are in bits, and zero where not given.
	rate, burst  uint64
	only, except []string
	own          *policy.Policy

	// policies are to be tried in order: one that shapes, if it can be done, and one that polices.
	policies []*policy.Policy
}

// The names of what the plugin adds to a policy.
const (
	bandwidthName = "bandwidth"
	restName      = "bandwidth:rest"
	unshapedName  = "bandwidth:unshaped"
	notIPName     = "bandwidth:not-ip"
	discoveryName = "bandwidth:discovery"
)

func (l *limit) build() error {
	if l.rate == 0 {
		l.policies = []*policy.Policy{l.own}
		return nil
	}
	policed, err := l.policy(false)
	if err != nil {
		return err
	}
	// Not every rule of the operator's can delay, and one that drops needs a deep bucket above it.
	if shaped, err := l.policy(true); err == nil && l.side == download && !slices.ContainsFunc(shaped.Rules, dropsUnderLimit) {
		l.policies = append(l.policies, shaped)
	}
	l.policies = append(l.policies, policed)
	return nil
}

// policed is the policy that delays nothing, unless the operator's rules say so.
func (l *limit) policed() *policy.Policy { return l.policies[len(l.policies)-1] }

func dropsUnderLimit(r policy.Rule) bool { return r.Parent != "" && r.Exceed.Do != policy.Delay }

func (l *limit) policy(shape bool) (*policy.Policy, error) {
	meter, err := l.meter(shape)
	if err != nil {
		return nil, err
	}
	var exceed policy.Action
	if shape {
		exceed.Do = policy.Delay
	}
	p, last := l.own.Clone(), meter
	// The first rule that matches decides, so the operator's rules can meet the limit only as their group.
	if len(l.own.Rules) > 0 {
		p.Groups = append(p.Groups, meter)
		for i := range l.own.Groups {
			p.Groups[i].Parent = cmp.Or(p.Groups[i].Parent, bandwidthName)
		}
		for i := range p.Rules {
			if r := &p.Rules[i]; r.Conform.Do != policy.Drop {
				r.Parent, r.Exceed = cmp.Or(r.Parent, bandwidthName), cmp.Or(r.Exceed, exceed)
			}
		}
		last = policy.Rule{Name: restName, Parent: bandwidthName}
	}
	last.Exceed = exceed
	if len(l.except) > 0 {
		unshaped := policy.Rule{Name: unshapedName}
		if err := unshaped.Set(l.farEnd, strings.Join(l.except, ",")); err != nil {
			return nil, fmt.Errorf("unshapedSubnets: %w", err)
		}
		p.Rules = append(p.Rules, unshaped)
	}
	if len(l.only) > 0 {
		if err := last.Set(l.farEnd, strings.Join(l.only, ",")); err != nil {
			return nil, fmt.Errorf("shapedSubnets: %w", err)
		}
	}
	p.Rules = append(p.Rules, last)
	if l.side == upload {
		p.Rules = append(p.Rules, l.exemptTraffic()...)
	}
	return p, p.Validate()
}

func bitRate(bits uint64) (policy.Rate, error) { return policy.ParseRate(fmt.Sprint(bits, "bit")) }

// meter takes a given burst only if it is above the default: the bandwidth plugin
// has a queue behind its bucket, so a burst that suits it may starve TCP here.
func (l *limit) meter(shape bool) (policy.Rule, error) {
	rate, err := bitRate(l.rate)
	if err != nil {
		return policy.Rule{}, fmt.Errorf("%sRate: %w", l.key, err)
	}
	r := policy.Rule{Name: bandwidthName, Rate: rate}
	withDefault := r
	if shape {
		withDefault.Exceed.Do = policy.Delay
	}
	least := withDefault.CommittedBurst().At(rate)
	// A group has no action, and so would not get a shaper's default.
	if l.burst/8 > least || shape && len(l.own.Rules) > 0 {
		r.Burst.Tokens = max(l.burst/8, least)
	}
	return r, nil
}

// exemptTraffic bounds what a rule without a match lets by, lest a container hide its data there.
// These buckets are apart so that a busy container can still find its neighbours.
func (l *limit) exemptTraffic() []policy.Rule {
	const share, leastBits, icmpv6, firstDiscovery, lastDiscovery = 50, 16_000, 58, 133, 137
	rate, _ := bitRate(max(l.rate/share, leastBits)) // less than a rate that was taken, or small
	return []policy.Rule{
		{Name: notIPName, Rate: rate, Match: policy.Match{Family: policy.Other}},
		{Name: discoveryName, Rate: rate, Match: policy.Match{
			Proto: []policy.Range{{First: icmpv6, Last: icmpv6}}, ICMPType: []policy.Range{{First: firstDiscovery, Last: lastDiscovery}},
		}},
	}
}

// loopholes names the operator's rules whose packets the rate does not hold back.
func (l *limit) loopholes() (names []string) {
	for _, r := range l.own.Rules {
		if worst := r.Action(r.Worst()).Do; l.rate > 0 && (r.Observe || worst&(policy.Drop|policy.Delay) == 0) {
			names = append(names, r.Name)
		}
	}
	return names
}
