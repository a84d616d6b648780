package model

import "github.com/xdp-policer/policer/policy"

// room is the size of a flow table, with what the flows meet that do not fit it.
type room struct {
	flows  int
	level  *level
	shared timedMeter
}

// SetRoom gives every flow table room for exactly so many flows, until the next
// [Policer.Apply]. In the kernel, which flows find no room depends on a hash.
func (m *Policer) SetRoom(flows int) {
	for _, levels := range [][]level{m.rules, m.groups} {
		for i := range levels {
			if l := &levels[i]; l.Per != (policy.FlowKey{}) {
				l.limit.room = &room{flows: flows, level: l, shared: timedMeter{meter: l.limit.newMeter()}}
			}
		}
	}
}

func (l *limit) isFullFor(flow Flow, now uint64) bool {
	if l.room == nil {
		return false
	}
	l.sweep(now)
	return l.flows[flow] == nil && len(l.flows) >= l.room.flows
}

func (r *room) meterAt(now uint64) meter {
	switch r.level.Overflow {
	case policy.OverflowPass:
		return verdictMeter{outcome: green}
	case policy.OverflowDrop:
		return verdictMeter{outcome: r.level.Worst()}
	}
	r.shared.waitUntil(now)
	return r.shared.meter
}

// verdictMeter gives every packet one outcome. It is only ever asked to judge and to charge.
type verdictMeter struct {
	meter
	outcome policy.Outcome
}

func (m verdictMeter) judge(cost, policy.Outcome) policy.Outcome { return m.outcome }

func (verdictMeter) charge(cost, policy.Outcome) {}

// noteOverflow is for the rule, and for a group that refuses the packet.
func (m *Policer) noteOverflow(l *level, p *packet, b *bill) {
	if b.overflow != nil {
		p.countIn(&l.counters.Overflow)
		m.mustDrop = l.Overflow == policy.OverflowDrop
	}
}
