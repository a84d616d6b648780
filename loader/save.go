package loader

import (
	"cmp"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/compile"
	"github.com/xdp-policer/policer/loader/internal/heap"
	"github.com/xdp-policer/policer/loader/internal/saved"
	"github.com/xdp-policer/policer/policy"
)

// Save writes what a reboot would lose of a device's policer, for [Restore]: list entries, bans,
// regulars, counters, and buckets that take over a minute to refill. It holds up no packet or writer.
func Save(device string, w io.Writer) error {
	p, err := Open(device)
	if err != nil {
		return err
	}
	defer p.Close()
	now := p.now()
	p.now = func() uint64 { return now }
	return explain(p.save(w, time.Now()))
}

// save is for a view whose clock stands still, at the given time.
func (p *Policer) save(w io.Writer, at time.Time) error {
	s := &saved.State{Time: at}
	if err := p.saveCounters(s, "", hookCounters, &abi.CRule{}); err != nil {
		return err
	}
	for i, rule := range p.entries {
		c := &p.instance.Rules[i]
		if err := cmp.Or(p.saveCounters(s, rule.Name, levelCounters, c), p.saveFlows(s, rule, c), p.saveRegulars(s, rule, c)); err != nil {
			return err
		}
	}
	for _, l := range p.Policy.Lists {
		entries, err := p.ListEntries(l.Name)
		if err != nil {
			return err
		}
		list := saved.List{Name: l.Name}
		for _, e := range entries {
			if e.ExpiresIn == 0 {
				list.Lasting = append(list.Lasting, e.Prefix)
			} else {
				list.Timed = append(list.Timed, saved.Timed{Prefix: e.Prefix, Left: saved.MillisOf(e.ExpiresIn)})
			}
		}
		s.Lists = append(s.Lists, list)
	}
	return saved.Write(w, s)
}

// counterNames are a file's names for a level's counters, and for its more_counters.
type counterNames [2]map[string]abi.CCounterIndex

var (
	hookCounters  = counterNames{{"unmatched": abi.CCounterIndexCOUNT_UNMATCHED, "malformed": abi.CCounterIndexCOUNT_MALFORMED}}
	levelCounters = counterNames{{
		"conform": abi.CCounterIndexCOUNT_CONFORM, "exceed": abi.CCounterIndexCOUNT_EXCEED, "violate": abi.CCounterIndexCOUNT_VIOLATE,
		"dropped": abi.CCounterIndexCOUNT_DROPPED, "marked": abi.CCounterIndexCOUNT_MARKED, "overflow": abi.CCounterIndexCOUNT_OVERFLOW,
		"contended": abi.CCounterIndexCOUNT_CONTENDED, "refused_by_group": abi.CCounterIndexCOUNT_BY_GROUP,
	}, {
		"delayed": abi.CCounterIndexMORE_DELAYED, "waited_microseconds": abi.CCounterIndexMORE_WAITED,
	}}
)

// counterAddresses go with counterNames. The hook's own counters are those of an empty rule.
func counterAddresses(c *abi.CRule) []uint32 {
	if c.MoreCounters == 0 {
		return []uint32{c.Counters}
	}
	return []uint32{c.Counters, c.MoreCounters}
}

func (p *Policer) saveCounters(s *saved.State, name string, names counterNames, c *abi.CRule) error {
	totals := map[string][2]uint64{}
	for i, address := range counterAddresses(c) {
		sum, err := p.sumCounters(address)
		if err != nil {
			return err
		}
		for counter, index := range names[i] {
			if sum[index] != (policy.Counter{}) {
				totals[counter] = [2]uint64{sum[index].Packets, sum[index].Bytes}
			}
		}
	}
	if len(totals) > 0 {
		s.Counters = append(s.Counters, saved.Counters{Name: name, Totals: totals})
	}
	return nil
}

// savedKinds has the number of token buckets of each meter, and its name in a file.
var savedKinds = [...]struct {
	name    string
	buckets int
}{
	policy.TwoColor: {"token-bucket", 1}, policy.RFC2697: {"rfc2697", 2}, policy.RFC2698: {"rfc2698", 2}, policy.RFC4115: {"rfc4115", 2},
	policy.Fixed: {"fixed-window", 0}, policy.Sliding: {"sliding-window", 0},
}

func savedMeter(rule *policy.Rule, c *abi.CRule) saved.Meter {
	meter := saved.Meter{Kind: savedKinds[rule.Meter()].name, Unit: "packets", Window: saved.MillisOf(time.Duration(c.Window))}
	if c.Has(abi.CRuleFlagRULE_COUNTS_BYTES) {
		meter.Unit = "bytes"
	}
	return meter
}

// refillsSlowly tells whether a level's buckets are worth saving.
func refillsSlowly(c *abi.CRule) bool {
	const slow = uint64(time.Minute)
	return c.Window > slow || abi.CMeter(c.Meter) == abi.CMeterMETER_SLIDING_WINDOW && 2*c.Window > slow ||
		slices.ContainsFunc(c.Limit[:], func(l abi.CLimit) bool { return l.Num != 0 && l.Burst*l.Den/l.Num > slow })
}

func (p *Policer) saveFlows(s *saved.State, rule *policy.Rule, c *abi.CRule) error {
	var tables []*abi.CRule
	isSlow := refillsSlowly(c)
	if isSlow {
		tables = append(tables, c.SharedSet())
	}
	if c.KeyWords > 0 && (isSlow || c.Ban != 0) {
		tables = append(tables, c)
	}
	var flows []saved.Flow
	layout := compile.StoredLayout(rule.Per, c)
	for _, table := range tables {
		slots, err := p.heap.LiveSlots(table, p.now)
		if err != nil {
			return err
		}
		for slot := range slots {
			flow := saved.Flow{Shared: table != c, Ban: saved.MillisOf(slot.BannedFor())}
			if isSlow {
				saveBuckets(&flow, slot, c, savedKinds[rule.Meter()].buckets)
			}
			if !flow.Shared {
				flow.Key = savedKey(flowOf(rule.Per, slot.Family(), layout.Fields(slot.Key)))
			}
			if flow.HasBuckets() || flow.Ban != 0 {
				flows = append(flows, flow)
			}
		}
	}
	if flows != nil {
		per := maps.Collect((&policy.Rule{Per: rule.Per}).Settings())["per"]
		s.Flows = append(s.Flows, saved.Flows{Name: rule.Name, Per: per, Meter: savedMeter(rule, c), Flows: flows})
	}
	return nil
}

func saveBuckets(flow *saved.Flow, slot *heap.Slot, c *abi.CRule, buckets int) {
	if count, before, left := slot.Window(); c.Window != 0 && left > 0 {
		flow.Window = &saved.Window{Count: count, Before: before, Left: saved.MillisOf(left)}
	}
	for i := range buckets {
		flow.Tokens = append(flow.Tokens, slot.Holds(abi.CBucketIndex(i)))
	}
	if flow.Shared && c.Limit[abi.Guarantee].Num != 0 {
		flow.Guarantee = new(slot.Holds(abi.Guarantee))
	}
}

func savedKey(f Flow) saved.Key {
	return saved.Key{
		Src: f.Src, Dst: f.Dst, SrcPort: f.SrcPort, DstPort: f.DstPort, VLAN: f.VLAN, Proto: f.Proto, SrcMAC: f.SrcMAC, DstMAC: f.DstMAC,
		TTL: f.TTL, IPLength: f.IPLength, Mark: f.Mark,
	}
}
