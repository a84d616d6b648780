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
	{address: func(c *abi.CRule) *uint32 { return &c.Fair.Due }, units: func(*abi.CRule, uint32) uint32 { return lineUnits }},
}

// isFlowTable tells the part that the program seeks only through the list of pages.
func (p part) isFlowTable(c *abi.CRule) bool { return c.KeyWords > 0 && p.address(c) == &c.Sets }

// perCPU rounds up to pairs of cache lines, which a CPU fetches together.
func perCPU[T any](_ *abi.CRule, cpus uint32) uint32 {
	return (cpus*abi.UnitsOf[T]() + lineUnits - 1) / lineUnits * lineUnits
}

const lineUnits = uint32(abi.CConstantSHARED_SET_UNITS)

func (p *Plan) deviceUnits() (counters, ious uint32) {
	return perCPU[abi.CCounters](nil, p.cpus), uint32(abi.CConstantIOU_ROWS) * abi.UnitsOf[abi.CIouRow]()
}

// units adds up the parts that could fit the first page, and those that are too large.
func (p *Plan) units() (small, large uint64) {
	counters, ious := p.deviceUnits()
	small = uint64(counters + ious)
	for i := range p.Rules {
		for _, part := range parts {
			switch units := part.units(&p.Rules[i], p.cpus); {
			case *part.address(&p.Rules[i]) == 0:
			case units > max(abi.PageUnits/2, counters) || part.isFlowTable(&p.Rules[i]):
				large += uint64(units)
			default:
				small += uint64(units)
			}
		}
	}
	return small, large
}

// firstUnits leaves a small policy room to grow, without the whole page that a host of
// many devices could not afford.
func (p *Plan) firstUnits(small uint64) uint32 {
	if p.old != nil {
		return p.old.FirstUnits
	}
	const spareRules = 32
	counters, _ := p.deviceUnits()
	return uint32(min(2*small+uint64(spareRules*2*counters), uint64(abi.PageUnits)))
}

func (p *Plan) heapFootprint() uint64 {
	small, large := p.units()
	first := p.firstUnits(small)
	rest := large + small - min(small, uint64(first-lineUnits))
	return heap.PageFootprint(first) + (rest+uint64(abi.PageUnits)-1)/uint64(abi.PageUnits)*heap.PageFootprint(abi.PageUnits)
}

// Place gives every rule its state: what it had before, or else room that was not in use.
func (p *Plan) Place() {
	p.resized = nil
	small, _ := p.units()
	first := p.firstUnits(small)
	p.Heap.FirstUnits = first
	counters, ious := p.deviceUnits()
	device := heap.Region{Units: counters}
	// Closing the first page's end keeps a region from running on into the next.
	taken := []heap.Region{device, {Start: first - lineUnits, Units: abi.PageUnits - first + lineUnits}}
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
		p.IOUs = p.old.IOUs
		taken = append(taken, heap.Region{Start: p.IOUs, Units: ious})
	}
	free := heap.NewAllocator(taken)
	settle := func(address *uint32, units uint32, inFirstPage bool) {
		if *address == unplaced {
			*address = free.Take(units, inFirstPage).Start
			p.Heap.Fresh = append(p.Heap.Fresh, heap.Region{Start: *address, Units: units})
		} else if *address != 0 {
			p.Heap.Kept = append(p.Heap.Kept, heap.Region{Start: *address, Units: units})
		}
	}
	settle(&p.IOUs, ious, true)
	for n := range p.Rules {
		// Groups see the most packets, so they get the first page before the rules do.
		i := (n + len(p.Record.Policy.Rules)) % len(p.Rules)
		if j, known := named[p.entries[i].Name]; known && p.isGroup(i) == (j >= len(p.old.Policy.Rules)) {
			p.inherit(i, j)
		}
		for _, part := range parts {
			c := &p.Rules[i]
			settle(part.address(c), part.units(c, p.cpus), !part.isFlowTable(c))
		}
	}
}

// inherit gives rule i what it can keep of old rule j, and reports whether that is all it needs.
func (p *Plan) inherit(i, j int) bool {
	c, was := &p.Rules[i], &p.old.Rules[j]
	keepsBuckets, isWhole := p.keepsBuckets(i, p.oldEntries[j], was), true
	if keepsBuckets {
		inheritEdits(c, was)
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
	return true
}

func (p *Plan) keepsBuckets(i int, before *policy.Rule, was *abi.CRule) bool {
	c := &p.Rules[i]
	return c.Meter == was.Meter && c.Window == was.Window && c.SlotBuckets == was.SlotBuckets &&
		c.Has(abi.CRuleFlagRULE_COUNTS_BYTES) == was.Has(abi.CRuleFlagRULE_COUNTS_BYTES) &&
		c.HomeSets == was.HomeSets && c.SpillSets == was.SpillSets &&
		(c.HomeSets == 0 || *p.layout(i) == StoredLayout(before.Per, was))
}
