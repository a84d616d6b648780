package policy

import (
	"math"
	"time"
)

// bucket is a rate with its burst, and the keys that they go by.
type bucket struct {
	rateKey, burstKey string
	rate              *Rate
	burst             Burst
}

// buckets returns every bucket that a rule can have. Those that it lacks have the zero rate.
func (r *Rule) buckets() [4]bucket {
	excess := bucket{"excess-rate", "excess-burst", &r.ExcessRate, r.ExcessBurst}
	if r.Meter() == RFC2697 {
		excess.rateKey, excess.rate = "rate", &r.Rate
	}
	return [...]bucket{
		{"rate", "burst", &r.Rate, r.CommittedBurst()},
		{"peak-rate", "peak-burst", &r.PeakRate, r.PeakBurst},
		excess,
		{"guarantee", "guarantee-burst", &r.Guarantee, r.GuaranteeBurst},
	}
}

// hasDepth is false for an absent bucket, a window, and a share of a link of unknown speed.
func (r *Rule) hasDepth(b bucket) bool {
	return *b.rate != Rate{} && b.rate.Unit != LinkShare && (r.Window == 0 || b.rate != &r.Rate)
}

func (r Rate) tokenName() string {
	if r.Unit == Packets {
		return "packets"
	}
	return "bytes"
}

func (r *Rule) checkMeter() *Error {
	for _, b := range r.buckets() {
		if *b.rate == (Rate{}) {
			continue
		}
		if err := b.checkUnits(r.Rate); err != nil {
			return err
		}
		if b.burst.Zero && (r.Meter() != RFC2697 || b.rate != &r.Rate || r.Burst.Zero && r.ExcessBurst.Zero) {
			return keyErrorf(b.burstKey, "0 would let nothing through, and suits only one of burst and excess-burst (RFC 2697): to block traffic, use conform: drop")
		}
		if r.hasDepth(b) {
			if err := b.checkDepth(); err != nil {
				return err
			}
		}
	}
	switch {
	case slower(r.PeakRate, r.Rate):
		return keyErrorf("peak-rate", "%s is below the rate of %s: raise it to that or more", r.PeakRate, r.Rate)
	case slower(r.Rate, r.Guarantee):
		return keyErrorf("guarantee", "%s is above the rate of %s: lower it to that or less", r.Guarantee, r.Rate)
	case r.Window != 0:
		return r.checkWindow()
	}
	return nil
}

func slower(a, b Rate) bool { return a.Unit == b.Unit && a.fraction().compare(b.fraction()) < 0 }

func (b bucket) checkUnits(main Rate) *Error {
	if problem := b.rate.problem(); problem != "" {
		return keyErrorf(b.rateKey, "%d tokens in %d ns %s", b.rate.Num, b.rate.Den, problem)
	}
	switch {
	case main != Rate{} && b.rate.tokenName() != main.tokenName():
		return keyErrorf(b.rateKey, "%s counts %s but the rate of %s counts %s: use one kind for both", b.rate, b.rate.tokenName(), main, main.tokenName())
	case b.burst.InBytes && b.rate.Unit == Packets:
		return keyErrorf(b.burstKey, "%s is a size but %s counts packets: write a plain number of packets, or a time", b.burst, b.rate)
	case b.burst.Time < 0:
		return keyErrorf(b.burstKey, "%s is negative: use a time above zero", b.burst.Time)
	}
	return nil
}

// tokensWithin rounds down.
func (r Rate) tokensWithin(d time.Duration) uint64 { return r.tokens(d, 0) }

// checkDepth holds a bucket to what the data path can count: one signed 64-bit
// word, in steps of 1/Den of a token.
func (b bucket) checkDepth() *Error {
	tokens, exact, inYear := b.burst.At(*b.rate), math.MaxInt64/b.rate.Den, b.rate.tokensWithin(year)
	if tokens <= min(exact, inYear) {
		return nil
	}
	given, cause := b.burst.String(), "cannot be held exactly"
	if given == "" {
		given = "the default"
	}
	if inYear < exact {
		cause = "would take over a year to fill"
	}
	return keyErrorf(b.burstKey, "%s %s at %s: the largest burst at that rate is %d %s", given, cause, b.rate, min(exact, inYear), b.rate.tokenName())
}

func (r *Rule) checkWindow() *Error {
	if r.Window < time.Millisecond || r.Window > year {
		return keyErrorf("window", "%s is out of range: use 1ms to 365day", formatDuration(r.Window))
	}
	switch {
	case r.Rate.Unit == LinkShare:
	case r.Rate.tokensWithin(r.Window) == 0:
		return keyErrorf("window", "%s at %s would let nothing through: lengthen the window or raise the rate", formatDuration(r.Window), r.Rate)
	case r.Rate.tokensIn(r.Window) > 1<<62:
		return keyErrorf("window", "%s at %s holds more than the limit of 2^62 tokens: shorten the window", formatDuration(r.Window), r.Rate)
	}
	return nil
}
