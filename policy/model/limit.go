package model

import (
	"maps"

	"github.com/xdp-policer/policer/policy"
)

// leastSweep keeps small tables from being swept again and again.
const leastSweep = 1024

// limit is a rate, with a meter for each flow that has used some of it.
type limit struct {
	unit     policy.Unit
	per      policy.FlowKey
	newMeter func() meter
	flows    map[Flow]*timedMeter
	sweepAt  int
	// room is nil if every flow finds a place.
	room *room
}

type timedMeter struct {
	meter
	seen uint64
}

// newLimit returns nil for a rule without a rate.
func newLimit(r *policy.Rule) *limit {
	if r.Meter() == policy.Unmetered {
		return nil
	}
	return &limit{unit: r.Rate.Unit, per: r.Per, newMeter: meterMaker(r), flows: map[Flow]*timedMeter{}, sweepAt: leastSweep}
}

func (m *timedMeter) waitUntil(now uint64) {
	m.wait(m.seen, now)
	m.seen = now
}

func (l *limit) meter(flow Flow, now uint64) meter {
	m := l.flows[flow]
	if m == nil {
		if len(l.flows) >= l.sweepAt {
			l.sweep(now)
		}
		m = &timedMeter{meter: l.newMeter(), seen: now}
		l.flows[flow] = m
	}
	m.waitUntil(now)
	return m.meter
}

// sweep forgets the flows whose meters have recovered. Doing so each time the
// table has doubled keeps memory, and the cost of sweeping, in proportion.
func (l *limit) sweep(now uint64) {
	maps.DeleteFunc(l.flows, func(_ Flow, m *timedMeter) bool {
		m.waitUntil(now)
		return m.isFresh()
	})
	l.sweepAt = max(leastSweep, 2*len(l.flows))
}

// bill is what a meter made of a packet, before anything is taken from it.
type bill struct {
	meter   meter
	cost    cost
	outcome policy.Outcome
	// claim is nil unless the meter is a fair bucket.
	claim *claim
	// overflow is nil unless the flow found no room.
	overflow *room
}

func (l *limit) bill(now uint64, p *packet, overhead int16, arrives policy.Outcome) bill {
	b := bill{cost: cost{tokens: uint64(p.wire.segments), merged: p.wire.segments > 1}}
	if l.unit == policy.Bytes {
		b.cost.tokens = uint64(max(1, p.wire.bytes+p.wire.segments*int(overhead)))
	}
	if flow := p.flow(l.per); l.isFullFor(flow, now) {
		b.meter, b.overflow = l.room.meterAt(now), l.room
	} else {
		b.meter = l.meter(flow, now)
	}
	b.outcome = b.meter.judge(b.cost, arrives)
	return b
}

func (b bill) pay() {
	b.meter.charge(b.cost, b.outcome)
	if b.claim != nil {
		b.claim.sharer.charge(b.claim)
	}
}
