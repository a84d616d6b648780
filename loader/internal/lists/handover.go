package lists

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/policy"
)

// BanRoom is what the rules that ban into one list need of its table of bans.
type BanRoom struct {
	// Flows is the largest max-flows among them, or 0 if there are none.
	Flows   uint32
	lengths [lastLength + 1]bool
}

// BanRooms returns that of each of a policy's lists. maxFlows is the device's.
func BanRooms(p *policy.Policy, maxFlows uint32) (rooms [policy.MaxLists]BanRoom) {
	for i := 0; len(p.Lists) > 0 && i < len(p.Rules); i++ {
		r := &p.Rules[i]
		if r.BanInto == "" {
			continue
		}
		list, _ := p.ListIndex(r.BanInto) // the policy is valid
		room, address := &rooms[list], cmp.Or(r.Per.Src, r.Per.Dst)
		room.Flows = min(max(room.Flows, cmp.Or(r.MaxFlows, maxFlows)), policy.ListRoom)
		room.lengths[lengthOf(false, int(address.Bits4))], room.lengths[lengthOf(true, int(address.Bits6))] = true, true
	}
	return rooms
}

// entries leaves half the slots spare, since the program tries only a few rows for each ban.
func (b *BanRoom) entries() int { return int(b.Flows) * newLoad / 50 }

// FootprintOf is the kernel memory of a policy's lists, with the entries that it brings.
func FootprintOf(p *policy.Policy, maxFlows uint32) (total uint64) {
	if len(p.Lists) == 0 {
		return 0
	}
	rooms, entries := BanRooms(p, maxFlows), 0
	for i, l := range p.Lists {
		if entries += len(l.Entries) + len(l.Timed); rooms[i].Flows > 0 {
			total += footprint(rooms[i].entries())
		}
	}
	return total + footprint(entries)
}

func (b *BanRoom) fits(t *table) bool {
	_, pages := measure(b.entries())
	return t != nil && b.Flows > 0 && int(t.head.Pages) >= pages
}

func (s *Set) index(name string) int {
	return slices.IndexFunc(s.declared, func(l policy.List) bool { return l.Name == name })
}

// recipeFor keeps the entries of each list that stays. With refill, those that
// have Entries get these in place of their lasting ones.
func (s *Set) recipeFor(declared []policy.List, refill bool, now uint64) *recipe {
	r := &recipe{from: s.entries, now: now}
	for list, l := range declared {
		isRefilled := refill && l.Entries != nil
		if was := s.index(l.Name); was >= 0 {
			r.moves[was] = move{list, !isRefilled, true}
		}
		if !isRefilled {
			continue
		}
		r.added[list] = make([]Entry, 0, len(l.Entries)+len(l.Timed))
		for _, p := range l.Entries {
			r.added[list] = append(r.added[list], Entry{Prefix: p})
		}
		for _, e := range l.Timed {
			r.added[list] = append(r.added[list], Entry{e.Prefix, now + uint64(e.ExpiresIn)})
		}
	}
	return r
}

// CheckRoom returns the error that [Set.HandOver] would for too many entries.
func (s *Set) CheckRoom(declared []policy.List, now uint64) error {
	return s.recipeFor(declared, true, now).checkRoom()
}

// HandOver returns the lists for the program of another policy. It shares with s the tables that
// can stay as they are, and changes no entry of s.
func (s *Set) HandOver(p *policy.Policy, maxFlows uint32, refill bool, now uint64) (*Set, error) {
	next := &Set{declared: p.Lists}
	if len(p.Lists) == 0 {
		return next, nil
	}
	r := s.recipeFor(p.Lists, refill, now)
	err := r.checkRoom()
	rooms := BanRooms(p, maxFlows)
	for list := 0; list < len(p.Lists) && err == nil; list++ {
		var old *table
		if was := s.index(p.Lists[list].Name); was >= 0 {
			old = s.bans[was]
		}
		if !rooms[list].fits(old) {
			for it := range old.live(now, true) {
				r.bans = append(r.bans, item{it.key, list, it.end})
			}
		}
		next.bans[list], err = rooms[list].table(old)
	}
	switch {
	case err != nil:
	case r.changesNothing():
		next.entries, err = s.entries.share()
	default:
		next.entries, err = r.build()
	}
	if err != nil {
		next.Close()
		return nil, err
	}
	return next, nil
}

// table returns old if that has the room, and else a new table or nil. All its items are of list 0.
func (b *BanRoom) table(old *table) (t *table, err error) {
	switch {
	case b.fits(old):
		t, err = old.share()
	case b.Flows > 0:
		t, err = newTable(b.entries(), rand.Uint64())
	}
	if t == nil {
		return nil, err
	}
	t.head.LongestChain = uint16(abi.CListConstantLONGEST_BAN_CHAIN)
	t.head.HasTimed, t.head.Family[0].Lists, t.head.Family[1].Lists = 1, 1, 1
	for l, isUsed := range b.lengths {
		if isUsed {
			t.lookFor(length(l), true)
		}
	}
	return t, nil
}
