package compile

import (
	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/heap"
	"github.com/xdp-policer/policer/policy"
)

// unplaced stands for the address of a part that a rule needs, until it has one.
const unplaced = ^uint32(0)

// part is one region of a rule's state. A rule whose address for it is 0 has none.
type part struct {
	address func(c *abi.CRule) *uint32
	units   func(c *abi.CRule, cpus uint32) uint32
	// ofBuckets tells that it starts anew when the buckets do. Other parts last as long as the rule's name.
	ofBuckets bool
}

var parts = [...]part{
	{address: func(c *abi.CRule) *uint32 { return &c.Counters }, units: perCPU[abi.CCounters]},
	{address: func(c *abi.CRule) *uint32 { return &c.Leases }, units: perCPU[abi.CLease], ofBuckets: true},
	{address: func(c *abi.CRule) *uint32 { return &c.Sets }, units: func(c *abi.CRule, _ uint32) uint32 { return c.BucketUnits() }, ofBuckets: true},
	{address: func(c *abi.CRule) *uint32 { return &c.Fair.State }, units: fairUnits},
	{address: func(c *abi.CRule) *uint32 { return &c.Fair.Newcomers }, units: newcomersUnits},
	{address: func(c *abi.CRule) *uint32 { return &c.Fair.Ttls }, units: ttlUnits},
	{address: func(c *abi.CRule) *uint32 { return &c.Child.Account }, units: func(*abi.CRule, uint32) uint32 { return lineUnits }},
	{address: func(c *abi.CRule) *uint32 { return &c.MoreCounters }, units: perCPU[abi.CCounters]},
	{address: func(c *abi.CRule) *uint32 { return &c.Cells }, units: cellUnits, ofBuckets: true},
	{address: func(c *abi.CRule) *uint32 { return &c.Loads }, units: loadUnits, ofBuckets: true},
}

// perCPU rounds up to pairs of cache lines, which a CPU fetches together.
func perCPU[T any](_ *abi.CRule, cpus uint32) uint32 {
	return (cpus*abi.UnitsOf[T]() + lineUnits - 1) / lineUnits * lineUnits
}

const lineUnits = uint32(abi.CConstantSHARED_SET_UNITS)

func (p *Plan) deviceUnits() (counters, ious uint32) {
	return perCPU[abi.CCounters](nil, p.cpus), uint32(abi.CConstantIOU_ROWS) * abi.UnitsOf[abi.CIouRow]()
}

// isLarge tells a flow table, and the like, from what every packet of a rule touches.
func (p *Plan) isLarge(units uint32) bool {
	return units > max(abi.PageUnits/2, perCPU[abi.CCounters](nil, p.cpus))
}

// units adds up the small parts and the large.
func (p *Plan) units() (small, large uint64) {
	counters, ious := p.deviceUnits()
	small = uint64(counters + ious)
	for i := range p.Rules {
		for _, part := range parts {
			switch units := part.units(&p.Rules[i], p.cpus); {
			case *part.address(&p.Rules[i]) == 0:
			case p.isLarge(units):
				large += uint64(units)
			default:
				small += uint64(units)
			}
		}
	}
	return small, large
}

// firstUnits leaves a small policy room to grow, without the whole page that a host of many
// devices could not afford. A larger one gets up to 4 MiB, the most that Linux 5.18 allows.
func (p *Plan) firstUnits(small, large uint64) uint32 {
	if p.old != nil {
		return p.old.FirstUnits
	}
	const spareRules, mostPages = 32, 15
	counters, _ := p.deviceUnits()
	// Counters grow with the possible CPUs, of which a VM may have hundreds, so the room has a bound.
	units := small + large + min(small, uint64(abi.PageUnits/2)) + uint64(min(spareRules*2*counters, abi.PageUnits))
	if small+large <= uint64(abi.PageUnits) {
		return min(uint32(units), abi.PageUnits)
	}
	return uint32(min(pagesFor(units), mostPages)) * abi.PageUnits
}

func pagesFor(units uint64) uint64 {
	return (units + uint64(abi.PageUnits) - 1) / uint64(abi.PageUnits)
}

func (p *Plan) heapFootprint() uint64 {
	small, large := p.units()
	first := p.firstUnits(small, large)
	return heap.PageFootprint(first) + pagesFor(small+large-min(small+large, uint64(first)))*heap.PageFootprint(abi.PageUnits)
}

// Place gives every rule its state: what it had before, or else room that was not in use.
func (p *Plan) Place() {
	p.resized, p.Edited = nil, nil
	first := p.firstUnits(p.units())
	p.Heap.FirstUnits = first
	counters, ious := p.deviceUnits()
	device := heap.Region{Units: counters}
	taken := []heap.Region{device}
	if first < abi.PageUnits {
		taken = append(taken, heap.Region{Start: first, Units: abi.PageUnits - first})
	}
	named := make(map[string]int, len(p.oldEntries))
	for i, rule := range p.oldEntries {
		named[rule.Name] = i
		for _, part := range parts {
			if was := &p.old.Rules[i]; *part.address(was) != 0 {
				taken = append(taken, heap.Region{Start: *part.address(was), Units: part.units(was, p.cpus)})
			}
		}
	}
	if p.IOUs = unplaced; p.old == nil {
		p.Heap.Fresh = append(p.Heap.Fresh, device)
	} else if p.Heap.Kept = append(p.Heap.Kept, device); p.old.IOUs != 0 {
		for _, address := range p.old.SpareAccounts {
			taken = append(taken, heap.Region{Start: address, Units: lineUnits})
		}
		p.IOUs = p.old.IOUs
		taken = append(taken, heap.Region{Start: p.IOUs, Units: ious})
	}
	free := heap.NewAllocator(taken)
	settle := func(address *uint32, units uint32) {
		if *address == unplaced {
			*address = free.Take(units).Start
			p.Heap.Fresh = append(p.Heap.Fresh, heap.Region{Start: *address, Units: units})
		} else if *address != 0 {
			p.Heap.Kept = append(p.Heap.Kept, heap.Region{Start: *address, Units: units})
		}
	}
	settle(&p.IOUs, ious)
	for i, rule := range p.entries {
		if j, known := named[rule.Name]; known && p.isGroup(i) == (j >= len(p.old.Policy.Rules)) {
			p.inherit(i, j)
		}
	}
	// The program reaches the first page fastest. Groups see the most packets, so they come first.
	for _, large := range []bool{false, true} {
		for n := range p.Rules {
			c := &p.Rules[(n+len(p.Record.Policy.Rules))%len(p.Rules)]
			for _, part := range parts {
				if units := part.units(c, p.cpus); p.isLarge(units) == large {
					settle(part.address(c), units)
				}
			}
		}
	}
	p.linkLearners()
}

// inherit gives rule i what it can keep of old rule j, and reports whether that is all it needs.
func (p *Plan) inherit(i, j int) bool {
	c, was := &p.Rules[i], &p.old.Rules[j]
	keepsBuckets, isWhole := p.keepsBuckets(i, p.oldEntries[j], was), true
	if keepsBuckets {
		if inheritEdits(c, was); c.Edit != was.Edit {
			p.Edited = append(p.Edited, was)
		}
	}
	for _, part := range parts {
		address, had := part.address(c), *part.address(was)
		if *address != 0 && had != 0 && (keepsBuckets || !part.ofBuckets) && part.units(c, p.cpus) == part.units(was, p.cpus) {
			*address = had
		}
		isWhole = isWhole && *address != unplaced
	}
	return p.inheritFairness(i, j) && isWhole
}

// PlaceInPlace is Place for a plan that the previous program can enforce as it
// is. For any other it reports false, and Place may follow.
func (p *Plan) PlaceInPlace() bool {
	if len(p.oldEntries) != len(p.entries) || len(p.old.Policy.Rules) != len(p.Record.Policy.Rules) {
		return false
	}
	for i, rule := range p.entries {
		if was := p.oldEntries[i]; rule.Name != was.Name || !rule.Match.Equal(&was.Match) || !p.inherit(i, i) {
			return false
		}
		p.Rules[i].OtherWords = p.old.Rules[i].OtherWords
	}
	p.linkLearners()
	return true
}

func (p *Plan) keepsBuckets(i int, before *policy.Rule, was *abi.CRule) bool {
	c := &p.Rules[i]
	return c.Meter == was.Meter && c.Window == was.Window && c.SlotBuckets == was.SlotBuckets &&
		c.Has(abi.CRuleFlagRULE_COUNTS_BYTES) == was.Has(abi.CRuleFlagRULE_COUNTS_BYTES) &&
		c.HomeSets == was.HomeSets && c.SpillSets == was.SpillSets &&
		(c.HomeSets == 0 || *p.layout(i) == StoredLayout(before.Per, was))
}
