package model

import (
	"math"
	"time"
)

// reaction is about how long senders take to slow down. Shares that halved faster would swing.
const reaction = float64(16 * time.Millisecond)

// family shares a group's rate among its children. Each child pays for a packet in time, at a
// share that halves as the group's bucket drains, and may pay a little ahead. Times are nanoseconds.
type family struct {
	group                  *level
	lightest, totalWeights float64
}

func newFamily(group *level) *family { return &family{group: group, lightest: math.Inf(1)} }

func (l *level) hasFairParent() bool { return l.parent != nil && l.parent.Fair.Children }

func (l *level) weight() float64 { return float64(max(l.Weight, 1)) }

func (l *level) refillTime() float64 {
	return float64(l.CommittedBurst().At(l.Rate)) / perNanosecond(l.Rate)
}

func (f *family) adopt(child *level) {
	f.lightest = min(f.lightest, child.weight())
	f.totalWeights += child.weight()
}

// needed is how often the shares have to halve to leave room for all children at once.
func (f *family) needed() float64 { return math.Log2(2 * f.totalWeights / f.lightest) }

// halvingTime is how much more the bucket of a shaper lacks with each halving.
func (f *family) halvingTime() float64 {
	return min(max(f.group.refillTime()/(f.needed()+2), reaction), 4*reaction)
}

// advance is how far ahead of the clock a child may pay.
func (l *level) advance() float64 {
	if l.longestWait == 0 {
		return calm * l.parent.refillTime()
	}
	if own, isHead := l.sharer.(*family); isHead {
		return (own.needed() + 2) * own.halvingTime()
	}
	return reaction
}

func (l *level) paidAhead(now uint64) float64 { return float64(max(l.due, now) - now) }

// pressure counts as a drain, so that a level which its parent holds back still shares fairly.
func (l *level) pressure(now uint64) float64 {
	switch {
	case !l.hasFairParent():
		return 0
	case l.longestWait > 0:
		return l.paidAhead(now) / l.refillTime()
	}
	return l.paidAhead(now) / l.advance()
}

// share is the child's tokens a nanosecond. A group that its own parent slows passes that on.
func (f *family) share(c *claim) float64 {
	halvings := (f.needed() + 5) * along(c.drain, calm, 1)
	if f.group.longestWait > 0 {
		halvings = min(c.drain*f.group.refillTime()/f.halvingTime(), 20)
	}
	rate := perNanosecond(f.group.Rate)
	if f.group.due > c.now {
		rate = min(rate, max(f.group.allotted, f.group.guaranteed()))
	}
	return 2 * rate * c.child.weight() / f.lightest / math.Exp2(halvings)
}

func (l *level) guaranteed() float64 {
	if l.guarantee == nil {
		return 0
	}
	return perNanosecond(l.Guarantee)
}

// wait is until the child has paid enough for another packet.
func (c *claim) wait() uint64 { return uint64(max(c.child.paidAhead(c.now)-c.child.advance(), 0)) }

func (f *family) admits(c *claim) bool { return c.wait() == 0 }

func (f *family) charge(c *claim) {
	if c.drain > calm || f.group.longestWait > 0 {
		c.child.allotted = f.share(c)
		c.child.due = max(c.child.due, c.now) + uint64(math.Round(c.tokens/c.child.allotted))
	}
}
