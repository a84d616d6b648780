package instance

import (
	"slices"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/lists"
	"github.com/xdp-policer/policer/loader/internal/record"
	"github.com/xdp-policer/policer/policy"
)

// ListSlots is the program's array of tables of lists.
func (in *Instance) ListSlots() lists.Slots {
	return lists.Slots{Map: in.Maps[lists.SlotsMap], HasTries: in.Stamp.Layout == 2}
}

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

// HeldLists returns those of the policy that a trial would bring back, if any.
func (in *Instance) HeldLists(device string) ([]policy.List, error) {
	if !in.ListSlots().Has(lists.Held) {
		return nil, nil
	}
	if err := in.Read(device); err != nil {
		return nil, err
	}
	return listsOnTrial(in.Record), nil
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
	case lists.BanRooms(r.Policy, r.MaxFlows) != lists.BanRooms(before, in.Record.MaxFlows):
		return false
	}
	return slices.EqualFunc(r.Policy.Lists, before.Lists, func(l, was policy.List) bool { return l.Name == was.Name && l.Entries == nil })
}

// makeListSlots hands the lists of old, which may be nil, on to a new program, and refills those that have Entries.
func (in *Instance) makeListSlots(r *record.Record, old *Instance, now uint64) error {
	slots, err := lists.NewSlots()
	if err != nil {
		return err
	}
	in.Maps[lists.SlotsMap] = slots
	from, refill := &lists.Set{}, true
	if old != nil {
		if from, err = old.openLists(old.isUndoneBy(r), now); err != nil {
			return err
		}
		defer from.Close()
		refill = r.Policy != old.Record.Policy && !old.isUndoneBy(r)
	}
	next, err := from.HandOver(r.Policy, r.MaxFlows, refill, now)
	if err != nil {
		return err
	}
	defer next.Close()
	if err := next.Store(slots, lists.InForce); err != nil || len(listsOnTrial(r)) == 0 {
		return err
	}
	held := from
	if old.Record.Trial != nil {
		if held, err = old.openLists(true, now); err != nil {
			return err
		}
		defer held.Close()
	}
	return held.Store(slots, lists.Held)
}

func (in *Instance) openLists(held bool, now uint64) (*lists.Set, error) {
	if held {
		return in.ListSlots().Open(lists.Held, listsOnTrial(in.Record), now)
	}
	return in.ListSlots().Open(lists.InForce, in.Record.Policy.Lists, now)
}

// releaseHeldLists follows a confirmation.
func (in *Instance) releaseHeldLists(was *record.Record) {
	if in.Record.Trial == nil && len(listsOnTrial(was)) > 0 {
		in.ListSlots().Release(lists.Held)
	}
}
