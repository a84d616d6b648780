package lists

import (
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
	if len(s) == 0 {
		return nil
	}
	// The kernel waits for running programs after each call, so one is quicker than many.
	var keys, descriptors []uint32
	for i, t := range s {
		keys, descriptors = append(keys, uint32(first+i)), append(descriptors, uint32(t.FD()))
	}
	_, err := slots.BatchUpdate(keys, descriptors, nil)
	return err
}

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
		case err != nil || stored+more <= policy.MaxListEntries:
			return err
		case i == len(s):
			return &policy.Error{Message: "too many entries: the limit is 1,000,000 in all the lists of a policy"}
		}
		if err := s[i].sweepAll(now); err != nil {
			return err
		}
	}
}

// Add puts distinct prefixes in one of the lists, until a time or, with 0, to last.
// A prefix that was timed already gets the new time.
func (s Set) Add(list int, prefixes []netip.Prefix, until, now uint64) error {
	t := s[list]
	// Looking at several for each one added keeps the ended entries few.
	if err := t.sweep(32+4*len(prefixes), now); err != nil {
		return err
	}
	more, err := t.missing(prefixes, until)
	if err == nil {
		err = s.MakeRoom(more, now)
	}
	// Making room may have freed an ended entry that is among those to add.
	if err == nil {
		more, err = t.missing(prefixes, until)
	}
	if err != nil {
		return err
	}
	if err = t.put(prefixes, until); err != nil {
		left, _ := t.missing(prefixes, until)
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

// Refilled makes a trie with new lasting entries, and the live timed ones of t, which may be the zero Trie.
func (t Trie) Refilled(prefixes []netip.Prefix, now uint64) (_ Trie, err error) {
	var kept []Entry
	if t.Map != nil {
		if kept, err = t.read(notes); err != nil {
			return Trie{}, err
		}
	}
	return newTrie(Distinct(prefixes), slices.DeleteFunc(kept, func(e Entry) bool { return e.Until <= now }))
}
