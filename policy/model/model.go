// Package model is the plainest exact policer: a loop over the rules, and each
// meter as its definition words it, in big integers. It needs no privileges, and
// shares no parser, classifier or arithmetic with the XDP program, so that each
// can be checked against the other.
//
// Unless told otherwise it has room for every flow, so nothing overflows; its memory grows with the
// flows whose buckets are not full.
package model

import (
	"fmt"
	"slices"

	"github.com/xdp-policer/policer/policy"
)

// Policer enforces one policy on a clock that the caller supplies. It is not
// safe for concurrent use.
type Policer struct {
	rules, groups            []level
	lists                    lists
	dropsMalformed, observes bool
	unmatched, malformed     policy.Counter
	now                      uint64
	// bills are those of the packet in hand, kept to save an allocation.
	bills []bill
	// mustDrop tells that it overflowed where the policy drops such packets.
	mustDrop bool
}

// level is a rule or a group.
type level struct {
	policy.Rule
	limit, guarantee *limit
	parent           *level
	counters         policy.RuleCounters
	// longestWait is 0 unless the level delays packets, or is above a rule that does.
	longestWait uint64
	queues      *queues
	bans        bans
	// sharer is nil unless the level is fair.
	sharer sharer
	// due is the time up to which the level has paid a parent that is fair to its children.
	due uint64
	// allotted is the share at which it last paid, in tokens a nanosecond.
	allotted float64
	// line is that of a group with fair: children, and leavesLineAt that of such a child's last packet.
	line         line
	leavesLineAt uint64
}

// New returns a policer with full buckets. The policy's lists of prefixes and
// ranges must not change while it is in use.
func New(p *policy.Policy) (*Policer, error) { return withLists(p, lists{}) }

func withLists(p *policy.Policy, before lists) (*Policer, error) {
	if err := p.Validate(); err != nil {
		return nil, err
	}
	known, err := newLists(p.Lists, before)
	if err != nil {
		return nil, err
	}
	m := &Policer{lists: known, rules: newLevels(p.Rules), groups: newLevels(p.Groups), dropsMalformed: p.DropsMalformed(), observes: p.Observe}
	groups := map[string]*level{}
	for i := range m.groups {
		groups[m.groups[i].Name] = &m.groups[i]
	}
	for _, levels := range [][]level{m.rules, m.groups} {
		for i := range levels {
			l := &levels[i]
			if slices.Contains([]policy.Unit{l.Rate.Unit, l.PeakRate.Unit, l.ExcessRate.Unit, l.Guarantee.Unit}, policy.LinkShare) {
				return nil, fmt.Errorf("%s has a rate that is a share of the link: call SetLinkSpeed first", l.Name)
			}
			l.parent = groups[l.Parent]
		}
	}
	m.prepareShapers()
	m.shareOut()
	return m, nil
}

func newLevels(rules []policy.Rule) []level {
	levels := make([]level, len(rules))
	for i, r := range rules {
		levels[i] = level{
			Rule:      r,
			limit:     newLimit(&r),
			guarantee: newLimit(&policy.Rule{Rate: r.Guarantee, Burst: r.GuaranteeBurst}),
			counters:  policy.RuleCounters{Name: r.Name},
		}
	}
	return levels
}

// Run polices an Ethernet frame that arrives at now, in nanoseconds, and marks
// it in place. Length is the frame's length on the wire, which is more than
// len(frame) if only its start was captured. A time that steps back counts as
// the one before it.
func (m *Policer) Run(now uint64, frame []byte, length int) policy.Verdict {
	return m.RunFrame(now, Frame{Data: frame, Length: length})
}

// RunFrame is [Policer.Run] for a frame as a tc hook sees it. A merged frame costs
// and counts what its segments would on the wire, and passes or is refused whole.
func (m *Policer) RunFrame(now uint64, f Frame) policy.Verdict {
	if !m.observes {
		return m.enforce(now, f)
	}
	f.Data = slices.Clone(f.Data)
	v := m.enforce(now, f)
	v.Dropped, v.Delay = false, 0
	return v
}

func (m *Policer) enforce(now uint64, f Frame) policy.Verdict {
	m.now = max(m.now, now)
	p, ok := parse(f)
	if !ok {
		p.countIn(&m.malformed)
		return policy.Verdict{Rule: -1, Malformed: true, Dropped: m.dropsMalformed}
	}
	for i := range m.rules {
		if rule := &m.rules[i]; p.meets(&rule.Match, m.lists.at(m.now)) {
			if rule.delays() {
				v := m.shape(rule, &p)
				v.Rule = i
				return v
			}
			outcome, dropped := m.police(rule, &p)
			return policy.Verdict{Rule: i, Outcome: outcome, Dropped: dropped}
		}
	}
	p.countIn(&m.unmatched)
	return policy.Verdict{Rule: -1}
}

func (m *Policer) police(rule *level, p *packet) (outcome policy.Outcome, dropped bool) {
	outcome, refuser := m.meter(rule, p)
	counters := &rule.counters
	p.countIn([...]*policy.Counter{green: &counters.Conform, yellow: &counters.Exceed, red: &counters.Violate}[outcome])
	if refuser != nil {
		p.countIn(&counters.RefusedByGroup)
	}
	if rule.Observe {
		return outcome, false
	}
	action := rule.Action(outcome)
	if m.mustDrop {
		action = policy.Action{Do: policy.Drop}
	}
	dropped, marked := p.act(action)
	if dropped {
		p.countIn(&counters.Dropped)
	}
	if marked {
		p.countIn(&counters.Marked)
	}
	if refuser != nil {
		p.countIn(&refuser.counters.Exceed)
		if dropped {
			p.countIn(&refuser.counters.Dropped)
		}
	}
	if outcome != rule.Worst() {
		for group := rule.parent; group != nil; group = group.parent {
			p.countIn(&group.counters.Conform)
		}
	}
	return outcome, dropped
}

// meter walks from a rule up through its groups, and charges them only if none
// refuses the packet. It returns the group that did, if any.
func (m *Policer) meter(rule *level, p *packet) (outcome policy.Outcome, refuser *level) {
	outcome, m.bills, m.mustDrop = green, m.bills[:0], false
	if rule.limit != nil {
		arrives := green
		if rule.ColorAware {
			arrives = arrivalColor(p.dscp())
		}
		b := rule.limit.bill(m.now, p, rule.Overhead, arrives)
		rule.share(&b, m.now, p, nil)
		rule.enforceBan(&b, m.now, p, m.lists)
		m.noteOverflow(rule, p, &b)
		if outcome = b.outcome; outcome == rule.Worst() {
			return outcome, nil
		}
		m.bills = append(m.bills, b)
	}
	assured := m.claimGuarantee(rule, p, rule.Overhead)
	own := len(m.bills)
	for child, group := rule, rule.parent; group != nil; child, group = group, group.parent {
		b := group.limit.bill(m.now, p, rule.Overhead, green)
		if !assured {
			group.share(&b, m.now, p, child)
		}
		if b.outcome != green && !assured {
			if !rule.Observe {
				m.noteOverflow(group, p, &b)
			}
			return rule.Worst(), group
		}
		m.bills = append(m.bills, b)
		assured = m.claimGuarantee(group, p, rule.Overhead) || assured
	}
	if rule.Observe {
		m.bills = m.bills[:own]
	}
	for _, b := range m.bills {
		b.pay()
		if b.overflow != nil && b.overflow.level != rule {
			p.countIn(&b.overflow.level.counters.Overflow)
		}
	}
	return outcome, nil
}

// claimGuarantee bills the level's guarantee, if it has one that the packet fits.
func (m *Policer) claimGuarantee(l *level, p *packet, overhead int16) bool {
	if l.guarantee == nil {
		return false
	}
	b := l.guarantee.bill(m.now, p, overhead, green)
	if b.outcome == green {
		m.bills = append(m.bills, b)
	}
	return b.outcome == green
}

func (p *packet) countIn(c *policy.Counter) {
	c.Packets += uint64(p.wire.segments)
	c.Bytes += uint64(p.wire.bytes)
}

// Counters returns the totals so far.
func (m *Policer) Counters() policy.Counters {
	return policy.Counters{Unmatched: m.unmatched, Malformed: m.malformed, Rules: m.countersOf(m.rules), Groups: m.countersOf(m.groups)}
}

func (m *Policer) countersOf(levels []level) []policy.RuleCounters {
	counters := make([]policy.RuleCounters, len(levels))
	for i := range levels {
		counters[i] = levels[i].counters
		counters[i].Regulars, counters[i].RegularsFull = levels[i].countRegulars(m.now)
	}
	return counters
}
