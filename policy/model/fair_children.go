package model

import "math"

// spareHalvings let the shares fall further than the weights alone need, since
// guarantees may take most of the rate. A fair parent, which may too, adds as many again.
const spareHalvings = 5

// family shares a group's rate among its children. Each child pays for a packet
// in time, at a share that halves with each step down in the group's bucket.
type family struct {
	rate float64
	// credit is how far ahead of the clock a child may pay, in nanoseconds.
	credit                        float64
	lightest, totalWeights, spare float64
}

func newFamily(group *level) *family {
	rate := perNanosecond(group.Rate)
	f := &family{rate: rate, credit: calm * float64(group.CommittedBurst().At(group.Rate)) / rate, lightest: math.Inf(1), spare: spareHalvings}
	if group.hasFairParent() {
		f.spare *= 2
	}
	return f
}

func (l *level) hasFairParent() bool { return l.parent != nil && l.parent.Fair.Children }

func (l *level) weight() float64 { return float64(max(l.Weight, 1)) }

func (f *family) adopt(child *level) {
	f.lightest = min(f.lightest, child.weight())
	f.totalWeights += child.weight()
}

// pressure is the part of its credit with a fair parent that a level has used. It
// counts as a drain, so that a level which its parent holds back still shares fairly.
func (l *level) pressure(now uint64) float64 {
	if !l.hasFairParent() || l.due <= now {
		return 0
	}
	return float64(l.due-now) / l.parent.sharer.(*family).credit
}

// step is the nanoseconds that a child pays for some tokens. At depth 0 the
// lightest child's share is twice the rate, and at depth 1 it is least.
func (f *family) step(child *level, tokens, depth float64) uint64 {
	halvings := (math.Ceil(math.Log2(f.totalWeights/f.lightest)) + f.spare) * depth
	share := 2 * f.rate * child.weight() / f.lightest / math.Exp2(halvings)
	return uint64(math.Round(tokens / share))
}

func (f *family) admits(c *claim) bool { return c.child.pressure(c.now) <= 1 }

func (f *family) charge(c *claim) {
	if c.drain > calm {
		c.child.due = max(c.child.due, c.now) + f.step(c.child, c.tokens, along(c.drain, calm, 1))
	}
}
