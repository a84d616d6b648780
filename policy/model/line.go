package model

import "time"

const (
	lineBurst = uint64(2 * time.Millisecond)
	// A packet that skips the line pays so many turns, out of the allowance.
	skipPrice, skipAllowance = 3, 50 * time.Millisecond
	// For each idleStep of the allowance that is used, a child has to be idle for a turn.
	idleStep = 1 << 21
)

// line holds a fair group's packets to about its rate, while the shares still add up to more.
type line struct {
	freeAt    uint64
	allowance allowance
}

func (l *line) wait(now uint64) uint64 { return max(l.freeAt, now+lineBurst) - now - lineBurst }

// waitFor is until the line's end, but for a quiet child: one whose last packet has left a while ago.
func (l *line) waitFor(child *level, p *packet, now, turn uint64) uint64 {
	used := l.allowance.used(time.Duration(now))
	if p.wire.segments == 1 && used <= skipAllowance && child.leavesLineAt+turn*uint64(used)/idleStep <= now {
		return 0
	}
	return l.wait(now)
}

// joinLine takes a packet that departs after a wait. One that a guarantee covers
// need not wait for the line, but lengthens it.
func (group stop) joinLine(c *claim, p *packet, departs uint64, isCovered bool) {
	l, now, turn := &group.line, c.now, group.own.turn()
	wait := l.waitFor(c.child, p, now, turn)
	c.child.leavesLineAt = max(c.child.leavesLineAt, now+min(wait, departs))
	switch {
	case isCovered:
	case wait < l.wait(now):
		l.allowance.spend(time.Duration(now), time.Duration(skipPrice*turn))
	case now+wait > max(c.child.due, now):
		// The share is still too large, and behind the line the bucket would drain slowly.
		group.own.level.Sub(&group.own.level, group.own.gain(turn/4))
	}
	// The line is a little faster than its group, so that it is empty once the shares have settled.
	l.freeAt = min(max(l.freeAt, now)+turn-turn/16, now+2*group.longestWait+turn)
}
