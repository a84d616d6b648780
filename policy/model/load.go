package model

import "time"

// memory is the nanoseconds over which a load fades.
const memory = 1 << 28

// load is the nanoseconds for which a connection or a host has lately taken up a bucket's rate.
type load struct {
	seenAt, heavyUntil uint64
	taken              float64
}

func (l *load) add(now uint64, turn float64) {
	l.seenAt, l.taken = now, l.taken*max(1-float64(now-l.seenAt)/memory, 0)+turn
}

// typical is the load of the connection or host that the average byte belongs to.
type typical float64

func (t *typical) follow(taken, turn float64) {
	*t += typical((taken - float64(*t)) * min(4*turn/memory, 0.5))
}

// standing tells how a load compares with the typical one.
type standing uint8

const (
	// Only the heavy are told to slow down.
	heavy standing = iota
	// TCP swings round its share, and would use up the allowance at each low.
	latelyHeavy
	// The light wait only for their own packets.
	light
	veryLight
)

func (t typical) rank(taken float64) standing {
	switch {
	case taken < float64(t)/2:
		return veryLight
	case taken < float64(t)*31/32:
		return light
	}
	return heavy
}

// standingBeside is rank with a memory.
func (l *load) standingBeside(t typical) standing {
	s := t.rank(l.taken)
	if s == heavy {
		l.heavyUntil = max(l.heavyUntil, l.seenAt+2*memory)
	} else if s == light && l.seenAt < l.heavyUntil {
		return latelyHeavy
	}
	return s
}

// noteSignal takes the first signal for a while to be heeded, which the load would show only late.
func (l *load) noteSignal() {
	if l.heavyUntil <= l.seenAt+2*memory {
		l.taken *= 1 - min(l.taken/memory, 1)/4
	}
	l.heavyUntil = l.seenAt + 3*memory
}

// allowance is the time up to which packets that went ahead have paid for that.
type allowance time.Duration

func (a allowance) used(now time.Duration) time.Duration { return max(time.Duration(a)-now, 0) }

func (a *allowance) spend(now, cost time.Duration) { *a = allowance(now + a.used(now) + cost) }
