package model

import (
	"maps"
	"math"
	"time"

	"github.com/xdp-policer/policer/policy"
)

const (
	// deepest is how many halvings lie between the whole rate and the least share.
	deepest = 128
	// leeway is how many halvings an address must lie below the share to excuse
	// one doubling above it by its network or its port.
	leeway = 32
	// regularsMost is the part of the rate that one regular may take ahead of strangers.
	regularsMost = 1.0 / 3
	// haste is how much faster a regular's usage fades, so that a forged one cannot
	// take that part in one burst.
	haste = 4
	// savedPauses is how many packets a sender may save up for.
	savedPauses = 2
	// forgedNoise is how many packets a key may have passed among forged sources, and not be heavy.
	forgedNoise = 8
)

// senders shares a rate among the values of some keys. A key's usage is the
// tokens that it has passed, fading by half in each half-life. The share is the
// usage that a key may have, and falls as the bucket drains.
type senders struct {
	keys     []senderKey
	unit     policy.Unit
	halfLife float64
	// whole is the logarithm of the usage of a key that has all of the rate.
	whole   float64
	usages  map[sender]usage
	sweepAt int
	// source is the key by which regulars and callers are known.
	source   policy.AddressKey
	regulars *regulars
	callers  callers
	looks    *looks
}

// senderKey is one way of telling senders apart.
type senderKey struct {
	per       policy.FlowKey
	isAddress bool
}

type sender struct {
	key  policy.FlowKey
	flow Flow
}

type usage struct {
	tokens float64
	at     uint64
}

func newSenders(r *policy.Rule) *senders {
	rate := perNanosecond(r.Rate)
	telling := 128.0 // packets enough to tell a heavy sender from a lucky one
	if r.Rate.Unit == policy.Bytes {
		telling *= 512
	}
	halfLife := math.Exp2(math.Ceil(math.Log2(max(float64(250*time.Millisecond), telling/rate))))
	return &senders{
		keys: senderKeys(r.Fair), unit: r.Rate.Unit, halfLife: halfLife, whole: math.Log2(rate * halfLife / math.Ln2),
		usages: map[sender]usage{}, sweepAt: leastSweep, source: r.Fair.Fields.Src, regulars: newRegulars(r), looks: newLooks(r),
	}
}

func senderKeys(f policy.Fairness) (keys []senderKey) {
	for _, network := range networksOf(f.Fields.Src) {
		keys = append(keys, senderKey{policy.FlowKey{Src: network}, true})
	}
	for _, network := range networksOf(f.Fields.Dst) {
		keys = append(keys, senderKey{policy.FlowKey{Dst: network}, true})
	}
	if f.Flow {
		whole := policy.AddressKey{Used: true, Bits4: 32, Bits6: 128}
		keys = append(keys, senderKey{policy.FlowKey{Src: whole, Dst: whole, SrcPort: true, DstPort: true, Proto: true}, true})
	}
	k := f.Fields
	for _, per := range []policy.FlowKey{{SrcPort: k.SrcPort}, {DstPort: k.DstPort}, {Proto: k.Proto}, {VLAN: k.VLAN}, {SrcMAC: k.SrcMAC}, {DstMAC: k.DstMAC},
		{TTL: k.TTL}, {IPLength: k.IPLength}, {Mark: k.Mark}} {
		if per != (policy.FlowKey{}) {
			keys = append(keys, senderKey{per, per.SrcMAC || per.DstMAC})
		}
	}
	return keys
}

// networksOf returns an address key and the networks that it lies in.
func networksOf(a policy.AddressKey) []policy.AddressKey {
	if !a.Used {
		return nil
	}
	networks := []policy.AddressKey{a}
	for _, bits := range [][2]uint8{{32, 64}, {24, 48}, {16, 32}} {
		wider := policy.AddressKey{Used: true, Bits4: min(a.Bits4, bits[0]), Bits6: min(a.Bits6, bits[1])}
		if wider != networks[len(networks)-1] {
			networks = append(networks, wider)
		}
	}
	return networks
}

// fall is the halvings that a share has lost. It starts gently, so that one packet
// more in the bucket's drain does not outweigh an address's leeway. The steep end
// serves shares of less than a packet, where a halving adds only a half-life of waiting.
func fall(along float64) float64 { return 2*along + (deepest-2)*along*along*along }

// share is a stranger's.
func (s *senders) share(drain float64) float64 { return s.whole - fall(along(drain, calm, s.edge())) }

// edge is the drain at which strangers get nothing.
func (s *senders) edge() float64 {
	if s.regulars != nil {
		return reserve
	}
	return lastReserve
}

func (u usage) faded(now uint64, halfLife float64) float64 {
	return u.tokens / math.Exp2(float64(now-u.at)/halfLife)
}

func (u *usage) add(tokens float64, now uint64, halfLife float64) {
	*u = usage{u.faded(now, halfLife) + tokens, now}
}

func (s *senders) admits(c *claim) bool {
	felt := s.looks.feltDrain(c)
	share, known := s.share(felt), s.regulars.find(c)
	if known != nil && known.isRegular {
		// A little oddness may be luck. The rest counts threefold, or a flood in the
		// regulars' names would be held back only at a drain where no stranger passes.
		felt = c.drain + 3*max(felt-c.drain-(c.drain-calm)/4, 0)
		ahead := s.whole + math.Log2(regularsMost) - fall(along(felt, crowded, 1))
		return felt < 1 && math.Log2(haste*known.usage.faded(c.now, s.halfLife/haste)) < max(share, ahead)
	}
	c.isBack = s.source.Used && s.callers.meet(c.packet.flow(policy.FlowKey{Src: s.source}), c.now) || known != nil
	hasRoom := felt < s.edge() && (s.regulars == nil || c.drain < usualReserve)
	floodStandsOut := s.looks != nil && s.looks.average > 4
	switch {
	// A first-timer is no part of a flood that repeats its sources and stands out.
	case !s.callers.areForged() && (c.isBack || !floodStandsOut):
		return hasRoom && s.isWithin(share, c)
	case !c.isBack:
		isClearlyOdd := felt-calm > 1.5*(c.drain-calm)
		return hasRoom && (isClearlyOdd || s.isWithin(max(share, math.Log2(forgedNoise*c.tokens)), c))
	}
	// A source that keeps sending may use as much as all those that do not, and reaches deeper.
	// Where looks tell the flood apart, that must count for less than one trait, as forgers repeat too.
	reach := 1.75
	if floodStandsOut {
		reach = 1.25
	}
	if felt-calm >= reach*(s.edge()-calm) || s.regulars != nil && c.drain >= crowded {
		return false
	}
	return s.isWithin(max(share, math.Log2(s.callers.firstTimers.faded(c.now, s.halfLife))), c)
}

func (s *senders) isWithin(share float64, c *claim) bool {
	heaviest, spare := math.Inf(-1), 0.0
	for _, key := range s.keys {
		used := math.Log2(s.usages[sender{key.per, c.packet.flow(key.per)}].faded(c.now, s.halfLife))
		heaviest = max(heaviest, used)
		if key.isAddress {
			spare += max(share-max(used, math.Log2(c.tokens)), 0)
		}
	}
	return heaviest < share+spare/leeway
}

func (s *senders) charge(c *claim) {
	switch regular := s.regulars.meet(c); {
	case c.drain <= calm:
		s.looks.sample(c)
	case regular != nil:
		regular.usage.add(c.tokens, c.now, s.halfLife/haste)
	default:
		s.chargeStranger(c)
	}
}

func (s *senders) chargeStranger(c *claim) {
	if source := c.packet.flow(policy.FlowKey{Src: s.source}); s.source.Used && !c.isBack {
		s.callers.firstTimers.add(c.tokens, c.now, s.halfLife)
		if !s.callers.knows(source) {
			s.callers.note(source, false)
		}
	}
	s.sweep(c.now)
	for _, key := range s.keys {
		who := sender{key.per, c.packet.flow(key.per)}
		used := s.usages[who].faded(c.now, s.halfLife)
		s.usages[who] = usage{used + s.price(c, math.Log2(used)), c.now}
	}
}

// price is a packet's tokens, unless the share is less than one packet. Then a
// sender must pause after each, and one that has paused for longer is let off as much.
func (s *senders) price(c *claim, used float64) float64 {
	share := s.share(c.drain)
	pause := math.Log2(c.tokens) - share
	if pause <= 0 || used < s.whole-deepest {
		return c.tokens
	}
	return c.tokens / math.Exp2(min(max(share-used, 0), savedPauses*pause))
}

func (s *senders) sweep(now uint64) {
	if len(s.usages) >= s.sweepAt {
		maps.DeleteFunc(s.usages, func(_ sender, u usage) bool { return math.Log2(u.faded(now, s.halfLife)) < s.whole-deepest })
		s.sweepAt = max(leastSweep, 2*len(s.usages))
	}
}

func (s *senders) inherit(old *senders) {
	if s.unit == old.unit {
		s.usages = old.usages
	}
	if s.looks != nil && old.looks != nil {
		s.looks.inherit(old.looks)
	}
	if s.source != old.source {
		return
	}
	s.callers = old.callers
	if s.regulars != nil && old.regulars != nil {
		s.regulars.inherit(old.regulars)
	}
}
