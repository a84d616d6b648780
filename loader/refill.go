package loader

import (
	"slices"

	"github.com/xdp-policer/policer/loader/internal/lists"
	"github.com/xdp-policer/policer/policy"
)

// ListChange counts the lasting entries that a list gained and lost by a change of policy.
type ListChange struct {
	Name           string
	Added, Removed int
}

// planRefills drops the Entries of each list that has just those already, which may spare a new program.
func (w *writer) planRefills(before, after *policy.Policy) (changes []ListChange, err error) {
	// An edit may have put the caller's own slice there.
	after.Lists = slices.Clone(after.Lists)
	for i := range after.Lists {
		l := &after.Lists[i]
		was := slices.IndexFunc(before.Lists, func(old policy.List) bool { return old.Name == l.Name })
		if was < 0 || before.Lists[was].File != l.File {
			if err := (&policy.Policy{Lists: after.Lists[i : i+1]}).ReadLists("."); err != nil {
				return nil, err
			}
		}
		if l.Entries == nil {
			continue
		}
		l.Entries = lists.Distinct(l.Entries)
		c := ListChange{Name: l.Name, Added: len(l.Entries)}
		if was >= 0 {
			if c.Added, c.Removed, err = w.compareList(was, l); err != nil {
				return nil, explain(err)
			}
		}
		if c.Added += len(l.Timed); c.Added+c.Removed == 0 {
			l.Entries = nil
		} else {
			changes = append(changes, c)
		}
	}
	if len(changes) == 0 || w.current == nil {
		return changes, nil
	}
	return changes, explain(w.checkListRoom(before, after))
}

// checkListRoom counts the entries that stay with those that come, so that a dry run is refused too.
func (w *writer) checkListRoom(before, after *policy.Policy) error {
	inForce, err := lists.Open(w.current.ListSlots(), 0, len(before.Lists))
	if err != nil {
		return err
	}
	defer inForce.Close()
	total, now := 0, kernelNow()
	for _, l := range after.Lists {
		taken := len(l.Entries) + len(l.Timed)
		switch was, isNew := before.ListIndex(l.Name); {
		case isNew != nil:
		case l.Entries == nil:
			taken, err = inForce[was].Taken(now)
		default:
			var entries []lists.Entry
			entries, err = inForce[was].WithTimed(lists.EntriesOf(&l, now), now)
			taken = len(entries)
		}
		if err != nil {
			return err
		}
		total += taken
	}
	if total > policy.ListRoom {
		return lists.ErrTooMany
	}
	return nil
}

func (w *writer) compareList(slot int, with *policy.List) (added, removed int, err error) {
	one, err := lists.Open(w.current.ListSlots(), slot, 1)
	if err != nil {
		return 0, 0, err
	}
	defer one.Close()
	return one[0].Compare(with.Entries)
}
