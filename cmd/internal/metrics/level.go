package metrics

import (
	"slices"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/policy"
)

// owner is "rule" or "group". A group sees its rules' packets again, so its
// metrics have names of their own and sums stay right.
type owner string

const (
	rule  owner = "rule"
	group owner = "group"
)

func (o owner) prefixed(name string) string {
	if o == group {
		return "group_" + name
	}
	return name
}

func (o owner) each(samples func(*sink, *level)) func(*sink, *hook) {
	return func(s *sink, h *hook) {
		for _, l := range h.levels[o] {
			samples(s, l)
		}
	}
}

func (o owner) gauge(name, help string, samples func(*sink, *level)) family {
	return gauge(o.prefixed(name), help, o.each(samples))
}

func (o owner) counter(name, help string, samples func(*sink, *level)) family {
	return counter(o.prefixed(name), help, o.each(samples))
}

// measure takes the packets or the bytes of a counter.
type measure struct {
	name, noun string
	unit       policy.Unit
	of         func(policy.Counter) float64
}

var measures = []measure{
	{"packets", "Packets", policy.Packets, func(c policy.Counter) float64 { return float64(c.Packets) }},
	{"bytes", "Bytes in frames", policy.Bytes, func(c policy.Counter) float64 { return float64(c.Bytes) }},
}

func ruleFamilies() []family {
	all := rule.families()
	for _, m := range measures {
		all = append(all, rule.counter("marked_"+m.name, m.noun+" that the rule marked and passed.", func(s *sink, l *level) {
			s.put(m.of(l.counters.Marked), l.label)
		}))
	}
	all = append(all, rule.gauge("banned_flows", "Flows that are banned now.", func(s *sink, l *level) {
		if l.Ban != 0 {
			s.put(float64(l.table.Banned), l.label)
		}
	}))
	all = append(all, rule.counter("refused_packets", "Packets given the worst outcome, by the rule's own meter or by a group.", func(s *sink, l *level) {
		s.put(float64(report.RefusedBySelf(l.Rule, l.counters).Packets), l.label, label{"by", "self"})
		if l.Parent != "" {
			s.put(float64(l.counters.RefusedByGroup.Packets), l.label, label{"by", "group"})
		}
	}))
	return append(all, rule.gauge("window_seconds", "Length of the fixed or sliding window.", func(s *sink, l *level) {
		if l.Window != 0 {
			s.put(l.Window.Seconds(), l.label)
		}
	}))
}

func groupFamilies() []family { return group.families() }

// families are those that rules and groups both have.
func (o owner) families() []family {
	all := []family{
		o.gauge("parent_info", "Always 1; the parent is the group directly above.", func(s *sink, l *level) {
			if l.Parent != "" {
				s.put(1, l.label, label{"parent", l.Parent})
			}
		}),
		o.counter("contended_packets", "Packets refused because other CPUs kept their bucket busy.", func(s *sink, l *level) {
			s.put(float64(l.counters.Contended.Packets), l.label)
		}),
	}
	for _, m := range measures {
		all = append(all, o.judged(m), o.counter("dropped_"+m.name, m.noun+" that the "+string(o)+" dropped.", func(s *sink, l *level) {
			s.put(m.of(l.counters.Dropped), l.label)
		}))
		all = append(all, o.settings(m)...)
	}
	return slices.Concat(all, o.table(), o.delays())
}

func (o owner) judged(m measure) family {
	byLevel := o.each(func(s *sink, l *level) {
		s.put(m.of(l.counters.Conform), l.label, label{"outcome", "conform"})
		s.put(m.of(l.counters.Exceed), l.label, label{"outcome", "exceed"})
		if o == rule {
			s.put(m.of(l.counters.Violate), l.label, label{"outcome", "violate"})
		}
	})
	return counter(o.prefixed(m.name), m.noun+" by "+string(o)+" and outcome.", func(s *sink, h *hook) {
		if o == rule {
			s.put(m.of(h.unmatched), label{"rule", ""}, label{"outcome", "unmatched"})
			s.put(m.of(h.malformed), label{"rule", ""}, label{"outcome", "malformed"})
		}
		byLevel(s, h)
	})
}

func (o owner) table() []family {
	perFlow := func(value func(*level) uint64) func(*sink, *level) {
		return func(s *sink, l *level) {
			if l.Per != (policy.FlowKey{}) {
				s.put(float64(value(l)), l.label)
			}
		}
	}
	return []family{
		o.counter("overflow_packets", "Packets whose flow found no room for a bucket.",
			perFlow(func(l *level) uint64 { return l.counters.Overflow.Packets })),
		o.gauge("flows", "Flows that hold a bucket that is not full.",
			perFlow(func(l *level) uint64 { return uint64(l.table.Flows) })),
		o.gauge("max_flows", "About how many flows the "+string(o)+" has room for.",
			perFlow(func(l *level) uint64 { return uint64(l.table.MaxFlows) })),
		o.gauge("regulars", "Sources that the "+string(o)+" remembers.", func(s *sink, l *level) {
			if l.Remember != 0 {
				s.put(float64(l.counters.Regulars), l.label)
			}
		}),
		o.gauge("regulars_full", "1 while the "+string(o)+"'s regulars fill their table.", func(s *sink, l *level) {
			if l.counters.RegularsFull {
				s.put(1, l.label)
			} else if l.Remember != 0 {
				s.put(0, l.label)
			}
		}),
	}
}

func (o owner) delays() []family {
	shaped := func(value func(*policy.RuleCounters) float64) func(*sink, *level) {
		return func(s *sink, l *level) {
			if l.Exceed.Do == policy.Delay || o == group && l.hook.Shaping.Wanted {
				s.put(value(l.counters), l.label)
			}
		}
	}
	all := []family{o.counter("waited_seconds", "The waits of the delayed packets, added up.",
		shaped(func(c *policy.RuleCounters) float64 { return float64(c.WaitedMicroseconds) / 1e6 }))}
	for _, m := range measures {
		all = append(all, o.counter("delayed_"+m.name, m.noun+" that the "+string(o)+" delayed.",
			shaped(func(c *policy.RuleCounters) float64 { return m.of(c.Delayed) })))
	}
	return all
}

func (o owner) settings(m measure) []family {
	rates := func(s *sink, l *level) {
		put := func(bucket string, rate policy.Rate) {
			if rate.Unit == m.unit {
				s.put(report.PerSecond(rate), l.label, label{"bucket", bucket})
			}
		}
		put("committed", l.Rate)
		put("excess", l.ExcessRate)
		put("peak", l.PeakRate)
		put("guarantee", l.Guarantee)
	}
	bursts := func(s *sink, l *level) {
		put := func(bucket string, rate policy.Rate, burst policy.Burst) {
			if rate.Unit == m.unit {
				s.put(float64(burst.At(rate)), l.label, label{"bucket", bucket})
			}
		}
		if l.Window == 0 {
			put("committed", l.Rate, l.CommittedBurst())
		}
		if l.Meter() == policy.RFC2697 {
			put("excess", l.Rate, l.ExcessBurst)
		}
		put("excess", l.ExcessRate, l.ExcessBurst)
		put("peak", l.PeakRate, l.PeakBurst)
		put("guarantee", l.Guarantee, l.GuaranteeBurst)
	}
	return []family{
		o.gauge("rate_"+m.name+"_per_second", "Configured rate of each bucket.", rates),
		o.gauge("burst_"+m.name, "Configured or default burst of each bucket.", bursts),
	}
}
