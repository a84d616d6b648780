package lists

import (
	"iter"
	"math/rand/v2"

	"github.com/xdp-policer/policer/policy"
)

// recipe describes a table in terms of an older one.
type recipe struct {
	// from may be nil.
	from *table
	// moves say, for each of its lists, what becomes of it.
	moves [policy.MaxLists]move
	// added are by their list in the new table.
	added [policy.MaxLists][]Entry
	// bans are items that had a table of their own, and so never counted towards the limit.
	bans []item
	now  uint64
}

type move struct {
	to                       int
	keepsLasting, keepsTimed bool
}

func (m move) keeps(it item) bool {
	return m.keepsLasting && it.lasts() || m.keepsTimed && !it.lasts()
}

func (r *recipe) countKept() (kept int) {
	for list, m := range r.moves {
		if r.from != nil && m.keepsLasting {
			kept += int(r.from.head.Lasting[list])
		}
	}
	for it := range r.from.live(r.now, true) {
		if r.moves[it.list].keepsTimed {
			kept++
		}
	}
	return kept
}

func (r *recipe) countAdded() (added int) {
	for _, entries := range r.added {
		added += len(entries)
	}
	return added
}

// checkRoom returns a [*policy.Error] if the new entries would take the lists past their limit.
func (r *recipe) checkRoom() error {
	added := r.countAdded()
	if added == 0 || r.from != nil && int(r.from.head.Used)+added <= policy.ListRoom {
		return nil
	}
	room := policy.ListRoom - r.countKept()
	if added <= room {
		return nil
	}
	missing := map[item]bool{}
	for list, entries := range r.added {
		for _, e := range entries {
			it := itemOf(list, e)
			if !it.lasts() {
				it.end = never - 1
			}
			if r.isKept(it) {
				continue
			}
			if missing[it] = true; len(missing) > room {
				return &policy.Error{Message: "too many entries: the limit is 4,000,000 in all the lists of a policy"}
			}
		}
	}
	return nil
}

func (r *recipe) isKept(it item) bool {
	for was, m := range r.moves {
		if m.to == it.list && m.keeps(it) && r.from != nil {
			return r.from.holds(item{it.key, was, it.end}, r.now)
		}
	}
	return false
}

// changesNothing tells that the old table would do. That of an undone trial may
// still have the items of a list that only the trial had.
func (r *recipe) changesNothing() bool {
	if r.from == nil || r.countAdded()+len(r.bans) > 0 {
		return false
	}
	used := r.from.head.Family[0].Lists | r.from.head.Family[1].Lists
	for list, m := range r.moves {
		if used&(1<<list) != 0 && m != (move{list, true, true}) {
			return false
		}
	}
	return true
}

func (r *recipe) items() iter.Seq[item] {
	return func(yield func(item) bool) {
		for it := range r.from.live(r.now, false) {
			if m := r.moves[it.list]; m.keeps(it) && !yield(item{it.key, m.to, it.end}) {
				return
			}
		}
		for list, entries := range r.added {
			for _, e := range entries {
				if !yield(itemOf(list, e)) {
					return
				}
			}
		}
		for _, it := range r.bans {
			if !yield(it) {
				return
			}
		}
	}
}

// build makes the table. Of two times for one entry, the later holds.
func (r *recipe) build() (*table, error) {
	// With the same seed, the entries that stay are written in the order in which they are read.
	seed := rand.Uint64()
	if r.from != nil {
		seed = r.from.head.Seed
	}
	// A page runs over only where many lists hold the same prefixes.
	for size := r.countKept() + r.countAdded() + len(r.bans); ; size += size/4 + pageSlots {
		t, err := newTable(size, seed)
		if err != nil || t.fill(r.items(), r.now) {
			return t, err
		}
		t.close()
	}
}

func (t *table) fill(items iter.Seq[item], now uint64) bool {
	for it := range items {
		if !t.put(it, true, now) {
			return false
		}
	}
	return true
}
