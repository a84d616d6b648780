package loader

import (
	"slices"

	"github.com/xdp-policer/policer/loader/internal/lists"
	"github.com/xdp-policer/policer/policy"
)

// ListChange counts the entries that a list gained, and the lasting ones that it lost, by a change of policy.
type ListChange struct {
	Name           string
	Added, Removed int
}

// planRefills drops the Entries of each list that has just those already, which may spare a new
// program. It counts the entries that stay with those that come, so that a dry run is refused too.
func (w *writer) planRefills(before, after *policy.Policy) (changes []ListChange, err error) {
	// An edit may have put the caller's own slice there.
	after.Lists = slices.Clone(after.Lists)
	for i, l := range after.Lists {
		if was, isNew := before.ListIndex(l.Name); isNew != nil || before.Lists[was].File != l.File {
			if err := (&policy.Policy{Lists: after.Lists[i : i+1]}).ReadLists("."); err != nil {
				return nil, err
			}
		}
	}
	if !slices.ContainsFunc(after.Lists, func(l policy.List) bool { return l.Entries != nil }) {
		return nil, nil
	}
	inForce, now := &lists.Set{}, kernelNow()
	if w.current != nil {
		if inForce, err = w.current.ListSlots().Open(lists.InForce, before.Lists, now); err != nil {
			return nil, explain(err)
		}
		defer inForce.Close()
	}
	for i := range after.Lists {
		l := &after.Lists[i]
		if l.Entries == nil {
			continue
		}
		l.Entries = lists.Distinct(l.Entries)
		if added, removed := inForce.Compare(l, now); added+removed > 0 {
			changes = append(changes, ListChange{l.Name, added, removed})
		} else {
			l.Entries, l.Timed = nil, nil
		}
	}
	return changes, inForce.CheckRoom(after.Lists, now)
}
