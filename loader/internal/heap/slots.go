package heap

import (
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"github.com/xdp-policer/policer/loader/internal/abi"
)

// LiveSlots yields the slots of a rule whose buckets are not full at a time. Each
// is good until the next.
func (h *Heap) LiveSlots(c *abi.CRule, now func() uint64) (iter.Seq[*Slot], error) {
	first, count := c.Sets, uint32(1)
	if c.KeyWords > 0 {
		first, count = first+uint32(abi.CConstantSHARED_SET_UNITS), c.HomeSets+c.SpillSets
	}
	h.trim()
	// Mapping every page now leaves nothing to fail later.
	for page := first / abi.PageUnits; page <= (first+(count-1)*c.SetUnits())/abi.PageUnits; page++ {
		if _, err := h.At(page * abi.PageUnits); err != nil {
			return nil, err
		}
	}
	return func(yield func(*Slot) bool) {
		s := Slot{rule: c, now: now()}
		set := make([]byte, s.setBytes())
		for n := range count {
			if s.memory, _ = h.At(first + n*c.SetUnits()); !copySet(set, s.memory) {
				continue
			}
			for s.way = range s.ways() {
				if s.read(set); s.isLive() && !yield(&s) {
					return
				}
			}
		}
	}, nil
}

// copySet reads a set as the program does, between two looks at its version. It
// reports false for a set that was never written, or that never holds still.
func copySet(into, memory []byte) bool {
	// A virtual CPU can be paused for milliseconds while it holds the set.
	const eagerTries, tries = 1000, 3000
	head := &abi.Overlay[abi.CSet](memory, 1)[0]
	from, to := abi.Overlay[uint64](memory, len(into)/8), abi.Overlay[uint64](into, len(into)/8)
	for try := range tries {
		if try > eagerTries {
			time.Sleep(100 * time.Microsecond)
		}
		version := atomic.LoadUint32(&head.Version)
		if version == 0 {
			return false
		}
		for i := range to {
			to[i] = atomic.LoadUint64(&from[i])
		}
		if version%2 == 0 && version == atomic.LoadUint32(&head.Version) {
			return true
		}
	}
	return false
}

// Slot is a copy of a flow's state, as of now.
type Slot struct {
	rule        *abi.CRule
	buckets     []abi.CBucket
	Key         []uint64
	tag         uint16
	now, clock  uint64
	missedEdits int32
	// memory is the set in the kernel, and way the slot's place in it.
	memory []byte
	way    int
}

func (s *Slot) ways() int {
	if s.rule.KeyWords == 0 {
		return 1
	}
	return int(abi.CConstantWAYS)
}

func (s *Slot) setBytes() int { return abi.SizeOf[abi.CSet]() + s.ways()*s.rule.SlotBytes() }

func (s *Slot) offset() int { return abi.SizeOf[abi.CSet]() + s.way*s.rule.SlotBytes() }

// read takes the slot from a copy of its set.
func (s *Slot) read(set []byte) {
	c, head, at := s.rule, &abi.Overlay[abi.CSet](set, 1)[0], set[s.offset():]
	s.clock, s.missedEdits = head.Clock, int32(c.Edit-head.Edit&^uint32(abi.CConstantSET_OWES))
	s.buckets, s.tag = abi.Overlay[abi.CBucket](at, int(c.SlotBuckets)), head.Tag[s.way]
	s.Key = abi.Overlay[uint64](at[c.BucketBytes():], int(c.KeyWords))
}

// BannedFor is what is left of the flow's ban, which its last bucket holds.
func (s *Slot) BannedFor() time.Duration {
	if s.rule.Ban == 0 {
		return 0
	}
	end := s.buckets[len(s.buckets)-1].FullAt
	return time.Duration(end - min(max(s.now, s.clock), end))
}

func (s *Slot) isLive() bool {
	c := s.rule
	if c.Window != 0 || s.missedEdits <= 0 {
		return slices.ContainsFunc(s.buckets, func(b abi.CBucket) bool { return b.FullAt > s.now })
	}
	for i := range s.buckets {
		if c.Limit[i].Num != 0 && s.held(i) < int64(c.Limit[i].Burst) {
			return true
		}
	}
	return s.BannedFor() > 0
}

// Tokens is what its committed bucket holds, in whole tokens.
func (s *Slot) Tokens() int64 {
	c := s.rule
	tokens := s.held(int(abi.Committed))
	if abi.CMeter(c.Meter) != abi.CMeterMETER_SLIDING_WINDOW {
		return tokens
	}
	// The window before this one counts in proportion to its overlap.
	now, previous := max(s.now, s.clock), s.buckets[abi.Second].Offset
	if now >= s.buckets[abi.Committed].FullAt {
		previous = s.buckets[abi.Committed].Offset
	}
	overlap, rest := abi.MulDiv(previous, c.Window-now%c.Window, c.Window)
	if rest > c.WindowFraction {
		overlap++
	}
	return max(tokens-int64(overlap), 0)
}

// held is the whole tokens in a bucket. Across an edit that no packet has
// applied yet, it may be one short.
func (s *Slot) held(i int) int64 {
	c := s.rule
	limit, edited := c.Limit[i], max(c.EditedAt, s.clock)
	if c.Window != 0 || s.missedEdits <= 0 {
		return tokensIn(s.buckets[i], limit, max(s.now, s.clock))
	}
	if s.missedEdits > 1 || c.Before[i].Num == 0 || s.buckets[i].FullAt <= edited || s.now > edited+c.LongestRefill {
		return int64(limit.Burst)
	}
	gained, _ := abi.MulDiv(max(s.now, edited)-edited, limit.Num, limit.Den)
	return min(tokensIn(s.buckets[i], c.Before[i], edited)+int64(min(gained, 2*limit.Burst)), int64(limit.Burst))
}

func tokensIn(b abi.CBucket, limit abi.CLimit, now uint64) int64 {
	if now >= b.FullAt {
		return int64(limit.Burst)
	}
	debt := (b.FullAt-now)*limit.Num + b.Offset
	return int64(limit.Burst) - int64((debt-1)/limit.Den+1)
}

// Family is that of the key's addresses.
func (s *Slot) Family() abi.CFamily {
	return abi.CFamily(s.tag & (1<<abi.CConstantTAG_FAMILY_BITS - 1))
}

// Refusals reads the small float in the tag.
func (s *Slot) Refusals() uint64 {
	const steps = 1 << abi.CConstantREFUSAL_MANTISSA_BITS
	count := uint64(s.tag >> abi.CConstantTAG_FAMILY_BITS)
	return (steps+count%steps)<<(count/steps) - steps
}
