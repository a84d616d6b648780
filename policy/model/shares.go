package model

import (
	"math/big"
	"math/bits"
	"time"
)

// Under fair: children, each child of a group pays for a delayed packet in time, at a
// share that halves with each step down in the group's bucket, and waits until it has paid.
const (
	// Steps that are shorter than senders take to react make the shares swing.
	shortestStep, longestStep = uint64(16 * time.Millisecond), uint64(64 * time.Millisecond)
	// spareSteps allow for guarantees, which may take most of the rate.
	spareSteps = 2
	mostSteps  = 20
	// leastAdvance is how far ahead of the clock a child may pay without waiting.
	leastAdvance = uint64(16 * time.Millisecond)
	// unit is 1 in the fixed point of steps and of slowdowns.
	unit = 256
	// longestShareTurn keeps products within 64 bits. It is about 8 s.
	longestShareTurn = 1 << 33
)

// shares is a level's part in that, as a parent and as a child.
type shares struct {
	lightest, weights uint64
	step, advance     uint64
	account
}

type account struct {
	// paidUntil is a time. slowdown is by how much the share was last below the child's own rate.
	paidUntil, slowdown uint64
}

func (m *Policer) prepareShares() {
	for _, levels := range [][]level{m.rules, m.groups} {
		for i := range levels {
			if l := &levels[i]; l.parent != nil && l.parent.Fair.Children {
				w := uint64(max(l.Weight, 1))
				if l.parent.weights += w; l.parent.lightest == 0 || w < l.parent.lightest {
					l.parent.lightest = w
				}
			}
		}
	}
	for i := range m.groups {
		if g := &m.groups[i]; g.weights > 0 {
			s := newSize(g.Rate, g.CommittedBurst())
			span := new(big.Int).Div(s.depth, s.partsPerNanosecond).Uint64()
			steps := uint64(bits.Len64(g.weights/g.lightest)) + spareSteps
			g.step = min(max(uint64(time.Duration(span/steps).Truncate(time.Millisecond)), shortestStep), longestStep)
			g.advance = g.step * steps
		}
	}
}

func (l *level) shareWait(now uint64) uint64 {
	if !l.parent.Fair.Children {
		return 0
	}
	return l.paidUntil - min(l.paidUntil, now+max(leastAdvance, l.advance))
}

// shareTurn is what the child pays. With the group's bucket full, the lightest child's
// share is twice the rate. A group that its own parent slows passes that on at once,
// and counts what it has paid ahead as steps.
func (l *level) shareTurn(now uint64, group stop) uint64 {
	if !group.Fair.Children {
		return 0
	}
	turn, lag := min(group.own.turn(), longestShareTurn), group.own.timeToHold(never)
	if group.paidUntil > now {
		turn = min(turn*max(group.slowdown, unit)/unit, longestShareTurn)
		lag = max(lag, group.paidUntil-now)
	}
	steps := min(lag, mostSteps*group.step) * unit / group.step
	turn = turn << (steps / unit) * (unit + steps%unit) / (2 * unit)
	return min(turn*group.lightest/uint64(max(l.Weight, 1)), longestShareTurn)
}

func (child stop) takeShare(now uint64, group stop) {
	if !group.Fair.Children {
		return
	}
	turn := child.shareTurn(now, group)
	child.paidUntil = max(child.paidUntil, now) + turn
	if child.Fair.Children {
		// Its children have its guarantee to share as well.
		if child.assured.bucket != nil {
			turn = min(turn, child.assured.turn())
		}
		child.slowdown = min(turn*unit/child.own.turn(), unit<<mostSteps)
	}
}
