package model

import (
	"cmp"
	"math"
	"math/big"
	"time"

	"github.com/xdp-policer/policer/policy"
)

// never is longer than any wait.
const never = math.MaxInt64

func (l *level) delays() bool { return l.Exceed.Do == policy.Delay }

// prepareShapers gives each rule that delays, and each group above one, its longest wait.
func (m *Policer) prepareShapers() {
	for i := range m.rules {
		rule := &m.rules[i]
		if !rule.delays() {
			continue
		}
		wait := uint64(cmp.Or(rule.MaxDelay, policy.DefaultMaxDelay))
		for l := rule; l != nil; l = l.parent {
			wait = min(wait, countableWait(l.Rate), countableWait(l.Guarantee))
		}
		for l := rule; l != nil; l = l.parent {
			l.longestWait = max(l.longestWait, wait)
		}
		if rule.Queue == policy.CoDel {
			rule.queues = newQueues()
		}
	}
	for _, levels := range [][]level{m.rules, m.groups} {
		for i := range levels {
			if l := &levels[i]; l.longestWait > 0 {
				l.limit.lendFor(l.Rate, l.CommittedBurst(), l.longestWait)
				l.guarantee.lendFor(l.Guarantee, l.GuaranteeBurst, l.longestWait)
			}
		}
	}
}

// countableWait is the limit that the kernel's 64 bits set to a wait, at a rate with many digits.
func countableWait(rate policy.Rate) uint64 { return 1 << 61 / max(rate.Num, 1) }

// lendFor makes the limit's buckets those of a shaper. A leaky bucket's room stands as tokens.
func (l *limit) lendFor(rate policy.Rate, burst policy.Burst, longestWait uint64) {
	if l == nil {
		return
	}
	s := newSize(rate, burst)
	s.holdsPackets = true
	if credit := s.gain(2 * longestWait); credit.Cmp(s.credit) > 0 {
		s.credit = credit
	}
	l.newMeter = func() meter { return tokenBucket{s.fullBucket()} }
}

// loan is a packet's cost at one bucket of a shaper. The zero loan is that of a level without one.
type loan struct {
	*bucket
	tokens uint64
}

func (l *limit) loan(now uint64, p *packet, overhead int16) loan {
	if l == nil {
		return loan{}
	}
	b := l.bill(now, p, overhead, green)
	return loan{asBucket(b.meter), b.cost.tokens}
}

// timeToGain rounds up to a nanosecond.
func (s *size) timeToGain(parts *big.Int) uint64 {
	if parts.Sign() <= 0 {
		return 0
	}
	t := new(big.Int).Sub(parts, integer(1))
	if t.Div(t, s.partsPerNanosecond); t.Cmp(integer(never)) >= 0 {
		return never
	}
	return t.Uint64() + 1
}

// timeToHold is until the bucket holds that many tokens or, if it never can, is full.
func (b *bucket) timeToHold(tokens uint64) uint64 {
	wanted := b.parts(tokens)
	if wanted.Cmp(b.depth) > 0 {
		wanted.Set(b.depth)
	}
	return b.timeToGain(wanted.Sub(wanted, &b.level))
}

func (l loan) wait() uint64 {
	if l.bucket == nil {
		return 0
	}
	return l.timeToHold(l.tokens)
}

// cover is the time until a guarantee covers a packet. It asks for one token, whatever
// the cost: else a short packet could get by on it ahead of a long one.
func (l loan) cover() uint64 {
	if l.bucket == nil {
		return never
	}
	return l.timeToHold(1)
}

// turn is how long the packet takes up the bucket's rate.
func (l loan) turn() uint64 {
	if l.bucket == nil {
		return 0
	}
	return l.timeToGain(l.parts(l.tokens))
}

// take stops at the bucket's credit, which only guaranteed traffic can reach.
func (l loan) take() {
	if l.bucket != nil && !l.isOverdrawn() {
		l.level.Sub(&l.level, l.parts(l.tokens))
	}
}

// stop is one level on a packet's way up.
type stop struct {
	*level
	own, assured loan
}

func (group stop) claimFor(child *level, now uint64) *claim {
	drain := max(float64(group.own.timeToHold(never))/group.refillTime(), group.pressure(now))
	return &claim{now: now, child: child, tokens: float64(group.own.tokens), drain: drain}
}

// schedule is when a packet can leave.
type schedule struct {
	wait uint64
	// turn is the longest that the packet takes up any level.
	turn uint64
	// holder is the group that makes it wait longest, unless its own bucket does.
	holder *level
}

func (m *Policer) schedule(stops []stop, p *packet) (s schedule) {
	cover := uint64(never)
	for i, group := range stops[1:] {
		wait := group.own.wait()
		s.turn = max(s.turn, group.own.turn())
		if f, isFair := group.sharer.(*family); isFair {
			c := group.claimFor(stops[i].level, m.now)
			wait, s.turn = max(wait, c.wait(), group.line.waitFor(c.child, p, m.now, group.own.turn())), max(s.turn, uint64(c.tokens/f.share(c)))
		}
		if wait = min(wait, cover); wait > s.wait {
			s.wait, s.holder = wait, group.level
		}
		cover = min(cover, group.assured.cover())
	}
	rule := stops[0]
	s.wait, s.turn = min(s.wait, rule.assured.cover()), max(s.turn, rule.own.turn())
	if own := rule.own.wait(); own >= s.wait {
		s.wait, s.holder = own, nil
	}
	return s
}

// book charges a packet that leaves after the wait at every level.
func (m *Policer) book(stops []stop, p *packet, wait uint64) {
	covered := false
	for i, s := range stops {
		if s.Fair.Children {
			c := s.claimFor(stops[i-1].level, m.now)
			if s.joinLine(c, p, wait, covered); !covered {
				s.sharer.charge(c)
			}
		}
		s.own.take()
		if s.assured.cover() <= wait {
			s.assured.take()
			covered = true
		}
	}
}

// shape is police for a rule that delays.
func (m *Policer) shape(rule *level, p *packet) policy.Verdict {
	var stops []stop
	for l := rule; l != nil; l = l.parent {
		stops = append(stops, stop{l, l.limit.loan(m.now, p, rule.Overhead), l.guarantee.loan(m.now, p, rule.Overhead)})
	}
	s := m.schedule(stops, p)
	fate, wait := rule.queues.admit(m.now, rule, p, s)
	if rule.Observe {
		stops = stops[:1]
	}
	if fate != refused {
		m.book(stops, p, s.wait)
	}

	v, action := policy.Verdict{Outcome: policy.Exceed}, policy.Action{Do: policy.Pass}
	switch {
	case s.wait == 0:
		v.Outcome, action = policy.Conform, rule.Action(policy.Conform)
	case fate == refused:
		action.Do = policy.Drop
	case fate == signalled:
		action.Do = policy.MarkECN
	}
	if !rule.Observe {
		var marked bool
		if v.Dropped, marked = p.act(action); marked {
			p.countIn(&rule.counters.Marked)
		}
		v.Delay = time.Duration(wait)
	}
	p.countShaped(&rule.counters, v)
	if fate == refused && s.holder != nil {
		p.countIn(&rule.counters.RefusedByGroup)
	}
	for _, group := range stops[1:] {
		if group.level == s.holder {
			p.countShaped(&group.counters, v)
		} else if fate != refused {
			p.countIn(&group.counters.Conform)
		}
	}
	return v
}

func (p *packet) countShaped(c *policy.RuleCounters, v policy.Verdict) {
	if v.Outcome == policy.Conform {
		p.countIn(&c.Conform)
	} else {
		p.countIn(&c.Exceed)
	}
	if v.Dropped {
		p.countIn(&c.Dropped)
	}
	if v.Delay > 0 {
		p.countIn(&c.Delayed)
		c.WaitedMicroseconds += uint64(p.wire.segments) * uint64((v.Delay+time.Microsecond-1)/time.Microsecond)
	}
}

// keepSchedule takes over a debt for packets that wait. They leave at the times that
// they were given, so the bucket is out of debt when it would have been.
func (b *bucket) keepSchedule(old *bucket) {
	if b.partsPerToken.Cmp(old.partsPerToken) == 0 && b.partsPerNanosecond.Cmp(old.partsPerNanosecond) == 0 {
		b.level.Set(&old.level)
		return
	}
	const longestWait = uint64(5 * time.Second)
	b.level.Neg(b.gain(min(old.timeToHold(0), longestWait, 1<<62/b.partsPerNanosecond.Uint64())))
}
