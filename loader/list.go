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
	if lifetime < 0 {
		return invalidf("the time for which to add, %v, is negative", lifetime)
	}
	return editList(device, list, prefixes, func(_ *instance.Instance, all lists.Set, i int) error {
		now, until := kernelNow(), uint64(0)
		if lifetime > 0 {
			until = now + uint64(lifetime)
		}
		return all.Add(i, lists.Distinct(prefixes), until, now)
	})
}

// RemoveFromList takes those very prefixes out of a list. It returns the wider
// entries through which some of them go on matching.
func RemoveFromList(device, list string, prefixes []netip.Prefix) (covering []ListEntry, err error) {
	err = editList(device, list, prefixes, func(_ *instance.Instance, all lists.Set, i int) error {
		if err := all[i].Remove(prefixes); err != nil {
			return err
		}
		now := kernelNow()
		for _, p := range lists.Distinct(prefixes) {
			e, found, err := all[i].Covering(p, now)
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
	if err := editList(device, list, prefixes, func(*instance.Instance, lists.Set, int) error { return nil }); err != nil {
		return err
	}
	// Filling takes seconds, for which other writers need not wait.
	filled, err := lists.Trie{}.Refilled(prefixes, 0)
	if err != nil {
		return explain(err)
	}
	defer filled.Close()
	return editList(device, list, nil, func(in *instance.Instance, all lists.Set, i int) error {
		next := slices.Clone(all)
		next[i] = filled
		if err := next.MakeRoom(0, kernelNow()); err != nil {
			return err
		}
		return next[i:i+1].Store(in.ListSlots(), i)
	})
}

// editList holds the hook's lock, and decodes no rule.
func editList(device, list string, prefixes []netip.Prefix, edit func(in *instance.Instance, all lists.Set, index int) error) error {
	if err := (&policy.Policy{Lists: []policy.List{{Name: list, Entries: prefixes}}}).Validate(); err != nil {
		return err
	}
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
	all, err := lists.Open(w.current.ListSlots(), 0, len(declared.Lists))
	if err != nil {
		return explain(err)
	}
	defer all.Close()
	return explain(edit(w.current, all, i))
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
