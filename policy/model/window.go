package model

import (
	"math/big"

	"github.com/xdp-policer/policer/policy"
)

// window counts the tokens that have conformed in this window and in the one before.
type window struct {
	*windowSize
	current, previous uint64
	// left is the time to this window's end, which is also how much of the
	// previous one a sliding window still covers.
	left uint64
}

type windowSize struct {
	*size
	length  uint64
	sliding bool
	// scaledLimit is rate × length, times length again: both sides of the test
	// are multiplied by it, so that the previous window's share is whole.
	scaledLimit *big.Int
}

func windowMaker(r *policy.Rule) func() meter {
	s := &windowSize{size: newSize(r.Rate, r.Burst), length: uint64(r.Window), sliding: r.Meter() == policy.Sliding}
	s.scaledLimit = product(s.length, s.gain(s.length))
	return func() meter { return &window{windowSize: s} }
}

func (w *window) wait(from, to uint64) {
	switch begun := to/w.length - from/w.length; {
	case begun == 1 && w.sliding:
		w.previous, w.current = w.current, 0
	case begun > 0:
		w.previous, w.current = 0, 0
	}
	w.left = w.length - to%w.length
}

func (w *window) judge(cost uint64, _ policy.Outcome) policy.Outcome {
	count := product(w.length, w.parts(w.current+cost))
	count.Add(count, product(w.left, w.parts(w.previous)))
	return conformIf(count.Cmp(w.scaledLimit) <= 0)
}

func (w *window) charge(cost uint64, _ policy.Outcome) { w.current += cost }

func (w *window) isFresh() bool { return w.current == 0 && w.previous == 0 }
