package report

import (
	"io"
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

// WriteCounters writes a table with a line for each of p's rules and groups,
// and for the packets that met no rule.
func WriteCounters(w io.Writer, p *policy.Policy, c policy.Counters) error {
	heading := func(first string) []string {
		return []string{first, "LIMIT", "PASSED", "BYTES", "MARKED", "DROPPED", "BYTES", "OVER LIMIT", "DELAYED", "MEAN WAIT"}
	}
	rows := [][]string{heading("RULE")}
	for i := range c.Rules {
		rows = append(rows, countersRow(&p.Rules[i], &c.Rules[i]))
	}
	for _, other := range Ruleless(p, c) {
		rows = append(rows, countersRow(&policy.Rule{Name: other.Name}, &other))
	}
	if len(c.Groups) > 0 {
		rows = append(rows, nil, heading("GROUP"))
	}
	for i := range c.Groups {
		rows = append(rows, countersRow(&p.Groups[i], &c.Groups[i]))
	}
	align := "llrr-rrr"
	if slices.ContainsFunc(c.Rules, func(r policy.RuleCounters) bool { return r.Marked.Packets > 0 }) {
		align = "llrrrrrr"
	}
	if Delays(p) {
		align += "rr"
	} else {
		align += "--"
	}
	return WriteTable(w, align, slices.Values(rows))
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
		Count(c.Delayed.Packets), Wait(MeanWait(c, &policy.RuleCounters{})),
	}
}
