package model

import (
	"math/big"

	"github.com/xdp-policer/policer/policy"
)

// window counts the tokens that have conformed in this window and in the one before.
type window struct {
	*windowSize
	current, previous uint64
	// owed is how many windows after this one a merged frame has filled as well.
	owed uint64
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
	// most is the whole tokens that one window allows.
	most uint64
}

func windowMaker(r *policy.Rule) func() meter {
	s := &windowSize{size: newSize(r.Rate, r.Burst), length: uint64(r.Window), sliding: r.Meter() == policy.Sliding}
	s.scaledLimit = product(s.length, s.gain(s.length))
	s.most = new(big.Int).Div(s.gain(s.length), s.partsPerToken).Uint64()
	return func() meter { return &window{windowSize: s} }
}

func (w *window) wait(from, to uint64) {
	begun := to/w.length - from/w.length
	repaid := min(begun, w.owed)
	begun, w.owed = begun-repaid, w.owed-repaid
	switch {
	case begun == 1 && w.sliding:
		w.previous, w.current = w.current, 0
	case begun > 0:
		w.previous, w.current = 0, 0
	}
	w.left = w.length - to%w.length
}

func (w *window) judge(c cost, _ policy.Outcome) policy.Outcome {
	count := product(w.length, w.parts(w.current+c.tokens))
	count.Add(count, product(w.left, w.parts(w.previous)))
	return conformIf(count.Cmp(w.scaledLimit) <= 0 || w.isFresh() && w.lendsTo(c))
}

func (w *window) lendsTo(c cost) bool { return c.merged && 0 < w.most && w.most < c.tokens }

func (w *window) charge(c cost, _ policy.Outcome) {
	if w.isFresh() && w.lendsTo(c) {
		w.current, w.owed = w.most, (c.tokens-1)/w.most
		return
	}
	w.current += c.tokens
}

func (w *window) isFresh() bool { return w.current == 0 && w.previous == 0 }
