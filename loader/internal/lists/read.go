package lists

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/xdp-policer/policer/policy"
)

// Live returns each prefix that is in a list, once and in order, with its latest end.
func (s *Set) Live(list int, now uint64) []Entry {
	items := slices.Collect(s.bans[list].live(now, true))
	items = slices.Grow(items, int(s.entries.head.Lasting[list]))
	for it := range s.entries.live(now, false) {
		if it.list == list {
			items = append(items, it)
		}
	}
	slices.SortFunc(items, func(a, b item) int { return cmp.Or(a.compare(b.key), cmp.Compare(b.end, a.end)) })
	entries := make([]Entry, 0, len(items))
	for _, it := range slices.CompactFunc(items, func(a, b item) bool { return a.key == b.key }) {
		entries = append(entries, it.entry())
	}
	return entries
}

// latest returns the end of a prefix in a list, or 0 if it is not there.
func (t *table) latest(list int, k key) (latest end) {
	if t != nil && t.has(k.length) {
		for _, it := range t.find(k) {
			if it.list == list {
				latest = max(latest, it.end)
			}
		}
	}
	return latest
}

// Covering returns the live entry that holds all of a prefix and ends last, if there is one.
func (s *Set) Covering(list int, p netip.Prefix, now uint64) (Entry, bool) {
	var best item
	whole := keyOf(p)
	for l := whole.length.first(); l <= whole.length; l++ {
		high, low := l.masks()
		k := key{whole.high & high, whole.low & low, l}
		if latest := max(s.entries.latest(list, k), s.bans[list].latest(0, k)); latest > best.end {
			best = item{key: k, end: latest}
		}
	}
	return best.entry(), best.end.isLive(now)
}

// Size counts the prefixes that [Set.Live] would return.
type Size struct {
	Live, Timed int
	// UnlistedBans are those for which the list had no room.
	UnlistedBans uint64
}

// Sizes returns that of each list in force. Of a table, it reads only the timed entries.
func (s Slots) Sizes(declared []policy.List, now uint64) ([]Size, error) {
	set, err := s.open(InForce, declared, now, mapIfTimed)
	if err != nil {
		return nil, err
	}
	defer set.Close()
	sizes, t := make([]Size, policy.MaxLists), set.entries
	for it := range t.live(now, true) {
		if t.head.Lasting[it.list] == 0 || !t.holds(item{it.key, it.list, never}, now) {
			sizes[it.list].Timed++
		}
	}
	for list := range declared {
		if bans := set.bans[list]; bans != nil {
			if err := set.countBans(list, &sizes[list], now); err != nil {
				return nil, err
			}
		}
		sizes[list].Live = int(t.head.Lasting[list]) + sizes[list].Timed
	}
	return sizes[:len(declared)], nil
}

// mapIfTimed maps only the head of a table whose entries all last. Mapping takes 1 ms for every 20 MB.
func mapIfTimed(m *ebpf.Map) (*table, error) {
	t, err := mapTable(m, 1)
	if err != nil || t.head.HasTimed == 0 {
		return t, err
	}
	defer t.close()
	return t.share()
}

func (s *Set) countBans(list int, size *Size, now uint64) error {
	size.UnlistedBans = s.bans[list].head.UnlistedBans
	whole, err := s.entries.share()
	if err != nil {
		return err
	}
	defer whole.close()
	// Two CPUs may have listed one prefix at the same time.
	banned := map[key]bool{}
	for it := range s.bans[list].live(now, true) {
		if !whole.latest(list, it.key).isLive(now) {
			banned[it.key] = true
		}
	}
	size.Timed += len(banned)
	return nil
}

// Compare counts the entries that a list would gain and lose if a policy refilled it with
// distinct ones. It loses only lasting ones.
func (s *Set) Compare(with *policy.List, now uint64) (added, removed int) {
	list := s.index(with.Name)
	if list < 0 {
		return len(with.Entries) + len(with.Timed), 0
	}
	removed = int(s.entries.head.Lasting[list])
	for _, p := range with.Entries {
		if s.entries.holds(item{keyOf(p), list, never}, now) {
			removed--
		} else {
			added++
		}
	}
	for _, e := range with.Timed {
		if !s.entries.holds(item{key: keyOf(e.Prefix), list: list}, now) {
			added++
		}
	}
	return added, removed
}

// Distinct returns prefixes in order, each once.
func Distinct(prefixes []netip.Prefix) []netip.Prefix {
	sorted := slices.Clone(prefixes)
	slices.SortFunc(sorted, netip.Prefix.Compare)
	return slices.Compact(sorted)
}
