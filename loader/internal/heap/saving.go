package heap

import (
	"sync/atomic"
	"time"

	"github.com/xdp-policer/policer/loader/internal/abi"
)

// Holds is the tokens in a bucket, with any fraction of one.
func (s *Slot) Holds(i abi.CBucketIndex) float64 {
	b, limit, now := s.buckets[i], s.rule.Limit[i], max(s.now, s.clock)
	if s.missedEdits > 0 || now >= b.FullAt {
		return float64(s.held(int(i)))
	}
	debt := (b.FullAt-now)*limit.Num + b.Offset
	return float64(int64(limit.Burst-debt/limit.Den)) - float64(debt%limit.Den)/float64(limit.Den)
}

// Window returns the counts of the present window and of the one before, and the time to its end.
func (s *Slot) Window() (count, before uint64, left time.Duration) {
	this, last := s.buckets[abi.Committed], abi.CBucket{}
	if abi.CMeter(s.rule.Meter) == abi.CMeterMETER_SLIDING_WINDOW {
		last = s.buckets[abi.Second]
	}
	switch {
	case s.now < this.FullAt:
		return this.Offset, last.Offset, time.Duration(this.FullAt - s.now)
	case s.now < last.FullAt:
		return 0, this.Offset, time.Duration(last.FullAt - s.now)
	}
	return 0, 0, 0
}

// RaiseCounters brings the counters at an address up to some totals. It must run on the CPU that it is
// told, since the program adds to a CPU's counters in several steps, and only that CPU cannot come between them.
func (h *Heap) RaiseCounters(address uint32, cpus, cpu int, to *Counters) error {
	sum, err := h.Counters(address, cpus)
	if err != nil {
		return err
	}
	memory, err := h.At(address + uint32(cpu)*abi.UnitsOf[abi.CCounters]())
	if err != nil {
		return err
	}
	own := abi.Overlay[abi.CCounter](memory, len(sum))
	for i, is := range sum {
		atomic.AddUint64(&own[i].Packets, max(to[i].Packets, is.Packets)-is.Packets)
		atomic.AddUint64(&own[i].Bytes, max(to[i].Bytes, is.Bytes)-is.Bytes)
	}
	return nil
}
