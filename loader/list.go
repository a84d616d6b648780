package loader

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/xdp-policer/policer/internal/cidr"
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
	// UnlistedBans counts the bans that ban-into had no room for.
	UnlistedBans uint64 `json:"unlisted_bans"`
}

// AddToList puts prefixes in a list, for a time or, with 0, to last.
//
// Deprecated: Use [AddEntries].
func AddToList(device, list string, prefixes []netip.Prefix, lifetime time.Duration) error {
	return AddEntries(device, list, entriesFor(prefixes, lifetime), false)
}

// AddEntries puts entries in a list. A prefix that is there for a time gets the new
// one or, with extend, the longer of the two. One that lasts goes on lasting.
func AddEntries(device, list string, entries []ListEntry, extend bool) error {
	stored, err := toStore(entries)
	if err != nil {
		return err
	}
	return editList(device, list, func(s *lists.Set, i int, _ lists.Place) error { return s.Add(i, stored, extend, kernelNow()) })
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
	now, stored := kernelNow(), make([]lists.Entry, len(entries))
	for i, e := range entries {
		if e.ExpiresIn < 0 {
			return nil, invalidf("the time for which to add, %v, is negative", e.ExpiresIn)
		}
		if err := checkPrefixes(e.Prefix); err != nil {
			return nil, err
		}
		stored[i].Prefix = e.Prefix
		if e.ExpiresIn > 0 {
			stored[i].Until = now + uint64(e.ExpiresIn)
		}
	}
	return stored, nil
}

func checkPrefixes(prefixes ...netip.Prefix) error {
	for _, p := range prefixes {
		if err := cidr.Check(p); err != nil {
			return &policy.Error{Key: "lists", Message: err.Error()}
		}
	}
	return nil
}

// RemoveFromList takes those very prefixes out of a list. It returns the wider
// entries through which some of them go on matching.
func RemoveFromList(device, list string, prefixes []netip.Prefix) (covering []ListEntry, err error) {
	if err := checkPrefixes(prefixes...); err != nil {
		return nil, err
	}
	err = editList(device, list, func(s *lists.Set, i int, at lists.Place) error {
		now := kernelNow()
		if err := s.Remove(i, prefixes, now); err != nil || at == lists.Held {
			return err
		}
		for _, p := range prefixes {
			if e, found := s.Covering(i, p, now); found {
				covering = append(covering, entryAt(now, e))
			}
		}
		return nil
	})
	slices.SortFunc(covering, func(a, b ListEntry) int { return a.Prefix.Compare(b.Prefix) })
	return slices.Compact(covering), err
}

// LoadList is [LoadEntries] for entries that last.
//
// Deprecated: Use [LoadEntries].
func LoadList(device, list string, prefixes []netip.Prefix) error {
	return LoadEntries(device, list, entriesFor(prefixes, 0))
}

// LoadEntries replaces all the entries of a list, the timed ones too, in one step.
func LoadEntries(device, list string, entries []ListEntry) error {
	stored, err := toStore(entries)
	if err != nil {
		return err
	}
	return editList(device, list, func(s *lists.Set, i int, _ lists.Place) error { return s.Load(i, stored, kernelNow()) })
}

// editList holds the hook's lock, and decodes no rule. During a trial, it also edits
// the list that an undo would bring back, since the edit is no part of that trial.
func editList(device, list string, edit func(s *lists.Set, index int, at lists.Place) error) error {
	w, err := beginWriting(byName(device))
	if err != nil {
		return err
	}
	defer w.close()
	declared, err := w.editableLists(list)
	if err != nil {
		return err
	}
	editAt := func(at lists.Place, declared []policy.List) error {
		i := slices.IndexFunc(declared, func(l policy.List) bool { return l.Name == list })
		if i < 0 {
			return nil
		}
		s, err := w.current.ListSlots().Open(at, declared, kernelNow())
		if err != nil {
			return explain(err)
		}
		defer s.Close()
		return explain(edit(s, i, at))
	}
	if err := editAt(lists.InForce, declared); err != nil {
		return err
	}
	held, err := w.current.HeldLists(w.hook.String())
	if err != nil {
		return err
	}
	return editAt(lists.Held, held)
}

// editableLists returns those in force, if one of them has a name. It takes over from an earlier layout first.
func (w *writer) editableLists(name string) ([]policy.List, error) {
	if w.current == nil {
		return nil, fmt.Errorf("%s has %w", w.hook, ErrNotAttached)
	}
	declared, err := w.current.DeclaredLists(w.hook.String())
	if err != nil {
		return nil, err
	}
	if _, err := declared.ListIndex(name); err != nil || !w.current.ListSlots().HasTries {
		return declared.Lists, err
	}
	// This refuses during a trial, which the earlier release's timer could no longer undo.
	r, err := w.settled(Options{})
	if err == nil && w.current != nil {
		err = w.enforce(r, Auto)
	}
	if err != nil {
		return nil, err
	}
	return w.editableLists(name)
}

// ListEntries returns the live entries of a list, in order.
func (p *Policer) ListEntries(list string) ([]ListEntry, error) {
	i, err := p.Policy.ListIndex(list)
	if err != nil {
		return nil, err
	}
	var s *lists.Set
	if err := instance.UntilStable(func() (err error) {
		s, err = p.instance.ListSlots().Open(lists.InForce, p.Policy.Lists, p.now())
		return err
	}); err != nil {
		return nil, err
	}
	defer s.Close()
	now := p.now()
	live := s.Live(i, now)
	entries := make([]ListEntry, len(live))
	for i, e := range live {
		entries[i] = entryAt(now, e)
	}
	return entries, nil
}

// ListSizes counts the entries of each list, in a time that depends only on the timed ones.
func (p *Policer) ListSizes() (sizes []ListSize, err error) {
	err = instance.UntilStable(func() error {
		counted, err := p.instance.ListSlots().Sizes(p.Policy.Lists, p.now())
		for i, size := range counted {
			sizes = append(sizes, ListSize{p.Policy.Lists[i].Name, size.Live, size.Timed, size.UnlistedBans})
		}
		return err
	})
	return sizes, err
}
