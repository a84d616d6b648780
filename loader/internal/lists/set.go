package lists

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/policy"
)

// A program's array of lists has a slot for each of its policy's, in order. While a change
// awaits confirmation, the slots from Held on keep those of the policy to go back to.
const Held = int(abi.CListConstantMAX_LISTS)

// SlotsMap is the name of that array.
const SlotsMap = "policer_lists"

// SlotsSpec describes it.
func SlotsSpec() *ebpf.MapSpec {
	return &ebpf.MapSpec{Name: SlotsMap, Type: ebpf.ArrayOfMaps, KeySize: 4, ValueSize: 4, MaxEntries: uint32(2 * Held), InnerMap: trieSpec()}
}

// Set is the tries of a policy's lists, in order.
type Set []Trie

// Open returns the lists in so many slots from the first on.
func Open(slots *ebpf.Map, first, count int) (Set, error) {
	set := make(Set, count)
	for i := range set {
		if err := slots.Lookup(uint32(first+i), &set[i].Map); err != nil {
			set.Close()
			return nil, err
		}
	}
	return set, nil
}

// Close releases the tries, which live on while a slot holds them.
func (s Set) Close() {
	for _, t := range s {
		t.Close()
	}
}

// Store puts the lists in the slots from the first on.
func (s Set) Store(slots *ebpf.Map, first int) error {
	// An array of maps takes a batch only from Linux 5.19.
	for i, t := range s {
		if err := slots.Put(uint32(first+i), t.Map); err != nil {
			return err
		}
	}
	return nil
}

// ErrTooMany is the error for a change after which the lists would hold more than they may.
var ErrTooMany = &policy.Error{Message: "too many entries: the limit is 4,000,000 in all the lists of a policy"}

// Stored returns the number of entries that take room in all the lists.
func (s Set) Stored() (total int, err error) {
	for _, t := range s {
		n, err := t.Stored()
		if err != nil {
			return 0, err
		}
		total += n
	}
	return total, nil
}

// MakeRoom returns a [*policy.Error] unless there is room for more entries, once those that have ended are freed.
func (s Set) MakeRoom(more int, now uint64) error {
	for i := 0; ; i++ {
		switch stored, err := s.Stored(); {
		case err != nil || stored+more <= policy.ListRoom:
			return err
		case i == len(s):
			return ErrTooMany
		}
		if err := s[i].sweepAll(now); err != nil {
			return err
		}
	}
}

// Add puts entries in one of the lists. A prefix that was timed already gets the
// new time or, with extend, the later of the two.
func (s Set) Add(list int, entries []Entry, extend bool, now uint64) error {
	entries = latest(entries)
	t := s[list]
	// Looking at several for each one added keeps the ended entries few.
	if err := t.sweep(32+4*len(entries), now); err != nil {
		return err
	}
	more, err := t.missing(entries)
	if err == nil {
		err = s.MakeRoom(more, now)
	}
	// Making room may have freed an ended entry that is among those to add.
	if err == nil {
		more, err = t.missing(entries)
	}
	if err != nil {
		return err
	}
	if err = t.put(entries, extend); err != nil {
		left, _ := t.missing(entries)
		more -= left
	}
	return errors.Join(err, t.countStored(more))
}

// Distinct returns prefixes in order, each once.
func Distinct(prefixes []netip.Prefix) []netip.Prefix {
	sorted := slices.Clone(prefixes)
	slices.SortFunc(sorted, netip.Prefix.Compare)
	return slices.Compact(sorted)
}

// Compare counts the lasting entries that would come and go with prefixes, as [Distinct] returns them.
func (t Trie) Compare(prefixes []netip.Prefix) (added, removed int, err error) {
	added = len(prefixes)
	entries, err := t.read(pastLasting)
	for _, e := range entries {
		for len(prefixes) > 0 && prefixes[0].Compare(e.Prefix) < 0 {
			prefixes = prefixes[1:]
		}
		switch {
		case e.Until != 0:
		case len(prefixes) > 0 && prefixes[0] == e.Prefix:
			added--
		default:
			removed++
		}
	}
	return added, removed, err
}

// latest keeps, for each prefix, its lasting entry and the timed one that ends last.
func latest(entries []Entry) []Entry {
	sorted := slices.Clone(entries)
	slices.SortFunc(sorted, func(a, b Entry) int { return cmp.Or(a.Prefix.Compare(b.Prefix), cmp.Compare(b.Until, a.Until)) })
	return slices.CompactFunc(sorted, func(a, b Entry) bool { return a.Prefix == b.Prefix && (a.Until == 0) == (b.Until == 0) })
}

// EntriesOf returns those that a policy brings for a list, with times counted from now.
func EntriesOf(l *policy.List, now uint64) []Entry {
	entries := make([]Entry, 0, len(l.Entries)+len(l.Timed))
	for _, p := range l.Entries {
		entries = append(entries, Entry{Prefix: p})
	}
	for _, e := range l.Timed {
		entries = append(entries, Entry{e.Prefix, now + uint64(e.ExpiresIn)})
	}
	return entries
}

// WithTimed returns new entries together with the live timed ones of t, which may be the zero Trie.
func (t Trie) WithTimed(entries []Entry, now uint64) (kept []Entry, err error) {
	if t.Map != nil {
		kept, err = t.read(notes)
	}
	return latest(append(slices.DeleteFunc(kept, func(e Entry) bool { return e.Until <= now }), entries...)), err
}

// Refilled makes a trie of what WithTimed returns.
func (t Trie) Refilled(entries []Entry, now uint64) (Trie, error) {
	entries, err := t.WithTimed(entries, now)
	if err != nil {
		return Trie{}, err
	}
	return newTrie(entries)
}

// Taken counts the entries that keep their room when those that have ended are freed.
func (t Trie) Taken(now uint64) (int, error) {
	stored, err := t.Stored()
	timedEntries, readErr := t.read(notes)
	return stored - len(slices.DeleteFunc(timedEntries, func(e Entry) bool { return e.Until > now })), errors.Join(err, readErr)
}
