package suggest

import (
	"math/bits"

	"github.com/xdp-policer/policer/policy"
)

// backlog is how far a bottomless bucket is below full, in 1/Den of a token, as
// 128 bits. A real bucket refuses nothing exactly when it is as deep as the
// largest backlog.
type backlog struct{ high, low uint64 }

func (b backlog) less(other backlog) bool {
	return b.high < other.high || b.high == other.high && b.low < other.low
}

func (b backlog) drained(rate policy.Rate, nanoseconds uint64) backlog {
	var gain backlog
	if gain.high, gain.low = bits.Mul64(rate.Num, nanoseconds); b.less(gain) {
		return backlog{}
	}
	low, borrow := bits.Sub64(b.low, gain.low, 0)
	return backlog{b.high - gain.high - borrow, low}
}

func (b backlog) charged(rate policy.Rate, tokens uint64) backlog {
	high, low := bits.Mul64(rate.Den, tokens)
	low, carry := bits.Add64(b.low, low, 0)
	return backlog{b.high + high + carry, low}
}

// tokens rounds up. The quotient fits, being at most the sum of the costs.
func (b backlog) tokens(rate policy.Rate) uint64 {
	tokens, rest := bits.Div64(b.high, b.low, rate.Den)
	if rest > 0 {
		tokens++
	}
	return tokens
}
