package loader

import (
	"sync/atomic"

	"github.com/xdp-policer/policer/policy"
)

// Counters returns the totals since each rule was made.
func (p *Policer) Counters() (policy.Counters, error) {
	if err := p.mapState(); err != nil {
		return policy.Counters{}, err
	}
	device, err := p.sumCounters(0)
	if err != nil {
		return policy.Counters{}, err
	}
	all := make([]policy.RuleCounters, len(p.instance.rules))
	for i, rule := range p.entries {
		c, err := p.sumCounters(p.instance.rules[i].Counters)
		if err != nil {
			return policy.Counters{}, err
		}
		all[i] = policy.RuleCounters{
			Name:      rule.Name,
			Conform:   c[bpfCounterIndexCOUNT_CONFORM],
			Exceed:    c[bpfCounterIndexCOUNT_EXCEED],
			Violate:   c[bpfCounterIndexCOUNT_VIOLATE],
			Dropped:   c[bpfCounterIndexCOUNT_DROPPED],
			Marked:    c[bpfCounterIndexCOUNT_MARKED],
			Overflow:  c[bpfCounterIndexCOUNT_OVERFLOW],
			Contended: c[bpfCounterIndexCOUNT_CONTENDED],
		}
	}
	rules := len(p.instance.record.policy.Rules)
	return policy.Counters{
		Unmatched: device[bpfCounterIndexCOUNT_UNMATCHED], Malformed: device[bpfCounterIndexCOUNT_MALFORMED],
		Rules: all[:rules:rules], Groups: all[rules:],
	}, nil
}

func (p *Policer) sumCounters(address uint32) (sum [bpfCounterIndexCOUNT_SLOTS]policy.Counter, err error) {
	cpus, err := possibleCPUs()
	if err != nil {
		return sum, err
	}
	for cpu := range cpus {
		memory, err := p.heap.at(address + uint32(cpu*sizeOf[bpfCounters]())/unitBytes)
		if err != nil {
			return sum, err
		}
		own := overlay[bpfCounter](memory, len(sum))
		for i := range sum {
			sum[i].Packets += atomic.LoadUint64(&own[i].Packets)
			sum[i].Bytes += atomic.LoadUint64(&own[i].Bytes)
		}
	}
	return sum, nil
}
