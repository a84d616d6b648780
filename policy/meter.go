package policy

import (
	"math"
	"math/bits"
	"time"
)

// Meter is the kind of meter that a rule's keys add up to.
type Meter uint8

// The meters.
const (
	// Unmetered has no rate: every packet conforms.
	Unmetered Meter = iota
	// TwoColor is one token bucket, or the leaky bucket that equals it.
	TwoColor
	RFC2697
	RFC2698
	RFC4115
	Fixed
	Sliding
)

// Meter returns the rule's kind of meter.
func (r *Rule) Meter() Meter {
	switch {
	case r.Rate == Rate{}:
		return Unmetered
	case r.Algorithm == FixedWindow:
		return Fixed
	case r.Algorithm == SlidingWindow:
		return Sliding
	case r.PeakRate != Rate{}:
		return RFC2698
	case r.ExcessRate != Rate{}:
		return RFC4115
	case r.ExcessBurst != Burst{}:
		return RFC2697
	}
	return TwoColor
}

// Worst returns the outcome of a packet that fits nowhere.
func (r *Rule) Worst() Outcome {
	if m := r.Meter(); m == RFC2697 || m == RFC2698 || m == RFC4115 {
		return Violate
	}
	return Exceed
}

// Action returns the action for an outcome. By default the worst outcome drops
// and the others pass.
func (r *Rule) Action(o Outcome) Action {
	given := [...]Action{Conform: r.Conform, Exceed: r.Exceed, Violate: r.Violate}[o]
	switch {
	case given.Do != 0:
		return given
	case o == r.Worst():
		return Action{Do: Drop}
	}
	return Action{Do: Pass}
}

// DropsMalformed reports whether packets with unreadable headers are dropped.
// A policy that is empty or only observes drops nothing.
func (p *Policy) DropsMalformed() bool {
	for i := range p.Rules {
		if !p.Rules[i].Observe {
			return !p.PassMalformed
		}
	}
	return false
}

const (
	defaultBurstTime    = 250 * time.Millisecond
	leastDefaultBytes   = 64 << 10
	leastDefaultPackets = 5
	largestDefaultBurst = 1_000_000_000

	shaperBurstTime = 2 * time.Millisecond
	fullFrame       = 1514
	longestMaxDelay = 5 * time.Second
)

// DefaultMaxDelay is the longest wait in a shaper that sets no MaxDelay.
const DefaultMaxDelay = 100 * time.Millisecond

// CommittedBurst returns the burst that goes with the rule's Rate. It is Burst,
// unless that is left to a default which the rule's other keys change.
func (r *Rule) CommittedBurst() Burst {
	if r.Burst != (Burst{}) || r.Rate.Den == 0 {
		return r.Burst
	}
	if r.Exceed.Do != Delay {
		if r.Fair != (Fairness{}) && r.Rate.Unit != LinkShare {
			return fairBurst(r.Rate)
		}
		return r.Burst
	}
	least := 2 * uint64(fullFrame+max(r.Overhead, 0))
	if r.Rate.Unit == Packets {
		least = 1
	}
	return Burst{Tokens: max(r.Rate.tokensIn(shaperBurstTime), least)}
}

// fairBurst is deeper than the usual default. A lone sender gets a quarter of a fair
// bucket, and TCP needs all of the usual one. Shares follow the bucket's level, so
// a packet must be a small step in it.
func fairBurst(r Rate) Burst {
	const factor, enoughPackets = 4, 256
	usual, most := Burst{}.At(r), uint64(largestDefaultBurst)
	if r.Unit == Packets {
		most = max(usual, enoughPackets)
	}
	return Burst{Tokens: min(factor*usual, most)}
}

// At returns the burst in tokens for a bucket that fills at the given rate.
func (b Burst) At(r Rate) uint64 {
	switch {
	case b.Zero:
		return 0
	case b.Tokens != 0:
		return b.Tokens
	case b.Time != 0:
		return r.tokensIn(b.Time)
	}
	least := uint64(leastDefaultBytes)
	if r.Unit == Packets {
		least = leastDefaultPackets
	}
	return min(max(r.tokensIn(defaultBurstTime), least), largestDefaultBurst)
}

// tokensIn rounds up.
func (r Rate) tokensIn(d time.Duration) uint64 { return r.tokens(d, r.Den-1) }

// tokens adds some parts before it divides, and saturates so that validation can refuse the result.
func (r Rate) tokens(d time.Duration, parts uint64) uint64 {
	hi, lo := bits.Mul64(r.Num, uint64(d))
	lo, carry := bits.Add64(lo, parts, 0)
	if hi += carry; hi >= r.Den {
		return math.MaxUint64
	}
	tokens, _ := bits.Div64(hi, lo, r.Den)
	return tokens
}
