package loader_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

func (d *dice) mac() policy.MAC {
	return anyOf(d, policy.MAC{}, policy.MAC{5: 1}, policy.MAC{0: 1}, policy.MAC{1, 2, 3, 4, 5, 6}, policy.MAC{255, 255, 255, 255, 255, 255})
}

func (d *dice) addListedRule(p *policy.Policy) {
	list := func() string { return anyOf(d, p.Lists...).Name }
	d.addRule(p, func(r *policy.Rule) {
		d.setMatch(r, d.IntN(3))
		r.Match.SrcMAC, r.Match.DstMAC = anyOf(d, nil, nil, someOf(d, 3, d.mac)), anyOf(d, nil, nil, someOf(d, 3, d.mac))
		d.setMeter(r, anyOf(d, everyMeter...))
		d.setPer(r)
		r.Per.SrcMAC, r.Per.DstMAC = d.oneIn(2), d.oneIn(2)
	})
	if m := &p.Rules[len(p.Rules)-1].Match; m.Family != policy.Other {
		m.SrcLists, m.DstLists = anyOf(d, nil, someOf(d, 3, list)), anyOf(d, nil, someOf(d, 3, list))
	}
}

//kernels:chosen
func TestBothEnginesAgreeOnListsAndMACs(t *testing.T) {
	longPrefix := func(d *dice) func() netip.Prefix {
		return func() netip.Prefix {
			p := d.prefix()
			return netip.PrefixFrom(p.Addr(), max(p.Bits(), 8))
		}
	}
	reached := duels(t, 7, 2, func(d *dice, p *policy.Policy, seed int) {
		for i := range []int{policy.MaxLists, 1, 3}[seed%3] {
			p.Lists = append(p.Lists, policy.List{Name: fmt.Sprint("l", i), Entries: someOf(d, 20, longPrefix(d))})
		}
		for range 12 {
			d.addListedRule(p)
		}
	}, func(d *duel) {
		for i := range 1500 {
			if i == 1000 {
				// The lists change places, one gets new entries, and the others keep theirs.
				slices.Reverse(d.policy.Lists)
				for l := range d.policy.Lists {
					d.policy.Lists[l].Entries = nil
				}
				d.policy.Lists[0].Entries = someOf(d.dice, 20, longPrefix(d.dice))
				must(d.t, d.kernel.Apply(d.now, d.policy))
				must(d.t, d.model.Apply(d.now, d.policy))
			}
			w, src, dst := d.aim(&d.policy.Rules[d.IntN(len(d.policy.Rules))].Match), d.mac(), d.mac()
			w.macs = slices.Concat(dst[:], src[:])
			frame := w.bytes()
			for range 1 + d.IntN(3) {
				if v := d.send(frame, len(frame)); v.Rule >= 0 {
					m := &d.policy.Rules[v.Rule].Match
					d.reached[event{what: "src list"}] += min(len(m.SrcLists), 1)
					d.reached[event{what: "dst list"}] += min(len(m.DstLists), 1)
					d.reached[event{what: "MAC"}] += min(len(m.SrcMAC)+len(m.DstMAC), 1)
				}
			}
		}
	})
	for _, what := range []string{"src list", "dst list", "MAC", "unmatched"} {
		if n := reached[event{what: what}]; n < 50 {
			t.Errorf("only %d packets reached: %s", n, what)
		}
	}
}

// These lists fill many pages, with prefixes of every length, near each other and far apart.
func TestAgreeAtTheEdgesOfLargeLists(t *testing.T) {
	reached := duels(t, 2, 1, func(d *dice, p *policy.Policy, _ int) {
		for i := range 3 {
			l := policy.List{Name: fmt.Sprint("l", i)}
			for range 6000 {
				raw := d.address(anyOf(d, policy.IPv4, policy.IPv6)).AsSlice()
				for at := d.IntN(len(raw)); at < len(raw); at += 1 + d.IntN(3) {
					raw[at] = byte(d.Uint32())
				}
				a, _ := netip.AddrFromSlice(raw)
				if entry := netip.PrefixFrom(a, 10+max(d.IntN(a.BitLen()-9), d.IntN(a.BitLen()-9))).Masked(); d.oneIn(3) {
					l.Timed = append(l.Timed, policy.TimedEntry{Prefix: entry, ExpiresIn: time.Duration(1 + d.IntN(6e6))})
				} else {
					l.Entries = append(l.Entries, entry)
				}
			}
			port := []policy.Range{{First: uint32(i), Last: uint32(i)}}
			p.Lists = append(p.Lists, l)
			p.Rules = append(p.Rules, policy.Rule{Name: l.Name, Match: policy.Match{SrcLists: []string{l.Name}, DstPort: port}})
		}
	}, func(d *duel) {
		for d.now = 0; d.now < 6e6; d.now += 1000 {
			list := d.IntN(3)
			p := anyOf(d.dice, anyOf(d.dice, d.policy.Lists[list].Entries...), anyOf(d.dice, d.policy.Lists[list].Timed...).Prefix)
			// Either a bit of the host, or one of the last of the prefix.
			raw := p.Addr().AsSlice()
			bit := anyOf(d.dice, min(p.Bits()+d.IntN(4), len(raw)*8-1), p.Bits()-1-d.IntN(9))
			raw[bit/8] ^= 0x80 >> (bit % 8)
			src, _ := netip.AddrFromSlice(raw)
			frame := wire{src: src, proto: tcp, dport: uint16(list)}.bytes()
			d.reached[event{what: "listed"}] += min(d.send(frame, len(frame)).Rule+1, 1)
		}
	})
	if listed, unlisted := reached[event{what: "listed"}], reached[event{what: "unmatched"}]; min(listed, unlisted) < 300 {
		t.Errorf("%d packets were listed, and %d were not", listed, unlisted)
	}
}

//kernels:chosen
func TestAddressMatchesWhileAnyEntryOverItIsLive(t *testing.T) {
	needKernel(t)
	for _, host := range []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")} {
		s, err := loader.NewSimulator(&policy.Policy{
			Lists: []policy.List{{Name: "l"}}, Rules: []policy.Rule{{Name: "r", Match: policy.Match{SrcLists: []string{"l"}}}},
		}, 0)
		must(t, err)
		defer s.Close()
		// The shorter a prefix, the longer it lives, so each that has ended lies over live ones.
		const second = uint64(time.Second)
		for bits := range host.BitLen() + 1 {
			must(t, s.AddToList(netip.PrefixFrom(host, bits).Masked(), uint64(200-bits)*second))
		}
		otherFamily := wire{src: netip.MustParseAddr(map[bool]string{true: "c000:201::", false: "32.1.13.184"}[host.Is4()])}.bytes()
		frame := wire{src: host}.bytes()
		for _, c := range []struct {
			now   uint64
			frame []byte
			rule  int
		}{{0, otherFamily, -1}, {0, frame, 0}, {180 * second, frame, 0}, {200*second - 1, frame, 0}, {200 * second, frame, -1}} {
			if v, err := s.Run(c.now, c.frame, len(c.frame)); err != nil || v.Rule != c.rule {
				t.Errorf("%s at %d ns: got rule %d, %v; want %d", host, c.now, v.Rule, err, c.rule)
			}
		}
	}
}

func TestFlowsGiveTheirMACs(t *testing.T) {
	needKernel(t)
	s, err := loader.NewSimulator(&policy.Policy{Rules: []policy.Rule{{
		Name: "r", Per: policy.FlowKey{SrcMAC: true, DstMAC: true}, Rate: policy.Rate{Unit: policy.Packets, Num: 1, Den: 1e9},
	}}}, 0)
	must(t, err)
	defer s.Close()
	frame := wire{macs: []byte{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}}.bytes()
	_, err = s.Run(1, frame, len(frame))
	must(t, err)
	flows, err := s.View(t, 1).Flows("r")
	must(t, err)
	if got := slices.Collect(flows); len(got) != 1 || got[0].DstMAC != policy.MAC(frame) || got[0].SrcMAC != policy.MAC(frame[6:]) {
		t.Errorf("got %+v", got)
	}
}
