package abi

import "cmp"

// ruleOfLayout2 names the fields that tell where a rule's state is, and how to read it.
type ruleOfLayout2 struct {
	Counters, Sets, Leases, Edit, _  uint32
	Flags, _                         uint16
	_, Meter, WorstOutcome, _        uint8
	_                                [12]byte
	Limit                            [3]CLimit
	HomeSets, SpillSets, _           uint32
	SlotBuckets, KeyWords            uint8
	_                                [26]byte
	Window, WindowFraction, EditedAt uint64
	Before                           [3]CLimit
	LongestRefill                    uint64
	MoreCounters, Cells              uint32
	Ban                              uint64
	State, _, RegularSets, Remember  uint32
	_, _, PolicedAccount, _          uint32
	LongestWait                      uint64
	ShapedAccount, _                 uint32
}

func (r *ruleOfLayout2) today() CRule {
	return CRule{
		Counters: r.Counters, Sets: r.Sets, Leases: r.Leases, HomeSets: r.HomeSets, SpillSets: r.SpillSets,
		Flags: r.Flags, Meter: r.Meter, SlotBuckets: r.SlotBuckets, KeyWords: r.KeyWords,
		Limit: r.Limit, Window: r.Window, WindowFraction: r.WindowFraction, WorstOutcome: r.WorstOutcome,
		Edit: r.Edit, EditedAt: r.EditedAt, Before: r.Before, LongestRefill: r.LongestRefill,
		MoreCounters: r.MoreCounters, Cells: r.Cells, Ban: r.Ban, LongestWait: r.LongestWait,
		Fair:  CFairness{State: r.State, RegularSets: r.RegularSets, Remember: r.Remember},
		Child: CFamilyMember{Account: cmp.Or(r.ShapedAccount, r.PolicedAccount)},
	}
}

// SpareAccounts are those that a program of layout 2 may write until it is swapped out, and
// that no rule takes over: it gave a child one for policed packets and one for shaped ones.
func (s *Stamp) SpareAccounts(published []byte) (addresses []uint32) {
	if s.Layout == 2 {
		for _, r := range stored[ruleOfLayout2](s, published) {
			addresses = append(addresses, r.PolicedAccount)
		}
	}
	return addresses
}
