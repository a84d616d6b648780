package sampler

import (
	"testing"
	"time"
)

// offer plays steady traffic, and returns the samples that were taken.
func (p *pace) offer(perSecond float64, length time.Duration) (taken int) {
	for elapsed := time.Duration(0); elapsed < length; {
		span := min(100*time.Millisecond, time.Duration(fullBatch*float64(p.oneIn)/perSecond*float64(time.Second)))
		samples := int(perSecond * span.Seconds() / float64(p.oneIn))
		p.update(samples, uint64(samples)*uint64(p.oneIn), span)
		taken, elapsed = taken+samples, elapsed+span
	}
	return taken
}

func TestPace(t *testing.T) {
	p := pace{oneIn: 1}
	if p.offer(900, time.Minute); p.oneIn != 1 {
		t.Errorf("900 packets a second are sampled 1 in %d", p.oneIn)
	}
	if p.offer(1e6, 8*time.Millisecond); p.oneIn != 1 {
		t.Errorf("a burst of 8,000 is sampled 1 in %d", p.oneIn)
	}
	for _, flood := range []float64{3000, 10e6, 50_000} {
		p.offer(flood, 10*time.Second)
		settled := p.oneIn
		if taken := p.offer(flood, time.Minute) / 60; taken < samplesPerSecond/4 || taken > samplesPerSecond || p.oneIn != settled {
			t.Errorf("%v packets a second give %d samples, at 1 in %d and then %d", flood, taken, settled, p.oneIn)
		}
	}
	if p.offer(10, time.Second); p.oneIn != 1 {
		t.Errorf("a second after the flood, 1 in %d", p.oneIn)
	}
}
