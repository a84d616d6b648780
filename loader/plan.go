package loader

import (
	"cmp"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/dustin/go-humanize"

	"github.com/xdp-policer/policer/loader/internal/hook"
	"github.com/xdp-policer/policer/policy"
)

const memoryLimit = 4 << 30

// possibleCPUs is a variable so that a test can lay out state that fits any machine.
var possibleCPUs = ebpf.PossibleCPU

// Memory returns about how much kernel memory a valid policy takes on this
// machine, apart from its classifier, or an error if that is over the limit.
// maxFlows is as in [Options]. It needs no privileges.
func Memory(p *policy.Policy, maxFlows uint32) (uint64, error) {
	pl, err := newPlan(&record{policy: p, maxFlows: cmp.Or(maxFlows, policy.DefaultMaxFlows)})
	if err != nil {
		return 0, err
	}
	return pl.memory, nil
}

// plan is a record in the program's terms.
type plan struct {
	record  *record
	target  hook.Target
	entries []*policy.Rule
	rules   []bpfRule
	// layouts starts with the empty layout, of the rules that have no flow key.
	layouts  []keyLayout
	layoutAt []uint32
	features bpfFeature
	// counterUnits is the size of one rule's counters, for all CPUs.
	counterUnits uint32
	memory       uint64
	heap         heapPlan
}

func newPlan(r *record) (*plan, error) {
	cpus, err := possibleCPUs()
	if err != nil {
		return nil, err
	}
	all := entries(r.policy)
	p := &plan{
		record: r, entries: all, rules: make([]bpfRule, len(all)),
		layouts: make([]keyLayout, 1), layoutAt: make([]uint32, len(all)),
		features:     when(r.policy.DropsMalformed(), bpfFeatureUSES_MALFORMED_DROP),
		counterUnits: uint32(cpus*sizeOf[bpfCounters]()) / unitBytes,
	}
	groups := make(map[string]uint32, len(r.policy.Groups))
	for i, group := range all[len(r.policy.Rules):] {
		groups[group.Name] = uint32(len(r.policy.Rules) + i)
	}
	known := map[keyLayout]uint32{}
	units := uint64(p.counterUnits)
	for i, rule := range all {
		if rule.Per != (policy.FlowKey{}) {
			layout := layoutOf(rule)
			if known[layout] == 0 {
				known[layout] = uint32(len(p.layouts))
				p.layouts = append(p.layouts, layout)
			}
			p.layoutAt[i] = known[layout]
		}
		p.rules[i] = compileRule(rule, p.layout(i), r.maxFlows)
		p.rules[i].Parent = groups[rule.Parent]
		p.features |= p.rules[i].features()
		units += uint64(p.counterUnits + p.rules[i].bucketUnits())
	}
	pages := (units + uint64(pageUnits) - 1) / uint64(pageUnits)
	return p, p.need(pages*uint64(pageBytes) + uint64(len(all)*sizeOf[bpfRule]()))
}

func (p *plan) layout(i int) *keyLayout { return &p.layouts[p.layoutAt[i]] }

func (p *plan) need(bytes uint64) error {
	if p.memory += bytes; p.memory <= memoryLimit {
		return nil
	}
	return invalidf("this policy needs %s of kernel memory, and the limit is 4 GiB: lower max-flows, or give fewer rules a per key",
		humanize.IBytes(p.memory))
}

// place gives every rule its counters and buckets: those that it has in old,
// which may be nil, or else room that old does not use.
func (p *plan) place(old *instance) {
	device := region{0, p.counterUnits}
	// The program reaches page 0 fastest. Closing its end keeps large flow tables out of it.
	const end = uint32(bpfConstantSHARED_SET_UNITS)
	taken := []region{device, {pageUnits - end, end}}
	var before []*policy.Rule
	if old == nil {
		p.heap.fresh = append(p.heap.fresh, device)
	} else {
		p.heap.kept = append(p.heap.kept, device)
		before = entries(old.record.policy)
	}
	named := make(map[string]int, len(before))
	for i, rule := range before {
		named[rule.Name] = i
		c := &old.rules[i]
		taken = append(taken, region{c.Counters, p.counterUnits}, region{c.Sets, c.bucketUnits()})
	}
	free := newAllocator(taken)
	take := func(units uint32) uint32 {
		r := free.take(units)
		p.heap.fresh = append(p.heap.fresh, r)
		return r.start
	}

	for i, rule := range p.entries {
		c := &p.rules[i]
		units := c.bucketUnits()
		j, known := named[rule.Name]
		if !known || p.isGroup(i) != (j >= len(old.record.policy.Rules)) {
			c.Counters, c.Sets = take(p.counterUnits), take(units)
			continue
		}
		c.Counters = old.rules[j].Counters
		p.heap.kept = append(p.heap.kept, region{c.Counters, p.counterUnits})
		if !p.keepsBuckets(i, before[j], &old.rules[j]) {
			c.Sets = take(units)
			continue
		}
		c.inheritBuckets(&old.rules[j], p.isGroup(i))
		p.heap.kept = append(p.heap.kept, region{c.Sets, units})
	}
}

// placeInPlace is place for a plan that old's program can enforce as it is.
// For any other it reports false.
func (p *plan) placeInPlace(old *instance) bool {
	before := entries(old.record.policy)
	if len(before) != len(p.entries) || len(old.record.policy.Rules) != len(p.record.policy.Rules) {
		return false
	}
	for i, rule := range p.entries {
		if rule.Name != before[i].Name || !sameMatch(&rule.Match, &before[i].Match) || !p.keepsBuckets(i, before[i], &old.rules[i]) {
			return false
		}
	}
	for i := range p.rules {
		c, was := &p.rules[i], &old.rules[i]
		c.Counters, c.OtherWords = was.Counters, was.OtherWords
		c.inheritBuckets(was, p.isGroup(i))
	}
	return true
}

func (p *plan) isGroup(i int) bool { return i >= len(p.record.policy.Rules) }

func (p *plan) keepsBuckets(i int, before *policy.Rule, was *bpfRule) bool {
	c := &p.rules[i]
	return c.Meter == was.Meter && c.Window == was.Window &&
		c.has(bpfRuleFlagRULE_COUNTS_BYTES) == was.has(bpfRuleFlagRULE_COUNTS_BYTES) &&
		c.HomeSets == was.HomeSets && c.SpillSets == was.SpillSets &&
		(c.HomeSets == 0 || *p.layout(i) == layoutOf(before))
}

func sameMatch(a, b *policy.Match) bool {
	theirs := ranges(b)
	for i, list := range ranges(a) {
		if !slices.Equal(*list, *theirs[i]) {
			return false
		}
	}
	return a.Family == b.Family && a.TCPFlags == b.TCPFlags && a.Fragment == b.Fragment &&
		slices.Equal(a.Src, b.Src) && slices.Equal(a.Dst, b.Dst)
}
