package report

import "github.com/xdp-policer/policer/policy"

// CountersJSON is a policy's counters as status and replay print them.
type CountersJSON struct {
	Unmatched policy.Counter `json:"unmatched"`
	Malformed policy.Counter `json:"malformed"`
	Rules     []levelJSON    `json:"rules"`
	Groups    []levelJSON    `json:"groups"`
}

type levelJSON struct {
	*policy.RuleCounters
	RefusedBySelf policy.Counter `json:"refused_by_self"`
	Parent        string         `json:"parent,omitempty"`
	Description   string         `json:"description,omitempty"`
}

// NewCountersJSON adds to the counters what the policy says of each rule and group.
func NewCountersJSON(p *policy.Policy, c policy.Counters) CountersJSON {
	list := func(rules []policy.Rule, counters []policy.RuleCounters) []levelJSON {
		all := make([]levelJSON, len(counters))
		for i := range all {
			all[i] = levelJSON{&counters[i], RefusedBySelf(&rules[i], &counters[i]), rules[i].Parent, rules[i].Description}
		}
		return all
	}
	return CountersJSON{c.Unmatched, c.Malformed, list(p.Rules, c.Rules), list(p.Groups, c.Groups)}
}
