package model

import (
	"cmp"
	"maps"
	"math/big"
	"slices"

	"github.com/xdp-policer/policer/policy"
)

// Apply changes the policy at now. A rule or group that keeps its name keeps its
// counters. If it measures the same thing as before, its buckets keep their
// tokens too, up to the new burst; a flow that had recovered stays full.
func (m *Policer) Apply(now uint64, p *policy.Policy) error {
	next, err := withLists(p, m.lists.at(max(m.now, now)))
	if err != nil {
		return err
	}
	next.now, next.unmatched, next.malformed = max(m.now, now), m.unmatched, m.malformed
	inheritByName(next.rules, m.rules, next.now)
	inheritByName(next.groups, m.groups, next.now)
	*m = *next
	return nil
}

func inheritByName(levels, before []level, now uint64) {
	named := map[string]*level{}
	for i := range before {
		named[before[i].Name] = &before[i]
	}
	for i := range levels {
		if l, old := &levels[i], named[levels[i].Name]; old != nil {
			l.inherit(old, now)
		}
	}
}

func (l *level) inherit(old *level, now uint64) {
	l.counters, l.leavesLineAt = old.counters, old.leavesLineAt
	l.inheritShares(old)
	if l.Meter() != old.Meter() || l.Window != old.Window || l.Per != old.Per || l.MaxFlows != old.MaxFlows || (l.Ban == 0) != (old.Ban == 0) ||
		l.Per != (policy.FlowKey{}) && l.delays() != old.delays() ||
		cmp.Or(l.Rate.Unit, l.Guarantee.Unit) != cmp.Or(old.Rate.Unit, old.Guarantee.Unit) {
		return
	}
	l.allotted, l.line, l.bans = old.allotted, old.line, old.bans
	if l.queues != nil && old.queues != nil {
		l.queues = old.queues
	}
	for _, flow := range slices.Concat(old.limit.liveFlows(now), old.guarantee.liveFlows(now), old.bans.liveFlows(now)) {
		l.limit.inherit(old.limit, flow, now)
		l.guarantee.inherit(old.guarantee, flow, now)
	}
}

func (l *limit) liveFlows(now uint64) []Flow {
	if l == nil {
		return nil
	}
	l.sweep(now)
	return slices.Collect(maps.Keys(l.flows))
}

func (l *limit) inherit(old *limit, flow Flow, now uint64) {
	if l != nil && old != nil {
		l.meter(flow, now).inherit(old.meter(flow, now))
	}
}

// converted counts another size's parts in this one's, rounding down.
func (s *size) converted(parts *big.Int, from *size) *big.Int {
	scaled := new(big.Int).Mul(parts, s.partsPerToken)
	return scaled.Div(scaled, from.partsPerToken)
}

// keep takes over the tokens, or the debt, of another bucket, within one depth.
func (b *bucket) keep(old *bucket) {
	if b.partsPerToken.Cmp(old.partsPerToken) == 0 && b.partsPerNanosecond.Cmp(old.partsPerNanosecond) == 0 && b.depth.Cmp(old.depth) == 0 {
		b.level.Set(&old.level)
		return
	}
	if b.holdsPackets && old.level.Sign() < 0 {
		b.keepSchedule(old)
		return
	}
	b.level.SetUint64(0)
	b.pour(b.converted(&old.level, old.size))
	b.limitDebt()
}

// asBucket gives the tokens of a token bucket, or the room left in a leaky one.
func asBucket(m meter) *bucket {
	leaky, ok := m.(*leakyBucket)
	if !ok {
		return m.(tokenBucket).bucket
	}
	b := &bucket{size: leaky.size}
	b.level.Sub(leaky.depth, &leaky.level)
	return b
}

func (m tokenBucket) inherit(old meter) { m.keep(asBucket(old)) }

func (m *leakyBucket) inherit(old meter) {
	room := bucket{size: m.size}
	room.keep(asBucket(old))
	m.level.Sub(m.depth, &room.level)
}

// As ever in this meter, what Tc has no room for goes to Te.
func (m rfc2697) inherit(old meter) {
	was := old.(rfc2697)
	m.tc.keep(was.tc)
	total := m.te.converted(new(big.Int).Add(&was.tc.level, &was.te.level), was.te.size)
	m.te.level.SetUint64(0)
	m.te.pour(total.Sub(total, &m.tc.level))
}

func (m rfc4115) inherit(old meter) {
	m.tc.keep(old.(rfc4115).tc)
	m.te.keep(old.(rfc4115).te)
}

func (m rfc2698) inherit(old meter) {
	m.tc.keep(old.(rfc2698).tc)
	m.tp.keep(old.(rfc2698).tp)
}

func (w *window) inherit(old meter) {
	was := old.(*window)
	w.current, w.previous, w.owed = was.current, was.previous, was.owed
}
