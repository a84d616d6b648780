package instance

import (
	"errors"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/xdp-policer/policer/loader/internal/abi"
)

// IsSamePolicer tells that both programs share a heap: they are one, or one has followed the other.
func (in *Instance) IsSamePolicer(other *Instance) bool {
	return in.Stamp.Policer != 0 && in.Stamp.Policer == other.Stamp.Policer
}

// StayBeside lets the program go on with its own limits while other devices have next already, which
// after a kill may be for long. It would else refuse each packet whose set next has converted.
func (in *Instance) StayBeside(next *Instance) error {
	if in.Stamp.Layout != abi.Layout {
		return nil
	}
	later := make(map[uint32]*abi.CRule, len(next.Rules))
	for i := range next.Rules {
		later[next.Rules[i].Sets] = &next.Rules[i]
	}
	rules, edited := slices.Clone(in.Rules), false
	for i := range rules {
		if c := later[rules[i].Sets]; c != nil && c.Edit != rules[i].Edit {
			// Loading next has swept the sets that needed the limits before.
			rules[i].Before, edited = c.Limit, true
			rules[i].Flags |= uint16(abi.CRuleFlagRULE_TAKES_SETS_BACK)
		}
	}
	if !edited {
		return nil
	}
	return in.publish(in.Record, in.Text(), rules, len(in.Published), func() uint64 { return 0 })
}

// Retire takes the rules from a program that has been replaced, in case a device has taken it to
// another network namespace. There it would write to memory that later programs give to other rules.
func (in *Instance) Retire() error {
	var rules *ebpf.Map
	if err := in.Maps[abi.RulesMap].Lookup(uint32(0), &rules); err != nil {
		return err
	}
	defer rules.Close()
	// The update waits for the packets that began before the swap, which must not pass unmetered.
	return errors.Join(in.Maps[abi.RulesMap].Put(uint32(0), rules), in.Maps[abi.RulesMap].Delete(uint32(0)))
}

// IsRetired tells that the program has no rules, and passes every packet.
func (in *Instance) IsRetired() bool {
	if !in.Stamp.Members.Several() {
		return false
	}
	_, err := in.PolicyID()
	return errors.Is(err, ebpf.ErrKeyNotExist)
}
