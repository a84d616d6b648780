package metrics

import (
	"strings"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/cmd/internal/status"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

// hook is what a scrape found on one.
type hook struct {
	labels           []label
	rules            Rules
	attached, isRead bool

	loader.Device
	memory               uint64
	lists                []loader.ListSize
	unmatched, malformed policy.Counter
	levels               map[owner][]*level
	// plans are the levels' settings, by their text.
	plans map[string]*policy.Rule
}

// level is a rule or a group.
type level struct {
	// Rule is only the settings, which all that have the same share: a whole one
	// for each would be most of a large scrape's memory.
	*policy.Rule
	Parent   string
	label    label
	counters *policy.RuleCounters
	table    loader.Table
	hook     *hook
}

// add takes in a part of the policy.
func (h *hook) add(s *status.Status) {
	if h.levels == nil {
		h.Device, h.memory, h.unmatched, h.malformed = s.Device, s.Memory, s.Counters.Unmatched, s.Counters.Malformed
		h.lists = s.Lists
		h.levels, h.plans = map[owner][]*level{}, map[string]*policy.Rule{}
	}
	tables := make(map[string]loader.Table, len(s.Tables))
	for _, t := range s.Tables {
		tables[t.Name] = t
	}
	add := func(o owner, r *policy.Rule, c policy.RuleCounters) {
		h.levels[o] = append(h.levels[o], &level{h.planOf(*r), r.Parent, label{string(o), r.Name}, &c, tables[r.Name], h})
	}
	for i, c := range s.Counters.Rules {
		if h.rules != NoRules && (h.rules != ActiveRules || report.Offered(&c).Packets > 0) {
			add(rule, &s.Policy.Rules[i], c)
		}
	}
	for i, c := range s.Counters.Groups {
		add(group, &s.Policy.Groups[i], c)
	}
}

func (h *hook) planOf(r policy.Rule) *policy.Rule {
	r.Name, r.Description, r.Parent, r.Match = "", "", "", policy.Match{}
	var text strings.Builder
	for key, value := range r.Settings() {
		text.WriteString(key + "\t" + value + "\t")
	}
	if h.plans[text.String()] == nil {
		h.plans[text.String()] = &r
	}
	return h.plans[text.String()]
}
