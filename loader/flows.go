package loader

import (
	"cmp"
	"fmt"
	"iter"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/xdp-policer/policer/policy"
)

// Flow is a flow that holds a bucket. Fields that are not in its key are zero.
type Flow struct {
	Src, Dst               netip.Prefix
	SrcPort, DstPort, VLAN uint16
	Proto                  uint8
	// Tokens is what its committed bucket holds, in whole tokens. A group's may be negative.
	Tokens int64
	// Refused counts its packets with the worst outcome since it took its slot.
	// It is exact up to 512, and beyond that an estimate within a few percent.
	Refused uint64
}

// Table tells how full the room of a rule or group with a flow key is.
type Table struct {
	Name string
	// Flows may exceed MaxFlows, which is the number that is all but sure to fit.
	Flows, MaxFlows uint32
}

// Flows yields, in no order, the flows of a rule or group whose buckets are not
// full. One without a flow key has a single flow. Use it before [Policer.Close].
func (p *Policer) Flows(name string) (iter.Seq[Flow], error) {
	if p.named == nil {
		p.named = map[string]int{}
		for i, rule := range p.entries {
			p.named[rule.Name] = i
		}
	}
	i, known := p.named[name]
	if !known {
		return nil, fmt.Errorf("%s has no rule or group named %q", p.Device.Hook(), name)
	}
	slots, err := p.liveSlots(i)
	if err != nil {
		return nil, err
	}
	rule, c := p.entries[i], &p.instance.rules[i]
	layout := layoutOf(rule)
	return func(yield func(Flow) bool) {
		for s := range slots {
			flow := decodeKey(rule.Per, &layout, bpfFamily(s.tag&(1<<bpfConstantTAG_FAMILY_BITS-1)), s.key)
			flow.Tokens, flow.Refused = s.tokens(c), refusals(s.tag)
			if !yield(flow) {
				return
			}
		}
	}, nil
}

// Tables counts the flows in every flow table.
func (p *Policer) Tables() ([]Table, error) {
	var tables []Table
	for i, rule := range p.entries {
		if rule.Per == (policy.FlowKey{}) {
			continue
		}
		slots, err := p.liveSlots(i)
		if err != nil {
			return nil, err
		}
		t := Table{Name: rule.Name, MaxFlows: cmp.Or(rule.MaxFlows, p.instance.record.maxFlows)}
		for range slots {
			t.Flows++
		}
		tables = append(tables, t)
	}
	return tables, nil
}

// liveSlots yields the slots of a rule whose buckets are not full. Each is good until the next.
func (p *Policer) liveSlots(i int) (iter.Seq[*slot], error) {
	if err := p.mapState(); err != nil {
		return nil, err
	}
	c := &p.instance.rules[i]
	first, count, ways := c.Sets, uint32(1), 1
	if c.KeyWords > 0 {
		first, count, ways = first+uint32(bpfConstantSHARED_SET_UNITS), c.HomeSets+c.SpillSets, int(bpfConstantWAYS)
	}
	// Mapping every page now leaves nothing to fail later.
	for page := first / pageUnits; page <= (first+(count-1)*c.setUnits())/pageUnits; page++ {
		if _, err := p.heap.at(page * pageUnits); err != nil {
			return nil, err
		}
	}
	return func(yield func(*slot) bool) {
		set := make([]byte, sizeOf[bpfSet]()+ways*c.slotBytes())
		head := &overlay[bpfSet](set, 1)[0]
		s := slot{now: p.now()}
		for n := range count {
			memory, _ := p.heap.at(first + n*c.setUnits())
			if !copySet(set, memory) {
				continue
			}
			s.clock, s.missedEdits = head.Clock, int32(c.Edit-head.Edit)
			for way := range ways {
				at := set[sizeOf[bpfSet]()+way*c.slotBytes():]
				s.buckets, s.tag = overlay[bpfBucket](at, int(c.SlotBuckets)), head.Tag[way]
				s.key = overlay[uint64](at[c.bucketBytes():], int(c.KeyWords))
				if s.isLive(c) && !yield(&s) {
					return
				}
			}
		}
	}, nil
}

// copySet reads a set as the program does, between two looks at its version. It
// reports false for a set that was never written, or that never holds still.
func copySet(into, memory []byte) bool {
	const tries = 1000
	head := &overlay[bpfSet](memory, 1)[0]
	from, to := overlay[uint64](memory, len(into)/8), overlay[uint64](into, len(into)/8)
	for range tries {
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

// slot is a copy of a flow's state, as of now.
type slot struct {
	buckets     []bpfBucket
	key         []uint64
	tag         uint16
	now, clock  uint64
	missedEdits int32
}

func (s *slot) isLive(c *bpfRule) bool {
	if c.Window != 0 || s.missedEdits <= 0 {
		return slices.ContainsFunc(s.buckets, func(b bpfBucket) bool { return b.FullAt > s.now })
	}
	for i := range s.buckets {
		if s.held(c, i) < int64(c.Limit[i].Burst) {
			return true
		}
	}
	return false
}

func (s *slot) tokens(c *bpfRule) int64 {
	tokens := s.held(c, int(committed))
	if bpfMeter(c.Meter) != bpfMeterMETER_SLIDING_WINDOW {
		return tokens
	}
	// The window before this one counts in proportion to its overlap.
	now, previous := max(s.now, s.clock), s.buckets[second].Offset
	if now >= s.buckets[committed].FullAt {
		previous = s.buckets[committed].Offset
	}
	overlap, rest := mulDiv(previous, c.Window-now%c.Window, c.Window)
	if rest > c.WindowFraction {
		overlap++
	}
	return max(tokens-int64(overlap), 0)
}

// held is the whole tokens in a bucket. Across an edit that no packet has
// applied yet, it may be one short.
func (s *slot) held(c *bpfRule, i int) int64 {
	limit, edited := c.Limit[i], max(c.EditedAt, s.clock)
	if c.Window != 0 || s.missedEdits <= 0 {
		return s.buckets[i].held(limit, max(s.now, s.clock))
	}
	if s.missedEdits > 1 || s.buckets[i].FullAt <= edited || s.now > edited+c.LongestRefill {
		return int64(limit.Burst)
	}
	gained, _ := mulDiv(max(s.now, edited)-edited, limit.Num, limit.Den)
	return min(s.buckets[i].held(c.Before[i], edited)+int64(min(gained, 2*limit.Burst)), int64(limit.Burst))
}

func (b bpfBucket) held(limit bpfLimit, now uint64) int64 {
	if now >= b.FullAt {
		return int64(limit.Burst)
	}
	debt := (b.FullAt-now)*limit.Num + b.Offset
	return int64(limit.Burst) - int64((debt-1)/limit.Den+1)
}

// refusals reads the small float in a tag.
func refusals(tag uint16) uint64 {
	const steps = 1 << bpfConstantREFUSAL_MANTISSA_BITS
	count := uint64(tag >> bpfConstantTAG_FAMILY_BITS)
	return (steps+count%steps)<<(count/steps) - steps
}
