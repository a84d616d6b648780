package loader

import (
	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/heap"
	"github.com/xdp-policer/policer/policy"
)

// Counters returns the totals since each rule was made.
func (p *Policer) Counters() (policy.Counters, error) {
	device, err := p.sumCounters(0)
	if err != nil {
		return policy.Counters{}, err
	}
	all := make([]policy.RuleCounters, len(p.instance.Rules))
	for i, rule := range p.entries {
		c, err := p.sumCounters(p.instance.Rules[i].Counters)
		if err != nil {
			return policy.Counters{}, err
		}
		all[i] = policy.RuleCounters{
			Name:      rule.Name,
			Conform:   c[abi.CCounterIndexCOUNT_CONFORM],
			Exceed:    c[abi.CCounterIndexCOUNT_EXCEED],
			Violate:   c[abi.CCounterIndexCOUNT_VIOLATE],
			Dropped:   c[abi.CCounterIndexCOUNT_DROPPED],
			Marked:    c[abi.CCounterIndexCOUNT_MARKED],
			Overflow:  c[abi.CCounterIndexCOUNT_OVERFLOW],
			Contended: c[abi.CCounterIndexCOUNT_CONTENDED],

			RefusedByGroup: c[abi.CCounterIndexCOUNT_BY_GROUP],
		}
		if all[i].Regulars, all[i].RegularsFull, err = p.heap.Regulars(&p.instance.Rules[i].Fair, p.now); err != nil {
			return policy.Counters{}, err
		}
		if more := p.instance.Rules[i].MoreCounters; more != 0 {
			if c, err = p.sumCounters(more); err != nil {
				return policy.Counters{}, err
			}
			all[i].Delayed, all[i].WaitedMicroseconds = c[abi.CCounterIndexMORE_DELAYED], c[abi.CCounterIndexMORE_WAITED].Packets
		}
	}
	rules := len(p.instance.Record.Policy.Rules)
	return policy.Counters{
		Unmatched: device[abi.CCounterIndexCOUNT_UNMATCHED], Malformed: device[abi.CCounterIndexCOUNT_MALFORMED],
		Rules: all[:rules:rules], Groups: all[rules:],
	}, nil
}

func (p *Policer) sumCounters(address uint32) (heap.Counters, error) {
	cpus, err := possibleCPUs()
	if err != nil {
		return heap.Counters{}, err
	}
	return p.heap.Counters(address, cpus)
}
