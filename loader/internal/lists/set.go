package lists

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/heap"
	"github.com/xdp-policer/policer/policy"
)

// SlotsMap is the name of a program's array of tables.
const SlotsMap = "policer_lists"

// Place is where in that array a policy's tables start: that of all its lists, then those of their bans.
type Place uint32

// The places. While a change awaits confirmation, Held keeps the lists of the policy to go back to.
const (
	InForce Place = 0
	Held    Place = firstBans + policy.MaxLists

	firstBans = Place(abi.CListConstantFIRST_BAN_TABLE)
)

// Slots is a program's array of tables.
type Slots struct {
	// Map is nil for a program without lists.
	Map *ebpf.Map
	// HasTries tells that it is of layout 2.
	HasTries bool
}

// NewSlots makes an empty array.
func NewSlots() (*ebpf.Map, error) {
	return ebpf.NewMap(&ebpf.MapSpec{Name: SlotsMap, Type: ebpf.ArrayOfMaps, KeySize: 4, ValueSize: 4, MaxEntries: uint32(2 * Held), InnerMap: tableSpec(1)})
}

// Has reports whether a slot is in use.
func (s Slots) Has(at Place) bool {
	var id ebpf.MapID
	return s.Map != nil && s.Map.Lookup(uint32(at), &id) == nil
}

// Release frees the tables of a place. What it fails to free goes with the next program.
func (s Slots) Release(at Place) {
	for slot := at; slot < at+Held; slot++ {
		if s.Has(slot) {
			_ = s.Map.Delete(uint32(slot))
		}
	}
}

// Footprint is the kernel memory of the lists in force.
func (s Slots) Footprint() (total uint64) {
	if s.HasTries {
		return s.footprintOfTries()
	}
	for slot := InForce; s.Map != nil && slot < Held; slot++ {
		var m *ebpf.Map
		if s.Map.Lookup(uint32(slot), &m) == nil {
			total += heap.Footprint(uint64(m.MaxEntries()) * uint64(m.ValueSize()))
			m.Close()
		}
	}
	return total
}

// Set is the lists of one policy.
type Set struct {
	declared []policy.List
	// entries is nil if there are no lists.
	entries *table
	// bans are nil but for the lists that ban-into names.
	bans [policy.MaxLists]*table

	slots *ebpf.Map
	place Place
}

// Open returns the lists at a place, which a policy declares so. Tries are
// copied into a table, so changes to them have no effect.
func (s Slots) Open(at Place, declared []policy.List, now uint64) (*Set, error) {
	return s.open(at, declared, now, func(m *ebpf.Map) (*table, error) { return mapTable(m, int(m.MaxEntries())) })
}

func (s Slots) open(at Place, declared []policy.List, now uint64, view func(*ebpf.Map) (*table, error)) (_ *Set, err error) {
	if s.HasTries {
		return s.copyTries(at, declared, now)
	}
	set := &Set{declared: declared, slots: s.Map, place: at}
	for i := 0; len(declared) > 0 && i <= len(declared) && err == nil; i++ {
		var m *ebpf.Map
		if err = s.Map.Lookup(uint32(at)+uint32(i), &m); err == nil {
			*set.table(i), err = view(m)
		} else if i > 0 && errors.Is(err, ebpf.ErrKeyNotExist) {
			err = nil
		}
	}
	if err != nil {
		set.Close()
		return nil, err
	}
	return set, nil
}

// table is the one of a slot, counted from the set's place.
func (s *Set) table(slot int) **table {
	if slot < int(firstBans) {
		return &s.entries
	}
	return &s.bans[slot-int(firstBans)]
}

// Close releases the tables, which live on while a slot holds them.
func (s *Set) Close() {
	for slot := range int(Held) {
		(*s.table(slot)).close()
	}
}

// Store puts the tables in a new program's array, one by one, since Linux 5.18 takes no batch for that.
func (s *Set) Store(slots *ebpf.Map, at Place) error {
	for slot := range int(Held) {
		if t := *s.table(slot); t != nil {
			if err := slots.Put(uint32(at)+uint32(slot), t.Map); err != nil {
				return err
			}
		}
	}
	return nil
}

// replace puts a new table of entries in force, in one step.
func (s *Set) replace(r *recipe) error {
	next, err := r.build()
	if err != nil {
		return err
	}
	if err := s.slots.Put(uint32(s.place), next.Map); err != nil {
		next.close()
		return err
	}
	s.entries.close()
	s.entries = next
	return nil
}

// Add puts entries in a list. A prefix that was timed already gets the new
// time or, with extend, the later of the two.
func (s *Set) Add(list int, entries []Entry, extend bool, now uint64) error {
	r := s.recipeFor(s.declared, false, now)
	r.added[list] = entries
	if err := r.checkRoom(); err != nil {
		return err
	}
	r.added[list] = nil
	for _, e := range entries {
		if !s.entries.put(itemOf(list, e), extend, now) {
			r.added[list] = append(r.added[list], e)
		}
	}
	if len(r.added[list]) > 0 {
		if err := s.replace(r); err != nil {
			return err
		}
	}
	for _, e := range entries {
		if !extend && e.Until != 0 {
			s.bans[list].end(0, keyOf(e.Prefix), now)
		}
	}
	return nil
}

// Remove takes prefixes out of a list, whether they are lasting or timed.
func (s *Set) Remove(list int, prefixes []netip.Prefix, now uint64) error {
	for _, p := range prefixes {
		s.entries.end(list, keyOf(p), now)
		s.bans[list].end(0, keyOf(p), now)
	}
	if s.entries.isMostlyRemoved() {
		return s.replace(s.recipeFor(s.declared, false, now))
	}
	return nil
}

// Load replaces all the entries of a list.
func (s *Set) Load(list int, entries []Entry, now uint64) error {
	r := s.recipeFor(s.declared, false, now)
	r.moves[list], r.added[list] = move{}, entries
	if err := r.checkRoom(); err != nil {
		return err
	}
	// Bans end last, so that an address which stays listed never drops out.
	bans := slices.Collect(s.bans[list].live(now, true))
	if err := s.replace(r); err != nil {
		return err
	}
	for _, it := range bans {
		s.bans[list].end(0, it.key, now)
	}
	return nil
}
