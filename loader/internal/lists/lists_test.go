package lists

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"testing"

	"github.com/xdp-policer/policer/policy"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// stored puts so many empty lists in force in an array of their own.
func stored(t *testing.T, count int) (Slots, *Set) {
	t.Helper()
	m, err := NewSlots()
	if errors.Is(err, os.ErrPermission) {
		t.Skip("making a BPF map needs privileges")
	}
	must(t, err)
	t.Cleanup(func() { m.Close() })
	p := &policy.Policy{}
	for i := range count {
		p.Lists = append(p.Lists, policy.List{Name: fmt.Sprint(i)})
	}
	made, err := new(Set).HandOver(p, 0, true, 0)
	must(t, err)
	defer made.Close()
	must(t, made.Store(m, InForce))
	s, err := Slots{Map: m}.Open(InForce, p.Lists, 0)
	must(t, err)
	t.Cleanup(s.Close)
	return Slots{Map: m}, s
}

func host(n int) netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)}), 32)
}

func hosts(from, count int, until uint64) (entries []Entry) {
	for n := range count {
		entries = append(entries, Entry{host(from + n), until})
	}
	return entries
}

func prefixesOf(entries []Entry) (prefixes []netip.Prefix) {
	for _, e := range entries {
		prefixes = append(prefixes, e.Prefix)
	}
	return prefixes
}

// plainList is what a list should hold.
type plainList struct {
	lasts map[netip.Prefix]bool
	ends  map[netip.Prefix]uint64
}

func (l plainList) add(entries []Entry, extend bool) {
	for _, e := range entries {
		if e.Until == 0 {
			l.lasts[e.Prefix] = true
		} else if !extend || e.Until > l.ends[e.Prefix] {
			l.ends[e.Prefix] = e.Until
		}
	}
}

func (l plainList) live(now uint64) (entries []Entry) {
	for _, p := range Distinct(slices.AppendSeq(slices.Collect(maps.Keys(l.lasts)), maps.Keys(l.ends))) {
		if l.lasts[p] {
			entries = append(entries, Entry{p, 0})
		} else if l.ends[p] > now {
			entries = append(entries, Entry{p, l.ends[p]})
		}
	}
	return entries
}

const tick = 1000

func TestEditsAgreeWithPlainSets(t *testing.T) {
	slots, s := stored(t, 2)
	dice := rand.New(rand.NewPCG(1, 2))
	plain := [2]plainList{}
	for i := range plain {
		plain[i] = plainList{map[netip.Prefix]bool{}, map[netip.Prefix]uint64{}}
	}
	for now := uint64(tick); now < 300*tick; now += tick {
		a := netip.MustParseAddr([]string{"0.0.0.0", "10.0.0.3", "10.1.2.200", "::", "2001:db8::1"}[dice.IntN(5)])
		list, until, extend := dice.IntN(2), (now+tick*(1+dice.Uint64N(30)))*uint64(min(dice.IntN(3), 1)), dice.IntN(2) == 0
		entries := append(hosts(dice.IntN(1500), dice.IntN(4)/3*400, until), Entry{netip.PrefixFrom(a, a.BitLen()*dice.IntN(5)/4).Masked(), until})
		switch l := plain[list]; {
		case dice.IntN(40) == 0:
			clear(l.lasts)
			clear(l.ends)
			l.add(entries, true)
			must(t, s.Load(list, entries, now))
		case dice.IntN(5) < 3:
			l.add(entries, extend)
			must(t, s.Add(list, entries, extend, now))
		default:
			for _, e := range entries {
				delete(l.lasts, e.Prefix)
				delete(l.ends, e.Prefix)
			}
			must(t, s.Remove(list, prefixesOf(entries), now))
		}
		list = dice.IntN(2)
		want := plain[list].live(now)
		sizes, err := slots.Sizes(s.declared, now)
		must(t, err)
		if got := s.Live(list, now); !slices.Equal(got, want) || sizes[list] != (Size{Live: len(want), Timed: len(want) - len(plain[list].lasts)}) {
			t.Fatalf("at %d: %+v and %d entries; want %d, of which %d last", now/tick, sizes[list], len(got), len(want), len(plain[list].lasts))
		}
		if e, covered := s.Covering(list, netip.PrefixFrom(a, a.BitLen()), now); covered != slices.ContainsFunc(want, func(e Entry) bool { return e.Prefix.Contains(a) }) {
			t.Fatalf("at %d: %s is covered: %v, by %v", now/tick, a, covered, e)
		}
	}
}

func TestEndedAndRemovedEntriesGiveTheirRoomBack(t *testing.T) {
	const kept, batch = 20_000, 5000
	slots, s := stored(t, 1)
	if empty := slots.Footprint(); empty > 64<<10 {
		t.Errorf("an empty list takes %d bytes", empty)
	}
	must(t, s.Load(0, hosts(0, kept, 0), 0))
	for round := range 20 {
		now := uint64(round+1) * tick
		must(t, s.Add(0, hosts(kept+2*round*batch, batch, now+tick), false, now))
		removed := hosts(kept+(2*round+1)*batch, batch, 0)
		must(t, s.Add(0, removed, false, now))
		must(t, s.Remove(0, prefixesOf(removed), now))
		if most := footprint(kept + 2*batch); slots.Footprint() > most {
			t.Fatalf("in round %d the list takes %d bytes, want at most %d", round, slots.Footprint(), most)
		}
	}
	must(t, s.Remove(0, prefixesOf(hosts(1, kept-1, 0)), 99*tick))
	if live := s.Live(0, 99*tick); len(live) != 1 || slots.Footprint() > 64<<10 {
		t.Errorf("%d entries take %d bytes", len(live), slots.Footprint())
	}
}

// All 32 items of a prefix share one chain.
func TestEveryListCanHoldTheSamePrefixes(t *testing.T) {
	const count = 1000
	_, s := stored(t, policy.MaxLists)
	for list := range policy.MaxLists {
		must(t, s.Add(list, append(hosts(0, count, 0), hosts(0, count, uint64(list+1)*tick)...), false, 0))
	}
	if got := len(slices.Collect(s.entries.live(0, false))); got != 2*count*policy.MaxLists {
		t.Errorf("%d items are left", got)
	}
}

// Where the hash misses some bits of a prefix, chains run over and the table grows.
func TestRegularPrefixesSpreadOverTheTable(t *testing.T) {
	const count = 1 << 12
	slots, s := stored(t, 1)
	for at := range 15 {
		var entries []Entry
		for n := range count {
			var a [16]byte
			a[at], a[at+1] = byte(n>>4), byte(n<<4)
			entries = append(entries, Entry{Prefix: netip.PrefixFrom(netip.AddrFrom16(a), 128)})
		}
		if must(t, s.Load(0, entries, 0)); slots.Footprint() != footprint(count) {
			t.Errorf("addresses that differ at byte %d take %d bytes, want %d", at, slots.Footprint(), footprint(count))
		}
	}
}
