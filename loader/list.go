package loader

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/xdp-policer/policer/loader/internal/instance"
	"github.com/xdp-policer/policer/loader/internal/lists"
	"github.com/xdp-policer/policer/policy"
)

// ListEntry is a prefix in a list.
type ListEntry struct {
	Prefix netip.Prefix
	// ExpiresIn is 0 for an entry that lasts.
	ExpiresIn time.Duration
}

func entryAt(now uint64, e lists.Entry) ListEntry {
	return ListEntry{e.Prefix, time.Duration(max(e.Until, now) - now)}
}

// ListSize counts the live entries of a list, and those among them that will expire.
type ListSize struct {
	Name    string `json:"name"`
	Entries int    `json:"entries"`
	Timed   int    `json:"timed"`
}

// AddToList puts prefixes in a list, for a time or, with 0, to last. A prefix that
// is there for a time gets the new one; one that lasts goes on lasting.
func AddToList(device, list string, prefixes []netip.Prefix, lifetime time.Duration) error {
	return AddEntries(device, list, entriesFor(prefixes, lifetime), false)
}

// AddEntries is [AddToList] with a time for each entry. With extend, no entry's time gets shorter.
func AddEntries(device, list string, entries []ListEntry, extend bool) error {
	stored, err := toStore(entries)
	if err != nil {
		return err
	}
	return editList(device, list, func(l editedList) error { return l.all.Add(l.index, stored, extend, kernelNow()) })
}

func entriesFor(prefixes []netip.Prefix, lifetime time.Duration) []ListEntry {
	entries := make([]ListEntry, len(prefixes))
	for i, p := range prefixes {
		entries[i] = ListEntry{p, lifetime}
	}
	return entries
}

// toStore checks entries, and starts their times.
func toStore(entries []ListEntry) ([]lists.Entry, error) {
	now, stored, prefixes := kernelNow(), make([]lists.Entry, len(entries)), make([]netip.Prefix, len(entries))
	for i, e := range entries {
		switch stored[i].Prefix, prefixes[i] = e.Prefix, e.Prefix; {
		case e.ExpiresIn < 0:
			return nil, invalidf("the time for which to add, %v, is negative", e.ExpiresIn)
		case e.ExpiresIn > 0:
			stored[i].Until = now + uint64(e.ExpiresIn)
		}
	}
	return stored, checkPrefixes(prefixes)
}

func checkPrefixes(prefixes []netip.Prefix) error {
	return (&policy.Policy{Lists: []policy.List{{Name: "list", Entries: prefixes}}}).Validate()
}

// RemoveFromList takes those very prefixes out of a list. It returns the wider
// entries through which some of them go on matching.
func RemoveFromList(device, list string, prefixes []netip.Prefix) (covering []ListEntry, err error) {
	if err := checkPrefixes(prefixes); err != nil {
		return nil, err
	}
	err = editList(device, list, func(l editedList) error {
		if err := l.all[l.index].Remove(prefixes); err != nil || l.first >= lists.Held {
			return err
		}
		now := kernelNow()
		for _, p := range lists.Distinct(prefixes) {
			e, found, err := l.all[l.index].Covering(p, now)
			if err != nil {
				return err
			}
			if found {
				covering = append(covering, entryAt(now, e))
			}
		}
		return nil
	})
	return slices.Compact(covering), err
}

// LoadList replaces all the entries of a list, the timed ones too, in one step.
func LoadList(device, list string, prefixes []netip.Prefix) error {
	return LoadEntries(device, list, entriesFor(prefixes, 0))
}

// LoadEntries is [LoadList] with a time for each entry.
func LoadEntries(device, list string, entries []ListEntry) error {
	stored, err := toStore(entries)
	if err == nil {
		err = editList(device, list, func(editedList) error { return nil })
	}
	if err != nil {
		return err
	}
	// Filling takes seconds, for which other writers need not wait.
	filled, err := lists.Trie{}.Refilled(stored, 0)
	if err != nil {
		return explain(err)
	}
	defer filled.Close()
	return editList(device, list, func(l editedList) error {
		next := slices.Clone(l.all)
		next[l.index] = filled
		if err := next.MakeRoom(0, kernelNow()); err != nil {
			return err
		}
		return lists.Set{filled}.Store(l.in.ListSlots(), l.first+l.index)
	})
}

// editedList is one of all, which lie in the slots from first on.
type editedList struct {
	in           *instance.Instance
	all          lists.Set
	first, index int
}

// editList holds the hook's lock, and decodes no rule. During a trial, it also edits
// the list that an undo would bring back, since the edit is no part of that trial.
func editList(device, list string, edit func(editedList) error) error {
	w, err := beginWriting(byName(device))
	if err != nil {
		return err
	}
	defer w.close()
	if w.current == nil {
		return fmt.Errorf("%s has %w", w.hook, ErrNotAttached)
	}
	declared, err := w.current.DeclaredLists(w.hook.String())
	if err != nil {
		return err
	}
	i, err := declared.ListIndex(list)
	if err != nil {
		return err
	}
	editAmong := func(first, count, index int) error {
		all, err := lists.Open(w.current.ListSlots(), first, count)
		if err != nil {
			return explain(err)
		}
		defer all.Close()
		return explain(edit(editedList{w.current, all, first, index}))
	}
	if err := editAmong(0, len(declared.Lists), i); err != nil {
		return err
	}
	held, err := w.current.HeldSlot(w.hook.String(), list)
	if err != nil || held < 0 {
		return err
	}
	return editAmong(held, 1, 0)
}

func (p *Policer) openLists() (all lists.Set, err error) {
	err = instance.UntilStable(func() error {
		all, err = lists.Open(p.instance.ListSlots(), 0, len(p.Policy.Lists))
		return err
	})
	return all, err
}

// ListEntries returns the live entries of a list, in order.
func (p *Policer) ListEntries(list string) ([]ListEntry, error) {
	i, err := p.Policy.ListIndex(list)
	if err != nil {
		return nil, err
	}
	all, err := p.openLists()
	if err != nil {
		return nil, err
	}
	defer all.Close()
	now := p.now()
	live, err := all[i].Live(now)
	entries := make([]ListEntry, len(live))
	for i, e := range live {
		entries[i] = entryAt(now, e)
	}
	return entries, err
}

// ListSizes counts the entries of each list, in a time that depends only on the timed ones.
func (p *Policer) ListSizes() ([]ListSize, error) {
	all, err := p.openLists()
	if err != nil {
		return nil, err
	}
	defer all.Close()
	var sizes []ListSize
	for i, trie := range all {
		size := ListSize{Name: p.Policy.Lists[i].Name}
		if size.Entries, size.Timed, err = trie.Count(p.now()); err != nil {
			return nil, err
		}
		sizes = append(sizes, size)
	}
	return sizes, nil
}
