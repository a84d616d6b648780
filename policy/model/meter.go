package model

import (
	"math/big"

	"github.com/xdp-policer/policer/policy"
)

// The RFCs' names for the outcomes.
const (
	green  = policy.Conform
	yellow = policy.Exceed
	red    = policy.Violate
)

// meter is the state of one flow. Judging and charging are separate steps,
// because a group may yet refuse a packet that its rule's meter accepts.
type meter interface {
	// wait moves the clock on, between two times in nanoseconds.
	wait(from, to uint64)
	// judge colours a packet that arrives with the given colour.
	judge(c cost, arrives policy.Outcome) policy.Outcome
	// charge takes the cost of a packet that judge gave any colour but its worst.
	charge(c cost, judged policy.Outcome)
	// isFresh reports whether a new meter would do just as well.
	isFresh() bool
	// inherit takes over from a meter of the same kind, which had other limits.
	inherit(old meter)
}

// meterMaker returns a function that makes the rule's meter for a new flow.
func meterMaker(r *policy.Rule) func() meter {
	committed := newSize(r.Rate, r.CommittedBurst())
	switch r.Meter() {
	case policy.RFC2697:
		excess := newSize(r.Rate, r.ExcessBurst)
		return func() meter { return rfc2697{tc: committed.fullBucket(), te: excess.fullBucket()} }
	case policy.RFC2698:
		peak := newSize(r.PeakRate, r.PeakBurst)
		return func() meter { return rfc2698{tc: committed.fullBucket(), tp: peak.fullBucket()} }
	case policy.RFC4115:
		excess := newSize(r.ExcessRate, r.ExcessBurst)
		return func() meter { return rfc4115{rfc2697{tc: committed.fullBucket(), te: excess.fullBucket()}} }
	case policy.Fixed, policy.Sliding:
		return windowMaker(r)
	}
	if r.Algorithm == policy.LeakyBucket {
		return func() meter { return &leakyBucket{size: committed} }
	}
	return func() meter { return tokenBucket{committed.fullBucket()} }
}

// arrivalColor reads the drop precedence of an assured forwarding code point (RFC 2597).
func arrivalColor(dscp uint8) policy.Outcome {
	switch dscp {
	case 12, 20, 28, 36:
		return yellow
	case 14, 22, 30, 38:
		return red
	}
	return green
}

func conformIf(fits bool) policy.Outcome {
	if fits {
		return policy.Conform
	}
	return policy.Exceed
}

type tokenBucket struct{ *bucket }

func (m tokenBucket) wait(from, to uint64) { m.refill(to - from) }

func (m tokenBucket) judge(c cost, _ policy.Outcome) policy.Outcome {
	return conformIf(m.holds(c))
}

func (m tokenBucket) charge(c cost, _ policy.Outcome) { m.take(c) }

func (m tokenBucket) isFresh() bool { return m.isFull() }

// leakyBucket starts empty and leaks at its rate. Each packet pours its cost in,
// unless that would make it run over.
type leakyBucket struct {
	*size
	level big.Int
}

func (m *leakyBucket) wait(from, to uint64) {
	if m.level.Sub(&m.level, m.gain(to-from)); m.level.Sign() < 0 {
		m.level.SetUint64(0)
	}
}

func (m *leakyBucket) judge(c cost, _ policy.Outcome) policy.Outcome {
	return conformIf(new(big.Int).Add(&m.level, m.parts(c.tokens)).Cmp(m.depth) <= 0 || m.isFresh() && m.lendsTo(c))
}

func (m *leakyBucket) charge(c cost, _ policy.Outcome) { m.level.Add(&m.level, m.parts(c.tokens)) }

func (m *leakyBucket) isFresh() bool { return m.level.Sign() == 0 }

// rfc2697 is the single rate three colour marker: Te gains only what Tc has no room for.
type rfc2697 struct{ tc, te *bucket }

func (m rfc2697) wait(from, to uint64) {
	parts := m.tc.gain(to - from)
	m.tc.pour(parts)
	m.te.pour(parts)
}

func (m rfc2697) judge(c cost, arrives policy.Outcome) policy.Outcome {
	switch {
	case arrives == green && m.tc.holds(c):
		return green
	case arrives != red && m.te.holds(c):
		return yellow
	}
	return red
}

func (m rfc2697) charge(c cost, judged policy.Outcome) {
	if judged == green {
		m.tc.take(c)
	} else {
		m.te.take(c)
	}
}

func (m rfc2697) isFresh() bool { return m.tc.isFull() && m.te.isFull() }

// rfc4115 marks as RFC 2697 does, but Te has a rate of its own.
type rfc4115 struct{ rfc2697 }

func (m rfc4115) wait(from, to uint64) {
	m.tc.refill(to - from)
	m.te.refill(to - from)
}

// rfc2698 is the two rate three colour marker: whatever is not red takes from Tp.
type rfc2698 struct{ tc, tp *bucket }

func (m rfc2698) wait(from, to uint64) {
	m.tc.refill(to - from)
	m.tp.refill(to - from)
}

func (m rfc2698) judge(c cost, arrives policy.Outcome) policy.Outcome {
	switch {
	case arrives == red || !m.tp.holds(c):
		return red
	case arrives == yellow || !m.tc.holds(c):
		return yellow
	}
	return green
}

func (m rfc2698) charge(c cost, judged policy.Outcome) {
	m.tp.take(c)
	if judged == green {
		m.tc.take(c)
	}
}

func (m rfc2698) isFresh() bool { return m.tc.isFull() && m.tp.isFull() }
