package model

import (
	"cmp"
	"maps"
	"time"

	"github.com/xdp-policer/policer/policy"
)

const (
	// probation is how long after its first visit a source must come back.
	probation = uint64(time.Second)
	// mostVisitors bounds the memory that a trickle of forged sources can take.
	mostVisitors = 1 << 20
)

// regulars are the sources that came back while the bucket was nearly full. A nil one has none.
type regulars struct {
	key      policy.FlowKey
	remember uint64
	room     int
	known    map[Flow]*regular
	// visitors are the times of first visits, since the bucket last ran low.
	visitors map[Flow]uint64
	sweptAt  uint64
}

type regular struct {
	seen  uint64
	usage usage
}

func newRegulars(r *policy.Rule) *regulars {
	if r.Remember == 0 {
		return nil
	}
	return &regulars{
		key: policy.FlowKey{Src: r.Fair.Fields.Src}, remember: uint64(r.Remember), room: int(cmp.Or(r.MaxFlows, policy.DefaultMaxFlows)),
		known: map[Flow]*regular{}, visitors: map[Flow]uint64{},
	}
}

func (rs *regulars) find(c *claim) *regular {
	if rs == nil {
		return nil
	}
	if r := rs.known[c.packet.flow(rs.key)]; r != nil && c.now-r.seen <= rs.remember {
		return r
	}
	return nil
}

// meet notes a packet that passes, and returns its source if that was a regular.
func (rs *regulars) meet(c *claim) *regular {
	if rs == nil {
		return nil
	}
	// The first packets of a flood find the bucket full, so what came before a shortage proves nothing.
	if c.drain > calm && len(rs.visitors) > 0 || len(rs.visitors) >= mostVisitors {
		rs.visitors = map[Flow]uint64{}
	}
	r := rs.find(c)
	if r != nil {
		r.seen = c.now
	} else if c.drain <= restful {
		rs.visit(c.packet.flow(rs.key), c.now)
	}
	return r
}

func (rs *regulars) visit(source Flow, now uint64) {
	first, isBack := rs.visitors[source]
	switch {
	case !isBack || now-first > rs.remember+2*probation:
		rs.visitors[source] = now
	case now-first >= probation && rs.hasRoom(now):
		rs.known[source] = &regular{seen: now}
		delete(rs.visitors, source)
	}
}

func (rs *regulars) hasRoom(now uint64) bool {
	if len(rs.known) >= rs.room && now-rs.sweptAt >= probation {
		rs.forget(now)
	}
	return len(rs.known) < rs.room
}

func (rs *regulars) forget(now uint64) {
	maps.DeleteFunc(rs.known, func(_ Flow, r *regular) bool { return now-r.seen > rs.remember })
	rs.sweptAt = now
}

func (rs *regulars) inherit(old *regulars) {
	if rs.key != old.key {
		return
	}
	rs.visitors = old.visitors
	for source, r := range old.known {
		if len(rs.known) < rs.room {
			rs.known[source] = r
		}
	}
}

// countRegulars is 0 for a level that remembers nobody.
func (l *level) countRegulars(now uint64) uint64 {
	s, isFair := l.sharer.(*senders)
	if !isFair || s.regulars == nil {
		return 0
	}
	s.regulars.forget(now)
	return uint64(len(s.regulars.known))
}
