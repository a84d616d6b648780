// Package compile turns a record into what the program reads: rules, keys, the
// classifier's table and a place on the heap for all state. It makes no system call.
package compile

import (
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/xdp-policer/policer/internal/parallel"
	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/heap"
	"github.com/xdp-policer/policer/loader/internal/record"
	"github.com/xdp-policer/policer/policy"
)

const (
	memoryLimit = 4 << 30
	// Past so many rules, their state is no longer in cache, and one is seldom busy on
	// several CPUs. So they get no leases, which would be one more miss for each packet.
	fewRules = 1024
)

// Host is what a plan depends on besides the policy.
type Host struct {
	CPUs int
	// Features are those that the CPU, the hook or a supplied clock call for.
	Features abi.CFeature
	Devices  Devices
}

// Previous is the state that a plan may take over.
type Previous struct {
	Policy           *policy.Policy
	Rules            []abi.CRule
	FirstUnits, IOUs uint32
	SpareAccounts    []uint32
}

// Plan is a record in the program's terms.
type Plan struct {
	Record *record.Record
	// Rules are the rules and then the groups.
	Rules []abi.CRule
	Usage abi.CUsage
	// Memory is about what it takes in the kernel. Table adds its own.
	Memory uint64
	// Heap and IOUs are the results of Place.
	Heap heap.Plan
	IOUs uint32
	// Edited are the previous rules whose buckets get new limits.
	Edited []*abi.CRule

	cpus    uint32
	devices Devices
	entries []*policy.Rule
	// old is nil if there is nothing to take over.
	old        *Previous
	oldEntries []*policy.Rule
	// layouts starts with the empty layout, of the rules that have no flow key.
	layouts  []KeyLayout
	layoutAt []uint32
	// resized are the tables of regulars that change their size, before and after.
	resized [][2]*abi.CFairness
	// banningLists has a bit for each list that ban-into names.
	banningLists uint64
}

// New compiles a valid record, or returns an error if it needs too much memory. old may be nil.
func New(r *record.Record, host Host, old *Previous) (*Plan, error) {
	all := record.Entries(r.Policy)
	p := &Plan{
		Record: r, Rules: make([]abi.CRule, len(all)), cpus: uint32(host.CPUs), devices: host.Devices, entries: all, old: old,
		layouts: make([]KeyLayout, 1), layoutAt: make([]uint32, len(all)),
	}
	if old != nil {
		p.oldEntries = record.Entries(old.Policy)
	}
	groups := make(map[string]uint32, len(r.Policy.Groups))
	for i, group := range all[len(r.Policy.Rules):] {
		groups[group.Name] = uint32(len(r.Policy.Rules) + i)
	}
	used := host.Features | when(r.Policy.DropsMalformed(), abi.CFeatureUSES_MALFORMED_DROP) |
		when(len(r.Policy.Rules) > fewRules, abi.CFeatureUSES_MANY_RULES)
	used |= when(len(r.Policy.Lists) > 0, abi.CFeatureUSES_LISTS)
	used |= when(r.Policy.Observe, abi.CFeatureUSES_OBSERVATION)
	p.chooseLayouts()
	parallel.Each(len(all), func(i int) {
		p.Rules[i] = compileRule(all[i], p.layout(i), r.MaxFlows, p.isGroup(i) || used&abi.CFeatureUSES_MANY_RULES == 0)
		p.Rules[i].Parent = groups[all[i].Parent]
	})
	for i, rule := range all {
		c := &p.Rules[i]
		used |= when(readsMACs(rule), abi.CFeatureUSES_MACS) | when(readsContent(rule), abi.CFeatureUSES_CONTENT)
		used |= features(c) | p.compileBanInto(rule, c) | when(len(rule.Match.Device) > 0, abi.CFeatureUSES_DEVICES)
		p.Usage.Meters |= 1 << c.Meter
		p.Usage.Routes |= 1 << c.Route
	}
	used |= p.linkShapers()
	p.Usage.Features = uint32(used | p.compileFamilies())
	return p, p.Need(p.heapFootprint() + heap.Footprint(uint64(len(all)*abi.SizeOf[abi.CRule]())))
}

func (p *Plan) chooseLayouts() {
	narrow := map[string]policy.FlowKey{}
	for i, was := range p.oldEntries {
		if c := &p.old.Rules[i]; c.KeyWords > 0 && c.KeyWords != layoutOf(was.Per, false).words {
			narrow[was.Name] = was.Per
		}
	}
	known := map[KeyLayout]uint32{}
	for i, rule := range p.entries {
		if rule.Per == (policy.FlowKey{}) {
			continue
		}
		layout := layoutOf(rule.Per, narrow[rule.Name] == rule.Per && !mayMatchIPv6(&rule.Match))
		if known[layout] == 0 {
			known[layout] = uint32(len(p.layouts))
			p.layouts = append(p.layouts, layout)
		}
		p.layoutAt[i] = known[layout]
	}
}

func (p *Plan) layout(i int) *KeyLayout { return &p.layouts[p.layoutAt[i]] }

func (p *Plan) isGroup(i int) bool { return i >= len(p.Record.Policy.Rules) }

// Need adds to Memory, and returns an error past the limit.
func (p *Plan) Need(bytes uint64) error {
	if p.Memory += bytes; p.Memory <= memoryLimit {
		return nil
	}
	advice := "lower max-flows, or give fewer rules a per key"
	near, tables := p.units()
	if near > tables {
		each := (p.Memory - tables*uint64(abi.UnitBytes)) / uint64(len(p.Rules))
		advice = fmt.Sprintf("each rule counts on all %d CPUs that this host could have, so keep to %s rules and groups, or boot with a lower nr_cpus",
			p.cpus, humanize.Comma(int64(memoryLimit/each*9/10/1000*1000)))
	}
	return &policy.Error{Message: fmt.Sprintf("this policy needs %s of kernel memory, and the limit is 4 GiB: %s", humanize.IBytes(p.Memory), advice)}
}
