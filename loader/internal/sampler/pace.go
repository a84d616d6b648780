package sampler

import (
	"math/bits"
	"time"
)

const (
	// A dump takes every packet of a burst, and beyond that about so many a second at most.
	burstOfSamples   = 10_000
	samplesPerSecond = 1000
	// calmTime is how long samples must be scarce before more are taken.
	calmTime    = 500 * time.Millisecond
	rarestOneIn = 1 << 20
)

// pace chooses how many packets a dump passes over for each that it takes.
type pace struct {
	oneIn uint32
	// spent is what is gone of the burst.
	spent float64
	// packets were seen in elapsed.
	packets float64
	elapsed time.Duration
}

// update takes in the samples of a span of time, and the packets that they stand for.
func (p *pace) update(samples int, packets uint64, span time.Duration) {
	p.spent = max(0, p.spent+float64(samples)-samplesPerSecond*span.Seconds())
	p.packets, p.elapsed = p.packets+float64(packets), p.elapsed+span
	switch {
	case p.spent > burstOfSamples:
		p.spent = burstOfSamples
		p.oneIn = max(p.oneIn, oneInFor(float64(packets), span))
	case p.elapsed < calmTime:
		return
	default:
		// Half the rate leaves a margin, so that a steady flood keeps one figure.
		p.oneIn = min(p.oneIn, oneInFor(2*p.packets, p.elapsed))
	}
	p.packets, p.elapsed = 0, 0
}

// oneInFor is the least power of two that keeps to samplesPerSecond.
func oneInFor(packets float64, span time.Duration) uint32 {
	excess := packets / max(span, time.Microsecond).Seconds() / samplesPerSecond
	return 1 << bits.Len32(uint32(min(excess, rarestOneIn-1)))
}
