package model

import (
	"cmp"
	linked "container/list"
	"slices"
	"time"

	"github.com/xdp-policer/policer/policy"
)

const (
	// probation is how long after its first visit a source must come back.
	probation = uint64(time.Second)
	// mostVisitors bounds the memory that a trickle of forged sources can take.
	mostVisitors = 1 << 20
	// hopsAstray is how far a source's TTL may differ from the one that it is known by.
	hopsAstray = 2
	// fullPercent is where the program's table begins to turn sources away.
	fullPercent = 80
)

// regulars are the sources that came back while the bucket was nearly full, and the
// visitors that may yet. A nil one has none.
type regulars struct {
	key      policy.FlowKey
	remember uint64
	room     int
	known    map[Flow][]*source
	// These lists of *source have the longest silent in front.
	regulars, visitors *linked.List
	// shortAt is when the bucket last ran low.
	shortAt uint64
}

// source is an address at one distance.
type source struct {
	flow      Flow
	ttl       uint8
	isRegular bool
	// seen is the time of a regular's last packet, or of a visitor's first.
	seen  uint64
	usage usage
	place *linked.Element
}

func newRegulars(r *policy.Rule) *regulars {
	if r.Remember == 0 {
		return nil
	}
	return &regulars{
		key: policy.FlowKey{Src: r.Fair.Fields.Src}, remember: uint64(r.Remember), room: int(cmp.Or(r.MaxFlows, policy.DefaultMaxFlows)),
		known: map[Flow][]*source{}, regulars: linked.New(), visitors: linked.New(),
	}
}

func (rs *regulars) find(c *claim) *source {
	if rs == nil {
		return nil
	}
	rs.forget(c.now)
	ttl := c.packet.hopsLeft()
	for _, s := range rs.known[c.packet.flow(rs.key)] {
		if max(s.ttl, ttl)-min(s.ttl, ttl) <= hopsAstray {
			return s
		}
	}
	return nil
}

// meet notes a packet that passes, and returns its source if that was a regular.
func (rs *regulars) meet(c *claim) *source {
	if rs == nil {
		return nil
	}
	if c.drain > calm {
		rs.shortAt = c.now
	}
	switch s := rs.find(c); {
	case s != nil && s.isRegular:
		s.seen = c.now
		rs.regulars.MoveToBack(s.place)
		return s
	case c.drain > restful:
	case s == nil:
		s = &source{flow: c.packet.flow(rs.key), ttl: c.packet.hopsLeft(), seen: c.now}
		s.place, rs.known[s.flow] = rs.visitors.PushBack(s), append(rs.known[s.flow], s)
	// The first packets of a flood find the bucket full, so what came before a shortage proves nothing.
	case s.seen <= rs.shortAt && rs.shortAt != 0:
		s.seen = c.now
		rs.visitors.MoveToBack(s.place)
	case c.now-s.seen >= probation:
		rs.visitors.Remove(s.place)
		s.isRegular, s.seen, s.place = true, c.now, rs.regulars.PushBack(s)
	}
	return nil
}

func (rs *regulars) forget(now uint64) {
	rs.trim(rs.regulars, rs.room, rs.remember, now)
	rs.trim(rs.visitors, mostVisitors, rs.remember+2*probation, now)
}

func (rs *regulars) trim(sources *linked.List, room int, silence, now uint64) {
	for sources.Len() > room || sources.Len() > 0 && now-sources.Front().Value.(*source).seen > silence {
		s := sources.Remove(sources.Front()).(*source)
		if rs.known[s.flow] = slices.DeleteFunc(rs.known[s.flow], func(other *source) bool { return other == s }); len(rs.known[s.flow]) == 0 {
			delete(rs.known, s.flow)
		}
	}
}

func (rs *regulars) inherit(old *regulars) {
	rs.known, rs.regulars, rs.visitors, rs.shortAt = old.known, old.regulars, old.visitors, old.shortAt
}

// countRegulars is 0 for a level that remembers nobody.
func (l *level) countRegulars(now uint64) (count uint64, isFull bool) {
	s, isFair := l.sharer.(*senders)
	if !isFair || s.regulars == nil {
		return 0, false
	}
	s.regulars.forget(now)
	n := s.regulars.regulars.Len()
	return uint64(n), 100*n >= fullPercent*s.regulars.room
}
