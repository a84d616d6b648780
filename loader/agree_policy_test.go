package loader_test

import (
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/xdp-policer/policer/policy"
)

// dice makes up policies and traffic that suit each other.
type dice struct {
	*rand.Rand
	t *testing.T
	// tempo is the nanoseconds that a typical rate takes to earn a typical packet.
	tempo float64
	// shallow keeps every burst and window to a few packets.
	shallow bool
}

const typicalLength = 400

func newDice(t *testing.T, seed int) *dice {
	d := &dice{Rand: rand.New(rand.NewPCG(uint64(seed), 1)), t: t}
	d.tempo = d.spread(2, 3e12) // from above 1 Tbit/s to 1 bit/s
	return d
}

func (d *dice) oneIn(n int) bool { return d.IntN(n) == 0 }

// spread is uniform over orders of magnitude.
func (d *dice) spread(least, most float64) float64 {
	return least * math.Pow(most/least, d.Float64())
}

func anyOf[T any](d *dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func someOf[T any](d *dice, most int, one func() T) []T {
	list := make([]T, 1+d.IntN(most))
	for i := range list {
		list[i] = one()
	}
	return list
}

// awkward is mostly a prime, which leaves the rate's fraction nothing to cancel.
func (d *dice) awkward(about, most float64) int64 {
	n := int64(min(max(about, 1), most))
	if !d.oneIn(4) {
		for n > 2 && !big.NewInt(n).ProbablyPrime(0) {
			n--
		}
	}
	return n
}

func (d *dice) rate(unit policy.Unit) policy.Rate {
	perSecond := 1e9 / d.tempo * d.spread(0.1, 10)
	if !d.shallow && d.oneIn(10) {
		perSecond = d.spread(1e-5, 1e10)
	}
	text := fmt.Sprintf("%dbit", d.awkward(perSecond*typicalLength*8, 1e12))
	if unit == policy.Packets {
		seconds := d.awkward(d.spread(1, 10)*max(1, 1/perSecond), 86400)
		text = fmt.Sprintf("%d/%ds", d.awkward(perSecond*float64(seconds), 1e9), seconds)
	}
	rate, err := policy.ParseRate(text)
	if err != nil {
		d.t.Fatal(err)
	}
	return rate
}

func (d *dice) burst(unit policy.Unit) policy.Burst {
	packet := map[policy.Unit]float64{policy.Bytes: typicalLength, policy.Packets: 1}[unit]
	switch {
	case d.shallow:
		return policy.Burst{Tokens: uint64(packet * d.spread(1, 5))}
	case d.oneIn(12):
		return policy.Burst{}
	case d.oneIn(11):
		return policy.Burst{Tokens: anyOf(d, 1, 1e9, uint64(d.spread(1, 1e9)))}
	case d.oneIn(8):
		return policy.Burst{Time: time.Duration(d.tempo * d.spread(1, 20))}
	}
	return policy.Burst{Tokens: uint64(packet * d.spread(1, 12))}
}

func (d *dice) unit() policy.Unit { return anyOf(d, policy.Bytes, policy.Bytes, policy.Packets) }

func (d *dice) setMeter(r *policy.Rule, meter policy.Meter) {
	unit := d.unit()
	r.Rate, r.Burst = d.rate(unit), d.burst(unit)
	switch meter {
	case policy.Unmetered:
		r.Rate, r.Burst = policy.Rate{}, policy.Burst{}
	case policy.TwoColor:
		r.Algorithm = anyOf(d, policy.TokenBucket, policy.LeakyBucket)
	case policy.RFC2697:
		r.ExcessBurst = d.burst(unit)
		if d.oneIn(4) {
			*anyOf(d, &r.Burst, &r.ExcessBurst) = policy.Burst{Zero: true}
		}
	case policy.RFC2698:
		r.PeakRate, r.PeakBurst = d.rate(unit), d.burst(unit)
	case policy.RFC4115:
		r.ExcessRate, r.ExcessBurst = d.rate(unit), d.burst(unit)
	case policy.Fixed, policy.Sliding:
		r.Algorithm, r.Burst = policy.FixedWindow, policy.Burst{}
		if meter == policy.Sliding {
			r.Algorithm = policy.SlidingWindow
		}
		r.Window = time.Duration(d.tempo * d.spread(1, 8))
		if r.Window < time.Millisecond { // slow the rate down with it, or nothing would be refused
			slow := *d
			slow.tempo = 1e6 / d.spread(1, 8)
			r.Window, r.Rate = time.Millisecond+r.Window, slow.rate(unit)
		}
	}
	r.ColorAware = r.Worst() == policy.Violate && d.oneIn(2)
}

func (d *dice) addressKey() policy.AddressKey {
	if d.oneIn(2) {
		return policy.AddressKey{}
	}
	return policy.AddressKey{Used: true, Bits4: anyOf(d, 32, 24, uint8(d.IntN(33))), Bits6: anyOf(d, 64, 128, uint8(d.IntN(129)))}
}

func (d *dice) setPer(r *policy.Rule) {
	r.Per = policy.FlowKey{Src: d.addressKey(), Dst: d.addressKey(),
		SrcPort: d.oneIn(3), DstPort: d.oneIn(3), Proto: d.oneIn(3), VLAN: d.oneIn(3)}
	r.Overflow = anyOf(d, policy.OverflowShare, policy.OverflowPass, policy.OverflowDrop)
	r.MaxFlows = anyOf[uint32](d, 0, 0, 20_011)
}

func (d *dice) setParent(r *policy.Rule, groups []policy.Rule) {
	r.Parent = anyOf(d, groups...).Name
	if r.Per == (policy.FlowKey{}) && d.oneIn(2) {
		unit := r.Rate.Unit
		if unit == 0 {
			unit = d.unit()
		}
		r.Guarantee, r.GuaranteeBurst = d.rate(unit), d.burst(unit)
	}
}

func (d *dice) action() policy.Action {
	if d.oneIn(2) {
		return policy.Action{Do: anyOf(d, 0, 0, policy.Pass, policy.Drop)}
	}
	var a policy.Action
	if d.oneIn(2) {
		a.Do, a.DSCP = policy.MarkDSCP, uint8(d.IntN(64))
	}
	if d.oneIn(3) {
		a.Do |= policy.MarkECN
	}
	if d.oneIn(3) {
		a.Do, a.PCP = a.Do|policy.MarkPCP, uint8(d.IntN(8))
	}
	if d.oneIn(3) {
		a.Do, a.MPLSTC = a.Do|policy.MarkMPLSTC, uint8(d.IntN(8))
	}
	return a
}

func (d *dice) setActions(r *policy.Rule) {
	r.Conform = d.action()
	if r.Meter() != policy.Unmetered || r.Parent != "" {
		r.Exceed = d.action()
	}
	if r.Worst() == policy.Violate {
		r.Violate = d.action()
	}
	r.Observe = d.oneIn(8)
}

// address draws from a few neighbourhoods, so that prefixes nest and overlap.
func (d *dice) address(family policy.Family) netip.Addr {
	b := netip.MustParseAddr(anyOf(d, "2001:db8::", "2001:db8:5:5:ffff::1", "::", "fe80::", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff")).AsSlice()
	if family == policy.IPv4 {
		b = anyOf(d, []byte{192, 0, 2, 0}, []byte{10, 0, 0, 0}, []byte{0, 0, 0, 0}, []byte{255, 255, 255, 255})
	}
	for range d.IntN(4) {
		b[d.IntN(len(b))] ^= 1 << d.IntN(8)
	}
	a, _ := netip.AddrFromSlice(b)
	return a
}

func (d *dice) prefix() netip.Prefix {
	a := d.address(anyOf(d, policy.IPv4, policy.IPv6))
	return netip.PrefixFrom(a, anyOf(d, a.BitLen(), a.BitLen()/2, a.BitLen()-d.IntN(9), d.IntN(a.BitLen()+1))).Masked()
}

func (d *dice) ranges(most uint32, favourites ...uint32) []policy.Range {
	return someOf(d, 3, func() policy.Range {
		a := anyOf(d, anyOf(d, favourites...), d.Uint32N(most+1))
		b := anyOf(d, a, a, min(a+d.Uint32N(9), most), d.Uint32N(most+1))
		return policy.Range{First: min(a, b), Last: max(a, b)}
	})
}

// matchKeys sets each key of a match.
var matchKeys = []func(*dice, *policy.Match){
	func(d *dice, m *policy.Match) { m.Src = someOf(d, 4, d.prefix) },
	func(d *dice, m *policy.Match) { m.Dst = someOf(d, 4, d.prefix) },
	func(d *dice, m *policy.Match) { m.Family = policy.Family(1 + d.IntN(7)) },
	func(d *dice, m *policy.Match) { m.Proto = d.ranges(255, 0, 1, 6, 17, 58, 132, 136) },
	func(d *dice, m *policy.Match) { m.SrcPort = d.ranges(65535, 0, 53, 255, 256, 65535) },
	func(d *dice, m *policy.Match) { m.DstPort = d.ranges(65535, 0, 53, 255, 256, 65535) },
	func(d *dice, m *policy.Match) { m.ICMPType = d.ranges(255, 0, 8, 133, 135, 137) },
	func(d *dice, m *policy.Match) { m.DSCP = d.ranges(63, 0, 10, 46, 63) },
	func(d *dice, m *policy.Match) { m.VLAN = d.ranges(4095, 0, 1, 100, 4095) },
	func(d *dice, m *policy.Match) { m.Length = d.ranges(2000, 64, 128, 1514) },
	func(d *dice, m *policy.Match) { m.Fragment = anyOf(d, policy.OnlyFragments, policy.NoFragments) },
	func(d *dice, m *policy.Match) {
		m.TCPFlags.Set = uint8(d.Uint32() & d.Uint32() & d.Uint32())
		m.TCPFlags.Clear = uint8(d.Uint32()&d.Uint32()) &^ m.TCPFlags.Set
	},
	func(d *dice, m *policy.Match) { m.TCPWindow = d.ranges(65535, 0, 255, 256, 65535) },
	func(d *dice, m *policy.Match) { m.ICMPCode = d.ranges(255, 0, 3, 255) },
	func(d *dice, m *policy.Match) { m.ICMPNames = someOf(d, 2, d.icmpName) },
	func(d *dice, m *policy.Match) { m.TTL = d.ranges(255, 0, 1, 64, 255) },
	func(d *dice, m *policy.Match) { m.IPLength = d.ranges(1600, 28, 40, 48, 256, 1500) },
	func(d *dice, m *policy.Match) { m.Payload = someOf(d, 3, d.payload) },
	func(d *dice, m *policy.Match) { m.DNSType = d.ranges(65535, 0, 1, 255, 256, 65535) },
	func(d *dice, m *policy.Match) { m.DNSZone = someOf(d, 3, d.zone) },
}

func (d *dice) setMatch(r *policy.Rule, keys int) {
	for range keys {
		anyOf(d, matchKeys...)(d, &r.Match)
	}
}

// valid calls fill until it makes a rule that may stand under the groups.
func (d *dice) valid(groups []policy.Rule, name string, fill func(*policy.Rule)) policy.Rule {
	var err error
	for range 1000 {
		r := policy.Rule{Name: name}
		fill(&r)
		if err = (&policy.Policy{Groups: groups, Rules: []policy.Rule{r}}).Validate(); err == nil {
			return r
		}
	}
	d.t.Fatalf("no valid rule in 1000 tries: %v", err)
	return policy.Rule{}
}

// addGroups adds up to three groups, which are often one above the other.
func (d *dice) addGroups(p *policy.Policy, n int) {
	for i := range n {
		p.Groups = append(p.Groups, d.valid(p.Groups, fmt.Sprint("g", i), func(g *policy.Rule) {
			unit := d.unit()
			if g.Rate, g.Burst = d.rate(unit), d.burst(unit); d.oneIn(3) {
				d.setPer(g)
			}
			if i > 0 && !d.oneIn(4) {
				d.setParent(g, p.Groups[i-1:])
			}
		}))
	}
}

func (d *dice) addRule(p *policy.Policy, fill func(*policy.Rule)) {
	p.Rules = append(p.Rules, d.valid(p.Groups, fmt.Sprint("r", len(p.Rules)), fill))
}

// setLimits gives a rule a meter, and by chance whatever else can go with it.
func (d *dice) setLimits(r *policy.Rule, meter policy.Meter, groups []policy.Rule) {
	d.setMeter(r, meter)
	if meter != policy.Unmetered && d.oneIn(2) {
		d.setPer(r)
	}
	if len(groups) > 0 && !d.oneIn(4) {
		d.setParent(r, groups)
	}
	if d.oneIn(3) {
		r.Overhead = anyOf(d, -14, 24, -128, 1024, int16(d.IntN(200)-100))
	}
}
