package heap

import (
	"slices"

	"github.com/xdp-policer/policer/loader/internal/abi"
)

func (h *Heap) regularSet(f *abi.CFairness, number uint32) (*abi.CRegularSet, error) {
	memory, err := h.At(f.State + uint32(abi.CFairConstantFIRST_REGULAR_SET) + number/2*uint32(abi.CFairConstantSET_PAIR_UNITS) + number%2)
	if err != nil {
		return nil, err
	}
	return &abi.Overlay[abi.CRegularSet](memory, 1)[0], nil
}

// eachRegular visits those that the level has not forgotten by now, in nanoseconds.
func (h *Heap) eachRegular(f *abi.CFairness, now uint64, visit func(tag, seen uint32) error) error {
	tick := uint32(now >> abi.CFairConstantTICK_SHIFT)
	for number := range f.RegularSets {
		h.trim()
		set, err := h.regularSet(f, number)
		if err != nil {
			return err
		}
		for way, tag := range set.Tag {
			if seen := set.Seen[way]; tag&uint32(abi.CFairConstantTAG_REGULAR) != 0 && int32(tick-seen) <= int32(f.Remember) {
				if err := visit(tag, seen); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// Regulars counts the sources that a level remembers.
func (h *Heap) Regulars(f *abi.CFairness, now func() uint64) (count uint64, err error) {
	if f.RegularSets == 0 {
		return 0, nil
	}
	err = h.eachRegular(f, now(), func(_, _ uint32) error {
		count++
		return nil
	})
	return count, err
}

// TakeRegulars fills an empty table from one of another size, as far as there is room.
func (h *Heap) TakeRegulars(f *abi.CFairness, from *Heap, old *abi.CFairness, now uint64) error {
	return from.eachRegular(old, now, func(tag, seen uint32) error {
		var emptier *abi.CRegularSet
		free := int(abi.CFairConstantREGULAR_WAYS)
		for _, choice := range [...]uint32{tag, tag * uint32(abi.CFairConstantSECOND_CHOICE)} {
			set, err := h.regularSet(f, uint32(uint64(choice)*uint64(f.RegularSets)>>32))
			if err != nil {
				return err
			}
			if way := slices.Index(set.Tag[:], 0); way >= 0 && way < free {
				emptier, free = set, way
			}
			// The program looks in the second set only if the first is half full.
			if free < len(set.Tag)/2 {
				break
			}
		}
		if emptier != nil {
			emptier.Tag[free], emptier.Seen[free] = tag, seen
		}
		return nil
	})
}
