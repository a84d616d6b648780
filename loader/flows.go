package loader

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"iter"
	"net/netip"
	"time"

	"github.com/xdp-policer/policer/internal/packets"
	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/compile"
	"github.com/xdp-policer/policer/loader/internal/heap"
	"github.com/xdp-policer/policer/policy"
)

// Flow is a flow that holds a bucket. Fields that are not in its key are zero.
type Flow struct {
	Src, Dst               netip.Prefix
	SrcPort, DstPort, VLAN uint16
	Proto                  uint8
	SrcMAC, DstMAC         policy.MAC
	TTL                    uint8
	IPLength               uint16
	Mark                   uint32
	// Tokens is what its committed bucket holds, in whole tokens. A group's may be negative.
	Tokens int64
	// Refused counts its packets with the worst outcome since it took its slot, but for those that only waited.
	// It is exact up to 512, and beyond that an estimate within a few percent.
	Refused uint64
	// BannedFor is what is left of its ban, or 0.
	BannedFor time.Duration
}

// Table tells how full the room of a rule or group with a flow key is.
type Table struct {
	Name string
	// Flows may exceed MaxFlows, which is the number that is all but sure to fit.
	Flows, MaxFlows uint32
	// Banned is how many of the flows are.
	Banned uint32
}

func (p *Policer) indexOf(name string) (int, error) {
	if p.named == nil {
		p.named = map[string]int{}
		for i, rule := range p.entries {
			p.named[rule.Name] = i
		}
	}
	i, known := p.named[name]
	if !known {
		return 0, fmt.Errorf("%s has no rule or group named %q", p.Device.Hook(), name)
	}
	return i, nil
}

// Flows yields, in no order, the flows of a rule or group that are banned or whose buckets
// are not full. One without a flow key has a single flow. Use it before [Policer.Close].
func (p *Policer) Flows(name string) (iter.Seq[Flow], error) {
	i, err := p.indexOf(name)
	if err != nil {
		return nil, err
	}
	rule, c := p.entries[i], &p.instance.Rules[i]
	slots, err := p.heap.LiveSlots(c, p.now)
	if err != nil {
		return nil, err
	}
	// A shared bucket leaves the count of its refusals to the counters.
	var shared uint64
	if c.KeyWords == 0 {
		if shared, err = p.refusals(i); err != nil {
			return nil, err
		}
	}
	layout := compile.StoredLayout(rule.Per, c)
	return func(yield func(Flow) bool) {
		for s := range slots {
			flow := flowOf(rule.Per, s.Family(), layout.Fields(s.Key))
			flow.Tokens, flow.Refused, flow.BannedFor = s.Tokens(), shared, s.BannedFor()
			if c.KeyWords > 0 {
				flow.Refused = s.Refusals()
			}
			if !yield(flow) {
				return
			}
		}
	}, nil
}

// refusals counts the packets that a level's own bucket refused. Where they may wait,
// those that did so have the worst outcome too, so only the dropped ones count.
func (p *Policer) refusals(i int) (uint64, error) {
	c := &p.instance.Rules[i]
	counters, err := p.sumCounters(c.Counters)
	var more heap.Counters
	if err == nil && c.MoreCounters != 0 {
		more, err = p.sumCounters(c.MoreCounters)
	}
	refused := counters[c.WorstOutcome].Packets
	if p.entries[i].Exceed.Do == policy.Delay || more[abi.CCounterIndexMORE_DELAYED].Packets > 0 {
		refused = counters[abi.CCounterIndexCOUNT_DROPPED].Packets
	}
	return refused - min(counters[abi.CCounterIndexCOUNT_BY_GROUP].Packets, refused), err
}

// Tables counts the flows in every flow table.
func (p *Policer) Tables() ([]Table, error) {
	var tables []Table
	for i, rule := range p.entries {
		if rule.Per == (policy.FlowKey{}) {
			continue
		}
		slots, err := p.heap.LiveSlots(&p.instance.Rules[i], p.now)
		if err != nil {
			return nil, err
		}
		t := Table{Name: rule.Name, MaxFlows: cmp.Or(rule.MaxFlows, p.instance.Record.MaxFlows)}
		for s := range slots {
			if t.Flows++; s.BannedFor() > 0 {
				t.Banned++
			}
		}
		tables = append(tables, t)
	}
	return tables, nil
}

func flowOf(per policy.FlowKey, family abi.CFamily, field [abi.CFieldFIELD_COUNT]uint64) Flow {
	transport := field[abi.CFieldFIELD_TRANSPORT]
	return Flow{
		Src:     decodePrefix(per.Src, family, field[abi.CFieldFIELD_SRC_HIGH], field[abi.CFieldFIELD_SRC_LOW]),
		Dst:     decodePrefix(per.Dst, family, field[abi.CFieldFIELD_DST_HIGH], field[abi.CFieldFIELD_DST_LOW]),
		SrcPort: uint16(transport), DstPort: uint16(transport >> 16),
		Proto: uint8(transport >> 32), VLAN: uint16(transport >> 48),
		SrcMAC: decodeMAC(field[abi.CFieldFIELD_SRC_MAC]), DstMAC: decodeMAC(field[abi.CFieldFIELD_DST_MAC]),
		TTL: uint8(field[abi.CFieldFIELD_TTL]), IPLength: uint16(field[abi.CFieldFIELD_IP_LENGTH]), Mark: uint32(field[abi.CFieldFIELD_MARK]),
	}
}

func decodeMAC(word uint64) policy.MAC {
	var raw [8]byte
	binary.BigEndian.PutUint64(raw[:], word)
	return policy.MAC(raw[2:])
}

func decodePrefix(key policy.AddressKey, family abi.CFamily, high, low uint64) netip.Prefix {
	address := packets.Point{High: high, Low: low}
	switch {
	case key.Used && family == abi.CFamilyFAMILY_IPV4:
		return netip.PrefixFrom(address.Addr(policy.IPv4), int(key.Bits4))
	case key.Used && family == abi.CFamilyFAMILY_IPV6:
		return netip.PrefixFrom(address.Addr(policy.IPv6), int(key.Bits6))
	}
	return netip.Prefix{}
}
