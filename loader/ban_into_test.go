package loader_test

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/xdp-policer/policer/loader/internal/lists"
	"github.com/xdp-policer/policer/policy"
)

const tcp = 6

// banningInto has the first packet to port 22 pass, and the second earn a ban.
func banningInto(declared, keys string) string {
	return "lists: [" + declared + `]
rules:
- {name: from, match: {src: "@banned"}, conform: drop}
- {name: to, match: {dst: "@banned"}, conform: drop}
- {name: ssh, match: {proto: tcp, dport: 22}, rate: 1/hour, burst: 1, ban: 10s, ` + keys + "}"
}

func toSSH(w wire) wire {
	w.proto, w.dport = tcp, 22
	return w
}

// blocked returns those of some sources whose packets to any other port are dropped.
func (e engine) blocked(at time.Duration, sources string) string {
	var found []string
	for source := range strings.FieldsSeq(sources) {
		if e.passes(at, sentBy(source).bytes(), 1) == 0 {
			found = append(found, source)
		}
	}
	return strings.Join(found, " ")
}

//kernels:chosen
func TestBothEnginesListABanForExactlyItsTime(t *testing.T) {
	const sources, listed = "192.0.2.255 192.0.3.0 2001:db8:0:1::ff 2001:db8:0:1::100 ::ffff:1.2.3.4", "192.0.2.255 2001:db8:0:1::ff"
	const keys = "per: [src/24/120, dport], ban-into: '@banned'"
	onBothEngines(t, banningInto("{name: banned}", keys), func(t *testing.T, e engine) {
		edit := func(at time.Duration, declared, keys string) {
			must(t, e.apply(uint64(at), policyOf(t, banningInto(declared, keys))))
		}
		for _, source := range []string{"192.0.2.1", "2001:db8:0:1::1", "::ffff:1.2.3.4"} {
			expectEqual(t, "before the ban", e.colors(time.Second, toSSH(sentBy(source)), 1)+e.blocked(time.Second, source), "G")
			e.colors(time.Second, toSSH(sentBy(source)), 1)
		}
		expectEqual(t, "listed", e.blocked(time.Second, sources), listed)
		edit(2*time.Second, "{name: first}, {name: banned}", keys+", observe: true")
		expectEqual(t, "observing", e.colors(2*time.Second, toSSH(sentBy("192.0.3.1")), 2), "GY")
		expectEqual(t, "in another position", e.blocked(2*time.Second, sources), listed)
		edit(3*time.Second, "{name: banned}", "per: dst, ban-into: banned")
		victim := toSSH(wire{src: netip.MustParseAddr("10.0.0.1"), dst: netip.MustParseAddr("10.0.0.2")})
		expectEqual(t, "by destination", e.colors(3*time.Second, victim, 2)+e.blocked(3*time.Second, "10.0.0.3 10.0.0.2"), "GY10.0.0.2")
		edit(4*time.Second, "{name: banned}", "per: dst")
		expectEqual(t, "in the last nanosecond", e.blocked(11*time.Second-1, sources), listed)
		expectEqual(t, "at the end", e.blocked(11*time.Second, sources), "")
	})
}

func TestAgreeOnBansIntoLists(t *testing.T) {
	reached := duels(t, 3, 2, func(d *dice, p *policy.Policy, _ int) {
		d.shallow = true
		p.Lists = []policy.List{{Name: "a"}, {Name: "b"}, {Name: "c"}}
		p.Rules = []policy.Rule{
			{Name: "from", Match: policy.Match{SrcLists: []string{"a", "c"}, DstPort: []policy.Range{{First: 0, Last: 1}}}},
			{Name: "to", Match: policy.Match{DstLists: []string{"b", "c"}, DstPort: []policy.Range{{First: 1, Last: 2}}}},
		}
		for i := range uint32(len(everyMeter) - 1) {
			d.addRule(p, func(r *policy.Rule) {
				r.Match.DstPort = []policy.Range{{First: i, Last: i}}
				d.setMeter(r, everyMeter[i])
				address := cmp.Or(d.addressKey(), policy.AddressKey{Used: true, Bits4: 32, Bits6: 64})
				r.Per = anyOf(d, policy.FlowKey{Src: address}, policy.FlowKey{Dst: address}, policy.FlowKey{Src: address, SrcPort: true})
				r.Ban = max(time.Duration(d.tempo*d.spread(1, 300)), time.Millisecond)
			})
			p.Rules[len(p.Rules)-1].BanInto = p.Lists[i%3].Name
		}
	}, func(d *duel) {
		d.flood(4000, 6, 1000)
		counted := d.model.Counters().Rules
		d.reached[event{what: "listed"}] += int(counted[0].Conform.Packets + counted[1].Conform.Packets)
	})
	if n := reached[event{what: "listed"}]; n < 50 {
		t.Errorf("only %d packets met a ban in a list", n)
	}
}

func TestFullListCountsTheBansThatItLacks(t *testing.T) {
	const room, rounds = 256, 6
	s := newSimulator(t, &policy.Policy{}, room)
	e := engine{t, s.Run, s.Counters, s.Apply}
	must(t, e.apply(0, policyOf(t, banningInto("{name: banned}", "per: src, ban-into: banned"))))
	ban := func(at time.Duration, rounds int) (listed int, size string) {
		for n := range rounds * room {
			// Lifting its own bans lets the rule earn more than it has room for.
			if n%room == 0 {
				_, _, err := s.View(t, uint64(at)).Reset("ssh")
				must(t, err)
			}
			source := nthSource(int(at.Seconds())*room + n)
			expectEqual(t, "the rule's own ban", e.passes(at, toSSH(source).bytes(), 3), 1)
			listed += 1 - e.passes(at, source.bytes(), 1)
		}
		sizes, err := s.View(t, uint64(at)).ListSizes()
		must(t, err)
		return listed, fmt.Sprint(sizes)
	}
	listed, size := ban(0, rounds)
	lacking := rounds*room - listed
	if want := fmt.Sprintf("[{banned %d %[1]d %d}]", listed, lacking); listed < 2*room || lacking == 0 || size != want {
		t.Errorf("the list's size is %s, and packets find %s", size, want)
	}
	// Those that have ended make room, with no help.
	listed, size = ban(time.Minute, 1)
	expectEqual(t, "later", fmt.Sprint(listed, size), fmt.Sprintf("%d[{banned %[1]d %[1]d %d}]", room, lacking))
}

//kernels:chosen
func TestNoListedSourceSlipsThroughAChange(t *testing.T) {
	s := newSimulator(t, policyOf(t, banningInto("{name: banned}, {name: other}", "per: src, ban-into: banned")), 0)
	set, staying := s.Lists(t), []lists.Entry{{Prefix: netip.MustParsePrefix("192.0.2.0/24")}, {Prefix: netip.MustParsePrefix("2001:db8::1/128"), Until: 1 << 40}}
	must(t, set.Add(0, staying, false, 0))
	var (
		isDone atomic.Bool
		sender sync.WaitGroup
	)
	sender.Go(func() {
		run := func(w wire) bool {
			frame := w.bytes()
			v, err := s.Run(1, frame, len(frame))
			return err == nil && v.Dropped
		}
		for n := 0; !isDone.Load(); n++ {
			banned := nthSource(n % 20_000)
			run(toSSH(banned))
			run(toSSH(banned))
			for _, w := range []wire{sentBy("192.0.2.1"), sentBy("2001:db8::1"), banned, nthSource(n % 20_000 / 2)} {
				if !run(w) {
					t.Errorf("%s passed", w.src)
					return
				}
			}
		}
	})
	defer sender.Wait()
	defer isDone.Store(true)
	for round := range 8 {
		var entries []lists.Entry
		var prefixes []netip.Prefix
		for n := range 1000 * round {
			p := netip.PrefixFrom(netip.AddrFrom4([4]byte{172, byte(n >> 8), byte(n), 0}), 24+n%9)
			entries, prefixes = append(entries, lists.Entry{Prefix: p}), append(prefixes, p)
		}
		must(t, cmp.Or(set.Add(0, entries, false, 0), set.Load(1, entries, 0), set.Remove(0, prefixes, 0)))
	}
}
