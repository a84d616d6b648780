package loader

import (
	"cmp"
	"encoding/binary"
	"math"
	"time"

	"github.com/xdp-policer/policer/internal/packets"
	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/compile"
	"github.com/xdp-policer/policer/loader/internal/saved"
	"github.com/xdp-policer/policer/policy"
)

func (r *restoration) flows() error {
	defer func() {
		if r.restorer != nil {
			r.restorer.Close()
		}
	}()
	for i := range r.state.Flows {
		if err := r.flowsOfLevel(&r.state.Flows[i]); err != nil {
			return err
		}
	}
	return nil
}

// misfits says why a level cannot take some saved buckets, and why not the bans. Each is empty if it can.
func misfits(from *saved.Flows, rule *policy.Rule, c *abi.CRule) (buckets, bans string) {
	if rule == nil {
		return noSuchLevel, noSuchLevel
	}
	var was policy.Rule
	if from.Per != "" && was.Set("per", from.Per) != nil || was.Per != rule.Per {
		return "its per has changed", "its per has changed"
	}
	if savedMeter(rule, c) != from.Meter || rule.Meter() == policy.Unmetered {
		buckets = "its kind of meter, its window or its unit has changed"
	}
	if c.Ban == 0 {
		bans = "it has no ban now"
	}
	return buckets, bans
}

func (r *restoration) flowsOfLevel(from *saved.Flows) (err error) {
	rule, c := r.level(from.Name)
	noBuckets, noBans := misfits(from, rule, c)
	takes := func(thing, misfit string) bool {
		if misfit != "" {
			r.leaveOut(1, thing, from.Name, misfit)
		}
		return misfit == ""
	}
	var flows []abi.CSavedFlow
	for i := range from.Flows {
		flow, into := &from.Flows[i], abi.CSavedFlow{}
		if r.wants("buckets") && flow.HasBuckets() && takes("bucket", noBuckets) {
			into.Bucket = r.bucketsOf(flow, c, savedKinds[rule.Meter()].buckets)
		}
		if left := flow.Ban.Left(r.elapsed); r.wants("bans") && left > 0 && !flow.Shared && takes("ban", noBans) {
			into.Bucket[c.SlotBuckets-1].FullAt = r.now + uint64(left)
		}
		if into.Bucket == (abi.CSavedFlow{}).Bucket {
			continue
		}
		if !flow.Shared {
			layout := compile.StoredLayout(rule.Per, c)
			family, fields := fieldsOf(&flow.Key)
			into.Family, into.Key = uint32(family), layout.Cut(family, &fields)
		}
		flows = append(flows, into)
	}
	if flows == nil {
		return nil
	}
	if r.restorer == nil {
		if r.restorer, err = r.view.instance.NewRestorer(r.setting); err != nil {
			return err
		}
	}
	if err := r.restorer.Tighten(c, flows); err != nil {
		return err
	}
	r.countFlows(from.Name, c, flows)
	return nil
}

func (r *restoration) countFlows(name string, c *abi.CRule, flows []abi.CSavedFlow) {
	for _, flow := range flows {
		if flow.IsPlaced == 0 {
			r.leaveOut(1, "flow", name, "its table is full: raise max-flows")
			continue
		}
		if ban := &flow.Bucket[c.SlotBuckets-1]; c.Ban != 0 && flow.Family != uint32(abi.CFamilyFAMILY_NONE) && ban.FullAt != 0 {
			r.Bans, *ban = r.Bans+1, abi.CBucket{}
		}
		if flow.Bucket != (abi.CSavedFlow{}).Bucket {
			r.Buckets++
		}
	}
}

// bucketsOf leaves those zero that have refilled. As in an edit, a bucket keeps its tokens under other limits.
func (r *restoration) bucketsOf(flow *saved.Flow, c *abi.CRule, count int) (buckets [abi.CBucketIndexBUCKET_COUNT]abi.CBucket) {
	var debts [len(buckets)]uint64
	for i, tokens := range flow.Tokens[:min(len(flow.Tokens), count)] {
		debts[i] = debtOf(tokens, c.Limit[i])
	}
	if abi.CMeter(c.Meter) == abi.CMeterMETER_RFC2697 {
		debts[abi.Second] = max(debts[abi.Second], debts[abi.Committed])
	}
	if flow.Guarantee != nil && flow.Shared {
		debts[abi.Guarantee] = debtOf(*flow.Guarantee, c.Limit[abi.Guarantee])
	}
	for i, debt := range debts {
		if num := c.Limit[i].Num; debt > 0 && num > 0 {
			if wait := (debt-1)/num + 1; wait > uint64(r.elapsed) {
				buckets[i] = abi.CBucket{FullAt: r.now + wait - uint64(r.elapsed), Offset: debt - wait*num}
			}
		}
	}
	if flow.Window != nil && c.Window != 0 {
		buckets[abi.Committed], buckets[abi.Second] = r.windowsOf(*flow.Window, c)
	}
	return buckets
}

// debtOf is in 1/den tokens, and stops at two bursts.
func debtOf(tokens float64, l abi.CLimit) uint64 {
	whole := math.Ceil(tokens)
	switch burst := float64(l.Burst); {
	case tokens >= burst:
		return 0
	case tokens <= -burst:
		return 2 * l.Burst * l.Den
	}
	return (l.Burst-uint64(int64(whole)))*l.Den + uint64(math.Round((whole-tokens)*float64(l.Den)))
}

func (r *restoration) windowsOf(w saved.Window, c *abi.CRule) (this, last abi.CBucket) {
	left, slides := w.Left.Duration()-r.elapsed, abi.CMeter(c.Meter) == abi.CMeterMETER_SLIDING_WINDOW
	if left <= 0 && slides {
		left, w.Count, w.Before = left+time.Duration(c.Window), 0, w.Count
	}
	if left <= 0 {
		return this, last
	}
	// Within one boot, the window is one of the program's own, but for the error of two clocks.
	const clockError = uint64(time.Second)
	end := r.now + uint64(left)
	if own := (end + clockError) / c.Window * c.Window; own+clockError > end && own > r.now {
		end = own
	}
	if slides {
		last = abi.CBucket{FullAt: end + c.Window, Offset: w.Before}
	}
	return abi.CBucket{FullAt: end, Offset: w.Count}, last
}

// fieldsOf undoes flowOf.
func fieldsOf(k *saved.Key) (family abi.CFamily, field [abi.CFieldFIELD_COUNT]uint64) {
	switch address := cmp.Or(k.Src, k.Dst).Addr(); {
	case address.Is4():
		family = abi.CFamilyFAMILY_IPV4
	case address.Is6():
		family = abi.CFamilyFAMILY_IPV6
	default:
		family = abi.CFamilyFAMILY_OTHER
	}
	src, dst := packets.PointOf(k.Src.Addr()), packets.PointOf(k.Dst.Addr())
	field[abi.CFieldFIELD_SRC_HIGH], field[abi.CFieldFIELD_SRC_LOW] = src.High, src.Low
	field[abi.CFieldFIELD_DST_HIGH], field[abi.CFieldFIELD_DST_LOW] = dst.High, dst.Low
	field[abi.CFieldFIELD_TRANSPORT] = uint64(k.SrcPort) | uint64(k.DstPort)<<16 | uint64(k.Proto)<<32 | uint64(k.VLAN)<<48
	field[abi.CFieldFIELD_SRC_MAC], field[abi.CFieldFIELD_DST_MAC] = encodeMAC(k.SrcMAC), encodeMAC(k.DstMAC)
	field[abi.CFieldFIELD_TTL], field[abi.CFieldFIELD_IP_LENGTH], field[abi.CFieldFIELD_MARK] = uint64(k.TTL), uint64(k.IPLength), uint64(k.Mark)
	return family, field
}

func encodeMAC(mac policy.MAC) uint64 {
	return binary.BigEndian.Uint64(append([]byte{0, 0}, mac[:]...))
}
