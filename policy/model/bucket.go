package model

import (
	"math/big"

	"github.com/xdp-policer/policer/policy"
)

// size is a bucket's rate and depth. Amounts are counted in parts of a token so
// small that a nanosecond brings a whole number of them, so nothing is rounded.
type size struct {
	partsPerToken, partsPerNanosecond, depth *big.Int
	// credit is how far guaranteed traffic can run the bucket into debt.
	credit *big.Int
	// holdsPackets tells that a debt stands for packets that wait.
	holdsPackets bool
}

func newSize(rate policy.Rate, burst policy.Burst) *size {
	s := &size{partsPerToken: integer(rate.Den), partsPerNanosecond: integer(rate.Num)}
	s.depth = s.parts(burst.At(rate))
	s.credit = s.depth
	return s
}

func integer(n uint64) *big.Int { return new(big.Int).SetUint64(n) }

func product(n uint64, factor *big.Int) *big.Int {
	return new(big.Int).Mul(integer(n), factor)
}

func (s *size) parts(tokens uint64) *big.Int { return product(tokens, s.partsPerToken) }

func (s *size) gain(nanoseconds uint64) *big.Int {
	return product(nanoseconds, s.partsPerNanosecond)
}

// bucket holds tokens, up to its depth.
type bucket struct {
	*size
	level big.Int
}

func (s *size) fullBucket() *bucket {
	b := &bucket{size: s}
	b.level.Set(s.depth)
	return b
}

// pour adds parts to the bucket, and leaves in them what did not fit.
func (b *bucket) pour(parts *big.Int) {
	b.level.Add(&b.level, parts)
	if b.level.Cmp(b.depth) <= 0 {
		parts.SetUint64(0)
		return
	}
	parts.Sub(&b.level, b.depth)
	b.level.Set(b.depth)
}

func (b *bucket) refill(nanoseconds uint64) { b.pour(b.gain(nanoseconds)) }

// lendsTo reports whether a full bucket takes the cost, however large.
func (s *size) lendsTo(c cost) bool { return c.merged && s.depth.Sign() > 0 }

func (b *bucket) holds(c cost) bool {
	return b.level.Cmp(b.parts(c.tokens)) >= 0 || b.isFull() && b.lendsTo(c)
}

// take charges in full what the bucket holds. Anything else is guaranteed traffic,
// which runs a group into debt by its credit at most.
func (b *bucket) take(c cost) {
	if b.holds(c) {
		b.level.Sub(&b.level, b.parts(c.tokens))
	} else if !b.isOverdrawn() {
		b.level.Sub(&b.level, b.parts(c.tokens))
		b.limitDebt()
	}
}

func (b *bucket) isOverdrawn() bool { return b.level.Sign() < 0 && b.level.CmpAbs(b.credit) > 0 }

func (b *bucket) limitDebt() {
	if b.isOverdrawn() {
		b.level.Neg(b.credit)
	}
}

func (b *bucket) isFull() bool { return b.level.Cmp(b.depth) == 0 }
