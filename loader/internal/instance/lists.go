package instance

import (
	"errors"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/lists"
	"github.com/xdp-policer/policer/loader/internal/record"
	"github.com/xdp-policer/policer/policy"
)

// ListSlots is the program's array of lists, or nil if it needs none.
func (in *Instance) ListSlots() *ebpf.Map { return in.Maps[lists.SlotsMap] }

// DeclaredLists returns a policy with just the lists of the one in force. device is for errors.
func (in *Instance) DeclaredLists(device string) (*policy.Policy, error) {
	if in.Stamp.Layout > abi.Layout {
		return nil, in.Read(device)
	}
	if err := in.mapPublished(); err != nil {
		return nil, err
	}
	r, err := record.Parse(record.Head(in.Published[in.Stamp.TextOffset:]))
	if err != nil {
		return nil, err
	}
	return r.Policy, nil
}

// listsOnTrial are the lists that a provisional record must be able to go back to.
func listsOnTrial(r *record.Record) []policy.List {
	if r.Trial == nil || r.Trial.Previous == nil {
		return nil
	}
	return r.Trial.Previous.Policy.Lists
}

// HeldSlot returns where a list is kept for the policy that a trial would bring back, or -1.
func (in *Instance) HeldSlot(device, list string) (int, error) {
	var held ebpf.MapID
	if err := in.ListSlots().Lookup(uint32(lists.Held), &held); errors.Is(err, ebpf.ErrKeyNotExist) {
		return -1, nil
	}
	if err := in.Read(device); err != nil {
		return -1, err
	}
	if i := slices.IndexFunc(listsOnTrial(in.Record), func(l policy.List) bool { return l.Name == list }); i >= 0 {
		return lists.Held + i, nil
	}
	return -1, nil
}

func (in *Instance) isUndoneBy(r *record.Record) bool {
	return in.Record.Trial != nil && in.Record.Trial.Previous == r
}

// keepsListSlots reports whether the slots already hold all that a record needs. If they do
// not, it takes a new program for the lists to change in the same step as the rules.
func (in *Instance) keepsListSlots(r *record.Record) bool {
	before := in.Record.Policy
	switch {
	case r.Policy == before:
		return true
	case len(listsOnTrial(r)) > 0 || in.isUndoneBy(r) && len(r.Policy.Lists) > 0:
		return false
	}
	return slices.EqualFunc(r.Policy.Lists, before.Lists, func(l, was policy.List) bool { return l.Name == was.Name && l.Entries == nil })
}

// makeListSlots hands the lists of old, which may be nil, on to a new program, and refills those that have Entries.
func (in *Instance) makeListSlots(r *record.Record, old *Instance, now uint64) (err error) {
	if in.Maps[lists.SlotsMap], err = ebpf.NewMap(lists.SlotsSpec()); err != nil {
		return err
	}
	var inForce, held lists.Set
	before := &policy.Policy{}
	if old != nil {
		before = old.Record.Policy
		if inForce, err = lists.Open(old.ListSlots(), 0, len(before.Lists)); err != nil {
			return err
		}
		defer inForce.Close()
		if held, err = lists.Open(old.ListSlots(), lists.Held, len(listsOnTrial(old.Record))); err != nil {
			return err
		}
		defer held.Close()
		if old.isUndoneBy(r) {
			return held.Store(in.ListSlots(), 0)
		}
		if old.Record.Trial == nil {
			held = inForce
		}
	}
	next := make(lists.Set, len(r.Policy.Lists))
	for i, l := range r.Policy.Lists {
		if j, err := before.ListIndex(l.Name); err == nil {
			next[i] = inForce[j]
		}
		if next[i].Map == nil || l.Entries != nil && r.Policy != before {
			if next[i], err = next[i].Refilled(lists.EntriesOf(&l, now), now); err != nil {
				return err
			}
			defer next[i].Close()
		}
	}
	if err := next.MakeRoom(0, now); err != nil {
		return err
	}
	return errors.Join(next.Store(in.ListSlots(), 0), held[:len(listsOnTrial(r))].Store(in.ListSlots(), lists.Held))
}

// releaseHeldLists follows a confirmation. What it fails to free goes with the next program.
func (in *Instance) releaseHeldLists(was *record.Record) {
	if in.Record.Trial == nil {
		for i := range listsOnTrial(was) {
			_ = in.ListSlots().Delete(uint32(lists.Held + i))
		}
	}
}

// listMemory is an estimate, since the kernel leaves a trie's forks out of its own figure.
func (in *Instance) listMemory() (total uint64) {
	for slot := 0; in.ListSlots() != nil && slot < lists.Held; slot++ {
		one, err := lists.Open(in.ListSlots(), slot, 1)
		if err != nil {
			break
		}
		stored, _ := one.Stored()
		one.Close()
		total += uint64(stored) * lists.EntryBytes
	}
	return total
}
