package model

import (
	"math/big"

	"github.com/xdp-policer/policer/policy"
)

// A bucket's drain is the part of its burst that it lacks: 0 when full, 1 when empty.
const (
	// restful is the drain up to which a source's packets count towards being a regular.
	restful = 1.0 / 16
	// calm is the drain up to which a fair bucket refuses nobody.
	calm = 1.0 / 4
	// reserve is the drain at which a bucket that remembers has nothing for strangers, and
	// usualReserve the same for those that look more usual than the rest.
	reserve, usualReserve = 9.0 / 16, 11.0 / 16
	// lastReserve is the same for one that does not, which keeps the rest for sources that return.
	lastReserve = 7.0 / 8
	// crowded is the drain beyond which the regulars' own share falls.
	crowded = 3.0 / 4
)

// sharer decides whom a bucket that runs low refuses, among the packets that it could hold.
type sharer interface {
	admits(c *claim) bool
	charge(c *claim)
}

// claim is a packet's request for a share.
type claim struct {
	sharer sharer
	now    uint64
	packet *packet
	// child is the level that the packet has come through, if the bucket is a group's.
	child         *level
	tokens, drain float64
	// isBack tells that a stranger has sent before.
	isBack bool
}

// shareOut gives each fair level its sharer, once all levels know their parents.
func (m *Policer) shareOut() {
	for _, levels := range [][]level{m.groups, m.rules} {
		for i := range levels {
			switch l := &levels[i]; {
			case l.Fair.Children:
				l.sharer = newFamily(l)
			case l.Fair != policy.Fairness{} && !l.delays():
				l.sharer = newSenders(&l.Rule)
			}
		}
	}
	for _, levels := range [][]level{m.groups, m.rules} {
		for i := range levels {
			if l := &levels[i]; l.hasFairParent() {
				l.parent.sharer.(*family).adopt(l)
			}
		}
	}
}

// share turns a bill that the level's bucket could pay into a refusal, if the packet is over its share.
func (l *level) share(b *bill, now uint64, p *packet, child *level) {
	if l.sharer == nil || b.outcome != green {
		return
	}
	bucket := asBucket(b.meter)
	left, _ := new(big.Float).Quo(new(big.Float).SetInt(&bucket.level), new(big.Float).SetInt(bucket.depth)).Float64()
	b.claim = &claim{sharer: l.sharer, now: now, packet: p, child: child, tokens: float64(b.cost.tokens), drain: max(1-left, l.pressure(now))}
	b.outcome = conformIf(b.claim.drain <= calm || l.sharer.admits(b.claim))
}

// inheritShares keeps what a level knows of its senders, and what it owes a fair parent.
func (l *level) inheritShares(old *level) {
	l.due = old.due
	next, isFair := l.sharer.(*senders)
	before, wasFair := old.sharer.(*senders)
	if isFair && wasFair {
		next.inherit(before)
	}
}

// along is how far a drain lies between two others, from 0 to 1.
func along(drain, from, to float64) float64 { return min(max((drain-from)/(to-from), 0), 1) }

func perNanosecond(r policy.Rate) float64 { return float64(r.Num) / float64(r.Den) }
