package abi

// Every layout has the sets, the counters and the hash of layout 1, so programs of
// two can use the same heap, even at the same time.

// ruleOfLayout1 names the fields that tell where a rule's state is, and how to read it.
type ruleOfLayout1 struct {
	_                                         [24]byte
	Counters, Sets, HomeSets, SpillSets, Edit uint32
	_, Flags                                  uint8
	_                                         int16
	Meter, SlotBuckets, KeyWords              uint8
	_                                         [13]byte
	Limit                                     [3]CLimit
	_                                         [8]byte
	Window, WindowFraction, EditedAt          uint64
	Before                                    [3]CLimit
	LongestRefill                             uint64
	WorstOutcome                              uint8
	_                                         [7]byte
}

func (r *ruleOfLayout1) today() CRule {
	return CRule{
		Counters: r.Counters, Sets: r.Sets, HomeSets: r.HomeSets, SpillSets: r.SpillSets,
		Flags: uint16(r.Flags), Meter: r.Meter, SlotBuckets: r.SlotBuckets, KeyWords: r.KeyWords,
		Limit: r.Limit, Window: r.Window, WindowFraction: r.WindowFraction, WorstOutcome: r.WorstOutcome,
		Edit: r.Edit, EditedAt: r.EditedAt, Before: r.Before, LongestRefill: r.LongestRefill,
	}
}
