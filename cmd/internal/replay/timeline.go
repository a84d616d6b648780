package replay

import (
	"time"

	"github.com/xdp-policer/policer/policy"
)

const mostBins = 200

// timeline adds packets up by time, in bins that widen as the capture goes on.
type timeline struct {
	width time.Duration
	bins  []bin
}

// bin counts bytes. A packet leaves in the bin of its departure, and is otherwise in that of its arrival.
type bin struct {
	offered, dropped, left uint64
	passed                 int
	waited, longestWait    time.Duration
}

func (t *timeline) add(since time.Duration, length int, v policy.Verdict) {
	if !v.Dropped {
		t.at(since + v.Delay).left += uint64(length)
	}
	b := t.at(since)
	b.offered += uint64(length)
	if v.Dropped {
		b.dropped += uint64(length)
	} else {
		b.passed, b.waited, b.longestWait = b.passed+1, b.waited+v.Delay, max(b.longestWait, v.Delay)
	}
}

func (t *timeline) at(since time.Duration) *bin {
	t.width = max(t.width, time.Microsecond)
	for since/t.width >= mostBins {
		t.widen()
	}
	for len(t.bins) <= int(since/t.width) {
		t.bins = append(t.bins, bin{})
	}
	return &t.bins[since/t.width]
}

func (t *timeline) widen() {
	wider := make([]bin, (len(t.bins)+1)/2, mostBins)
	for i, b := range t.bins {
		w := &wider[i/2]
		*w = bin{w.offered + b.offered, w.dropped + b.dropped, w.left + b.left, w.passed + b.passed, w.waited + b.waited, max(w.longestWait, b.longestWait)}
	}
	t.width, t.bins = 2*t.width, wider
}
