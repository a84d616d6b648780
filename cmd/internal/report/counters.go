package report

import (
	"slices"

	"github.com/xdp-policer/policer/policy"
)

// Offered returns all that a rule or group has judged.
func Offered(c *policy.RuleCounters) policy.Counter {
	return policy.Counter{
		Packets: c.Conform.Packets + c.Exceed.Packets + c.Violate.Packets,
		Bytes:   c.Conform.Bytes + c.Exceed.Bytes + c.Violate.Bytes,
	}
}

// Passed returns what a rule or group has judged and not dropped, marked or not.
func Passed(c *policy.RuleCounters) policy.Counter { return Less(Offered(c), c.Dropped) }

// RefusedBySelf returns the packets to which a rule's or group's own meter gave the worst
// outcome. Where packets may wait, that is those that were dropped.
func RefusedBySelf(r *policy.Rule, c *policy.RuleCounters) policy.Counter {
	worst := c.Exceed
	switch {
	case r.Exceed.Do == policy.Delay || c.Delayed.Packets > 0:
		worst = c.Dropped
	case r.Worst() == policy.Violate:
		worst = c.Violate
	}
	return Less(worst, c.RefusedByGroup)
}

// Less returns a - b, or zero where b is greater: counters that are read under
// traffic are not all of one instant.
func Less(a, b policy.Counter) policy.Counter {
	return policy.Counter{Packets: a.Packets - min(a.Packets, b.Packets), Bytes: a.Bytes - min(a.Bytes, b.Bytes)}
}

// Ruleless returns the unmatched packets and any malformed ones as if they had
// rules, under names that no rule can have.
func Ruleless(p *policy.Policy, c policy.Counters) []policy.RuleCounters {
	unmatched := policy.RuleCounters{Name: "(no rule)", Conform: c.Unmatched}
	if c.Malformed.Packets == 0 {
		return []policy.RuleCounters{unmatched}
	}
	malformed := policy.RuleCounters{Name: "(malformed)", Conform: c.Malformed}
	if p.DropsMalformed() {
		malformed.Dropped = c.Malformed
	}
	return []policy.RuleCounters{unmatched, malformed}
}

// Counters is a table with a line for each of p's rules and groups, and for any
// packets that met no rule, as [Ruleless] gives them.
func Counters(p *policy.Policy, c policy.Counters, ruleless ...policy.RuleCounters) string {
	heading := func(first string) []string {
		return []string{first, "LIMIT", "PASSED", "BYTES", "MARKED", "DROPPED", "BYTES", "OVER LIMIT", "BY SELF", "BY GROUP", "DELAYED", "MEAN WAIT"}
	}
	rows := [][]string{heading("RULE")}
	for i := range c.Rules {
		rows = append(rows, countersRow(&p.Rules[i], &c.Rules[i]))
	}
	for _, other := range ruleless {
		rows = append(rows, countersRow(&policy.Rule{Name: other.Name}, &other))
	}
	if len(c.Groups) > 0 {
		rows = append(rows, nil, heading("GROUP"))
	}
	for i := range c.Groups {
		rows = append(rows, countersRow(&p.Groups[i], &c.Groups[i]))
	}
	shownIf := map[bool]string{true: "r", false: "-"}
	marks := shownIf[slices.ContainsFunc(c.Rules, func(r policy.RuleCounters) bool { return r.Marked.Packets > 0 })]
	levels, delays := shownIf[GroupsHaveRefused(c)], shownIf[Delays(p)]
	return Table("llrr"+marks+"rrr"+levels+levels+delays+delays, rows) + regulars(p, c)
}

// GroupsHaveRefused reports whether any rule has lost a packet to a group.
func GroupsHaveRefused(c policy.Counters) bool {
	return slices.ContainsFunc(c.Rules, func(r policy.RuleCounters) bool { return r.RefusedByGroup.Packets > 0 })
}

func countersRow(r *policy.Rule, c *policy.RuleCounters) []string {
	offered, passed := Offered(c), Passed(c)
	limit, over := Limit(r), "-"
	if r.Observe {
		limit += " (observe)"
	}
	if offered.Packets > 0 && (r.Meter() != policy.Unmetered || r.Parent != "") {
		over = Percent(c.Exceed.Packets+c.Violate.Packets, offered.Packets)
	}
	return []string{
		r.Name, limit, Count(passed.Packets), Size(passed.Bytes),
		Count(c.Marked.Packets), Count(c.Dropped.Packets), Size(c.Dropped.Bytes), over,
		Count(RefusedBySelf(r, c).Packets), Count(c.RefusedByGroup.Packets),
		Count(c.Delayed.Packets), Wait(MeanWait(c, &policy.RuleCounters{})),
	}
}
