package lists

import (
	"errors"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func empty(t *testing.T) Trie {
	t.Helper()
	trie, err := Trie{}.Refilled(nil, 0)
	if errors.Is(err, os.ErrPermission) {
		t.Skip("making a BPF map needs privileges")
	}
	must(t, err)
	t.Cleanup(func() { trie.Close() })
	return trie
}

const tick = 1 << 20

//kernels:chosen
func TestEditsAgreeWithPlainSets(t *testing.T) {
	trie, dice := empty(t), rand.New(rand.NewPCG(1, 2))
	lasts, ends := map[netip.Prefix]bool{}, map[netip.Prefix]uint64{}
	for now := uint64(tick); now < 400*tick; now += tick {
		a := netip.MustParseAddr([]string{"0.0.0.0", "10.1.2.3", "10.1.2.200", "::", "2001:db8::1"}[dice.IntN(5)])
		p := netip.PrefixFrom(a, a.BitLen()*dice.IntN(5)/4).Masked()
		switch dice.IntN(5) {
		case 0:
			lasts[p] = true
			must(t, Set{trie}.Add(0, []Entry{{p, 0}}, false, now))
		case 1, 2:
			ends[p] = now + tick*(1+dice.Uint64N(30))
			must(t, Set{trie}.Add(0, []Entry{{p, ends[p]}}, false, now))
		default:
			delete(lasts, p)
			delete(ends, p)
			must(t, trie.Remove([]netip.Prefix{p}))
		}
		var want []Entry
		for _, p := range Distinct(slices.AppendSeq(slices.Collect(maps.Keys(lasts)), maps.Keys(ends))) {
			if lasts[p] {
				want = append(want, Entry{p, 0})
			} else if ends[p] > now {
				want = append(want, Entry{p, ends[p]})
			}
		}
		got, err := trie.Live(now)
		must(t, err)
		count, countTimed, err := trie.Count(now)
		must(t, err)
		if !slices.Equal(got, want) || count != len(want) || countTimed != len(want)-len(lasts) {
			t.Fatalf("at %d: %d entries, %d timed: %v; want %v", now/tick, count, countTimed, got, want)
		}
		_, covered, err := trie.Covering(netip.PrefixFrom(a, a.BitLen()), now)
		if err != nil || covered != slices.ContainsFunc(want, func(e Entry) bool { return e.Prefix.Contains(a) }) {
			t.Fatalf("at %d: %s is covered: %v, %v; the list is %v", now/tick, a, covered, err, want)
		}
	}
}

//kernels:chosen
func TestEndedEntriesAreFreedBehindLiveOnes(t *testing.T) {
	const longLived, brief = 200, 600
	trie := empty(t)
	for i := range uint64(longLived + brief) {
		until := (i + 2) * tick
		if i < longLived {
			until = 1 << 60
		}
		host := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)}), 32)
		must(t, Set{trie}.Add(0, []Entry{{host, until}}, false, (i+1)*tick))
	}
	if stored, err := trie.Stored(); err != nil || stored <= longLived || stored > longLived+20 {
		t.Errorf("%d entries take room, of which %d are live: %v", stored, longLived+1, err)
	}
}
