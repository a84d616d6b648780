package heap

import (
	"cmp"
	"slices"
	"time"

	"github.com/xdp-policer/policer/loader/internal/abi"
)

const regularWays = uint32(abi.CFairConstantREGULAR_WAYS)

// Regular is a source that a level remembers.
type Regular struct {
	// Name is a hash of the source, under the seed of its [Memory].
	Name uint32
	// TTL is 0 if any will do.
	TTL    uint8
	Silent time.Duration
	// usage means something only on the hook that it was read from.
	usage uint32
}

func tickOf(nanoseconds uint64) uint32 { return uint32(nanoseconds >> abi.CFairConstantTICK_SHIFT) }

// since is never negative, though another CPU may have written a later tick.
func since(tick uint32, now uint64) time.Duration {
	return time.Duration(max(int32(tickOf(now)-tick), 0)) << abi.CFairConstantTICK_SHIFT
}

func overlayAt[T any](h *Heap, address uint32) (*T, error) {
	memory, err := h.At(address)
	if err != nil {
		return nil, err
	}
	return &abi.Overlay[T](memory, 1)[0], nil
}

// regularSet has no TTLs for a table of layout 2.
func (h *Heap) regularSet(f *abi.CFairness, number uint32) (_ *abi.CRegularSet, ttls []byte, err error) {
	if f.Ttls != 0 {
		place := number * regularWays
		if ttls, err = h.At(f.Ttls + place/abi.UnitBytes); err != nil {
			return nil, nil, err
		}
		ttls = ttls[place%abi.UnitBytes:]
	}
	set, err := overlayAt[abi.CRegularSet](h, f.State+uint32(abi.CFairConstantFIRST_REGULAR_SET)+number/2*uint32(abi.CFairConstantSET_PAIR_UNITS)+number%2)
	return set, ttls, err
}

func isRemembered(f *abi.CFairness, tag uint32, silent time.Duration) bool {
	return tag&uint32(abi.CFairConstantTAG_REGULAR) != 0 && tickOf(uint64(silent)) <= f.Remember
}

// eachRegular visits those that the level has not forgotten by now, in nanoseconds.
func (h *Heap) eachRegular(f *abi.CFairness, now uint64, visit func(Regular)) error {
	for number := range f.RegularSets {
		h.trim()
		set, ttls, err := h.regularSet(f, number)
		if err != nil {
			return err
		}
		for way, tag := range set.Tag {
			if r := (Regular{Name: tag, Silent: since(set.Seen[way], now), usage: set.Usage[way]}); isRemembered(f, tag, r.Silent) {
				if ttls != nil {
					r.TTL = ttls[way]
				}
				visit(r)
			}
		}
	}
	return nil
}

// Regulars counts the sources that a level remembers. They fill their table from the
// point at which some find no place.
func (h *Heap) Regulars(f *abi.CFairness, now func() uint64) (count uint64, isFull bool, err error) {
	const fullPercent = 80
	if f.RegularSets == 0 {
		return 0, false, nil
	}
	err = h.eachRegular(f, now(), func(Regular) { count++ })
	return count, 100*count >= fullPercent*uint64(f.RegularSets*regularWays), err
}

// addRegulars displaces no regular. Those seen last get the room that there is.
func (h *Heap) addRegulars(f *abi.CFairness, hookSeed uint64, regulars []Regular, now uint64) error {
	for _, r := range slices.SortedFunc(slices.Values(regulars), func(a, b Regular) int { return cmp.Compare(a.Silent, b.Silent) }) {
		if r.Silent < 0 || !isRemembered(f, r.Name, r.Silent) {
			continue
		}
		if err := h.addRegular(f, hookSeed, r, now); err != nil {
			return err
		}
	}
	return nil
}

func (h *Heap) addRegular(f *abi.CFairness, hookSeed uint64, r Regular, now uint64) error {
	var emptier *abi.CRegularSet
	var itsTTLs []byte
	free := int(regularWays)
	for _, choice := range [...]uint32{r.Name, r.Name * uint32(abi.CFairConstantSECOND_CHOICE)} {
		set, ttls, err := h.regularSet(f, uint32(uint64(choice*uint32(hookSeed))*uint64(f.RegularSets)>>32))
		if err != nil {
			return err
		}
		for way, tag := range set.Tag {
			isTaken := isRemembered(f, tag, since(set.Seen[way], now))
			switch {
			case tag|uint32(abi.CFairConstantTAG_REGULAR) != r.Name:
				if !isTaken && way < free {
					emptier, itsTTLs, free = set, ttls, way
				}
			case isTaken:
				return nil
			default: // its own place, as a visitor or forgotten
				seat(set, ttls, way, r, now)
				return nil
			}
		}
		// The program looks in the second set only if the first is half full.
		if set.Tag[regularWays/2-1] == 0 {
			break
		}
	}
	if emptier != nil {
		seat(emptier, itsTTLs, free, r, now)
	}
	return nil
}

func seat(set *abi.CRegularSet, ttls []byte, way int, r Regular, now uint64) {
	ttls[way], set.Seen[way], set.Usage[way] = r.TTL, tickOf(now)-tickOf(uint64(r.Silent)), r.usage
	set.Tag[way] = r.Name
}

// TakeRegulars fills an empty table from one of another size or layout on the same hook, as far as
// there is room. The usage of strangers comes along.
func (h *Heap) TakeRegulars(f *abi.CFairness, from *Heap, old *abi.CFairness, hookSeed, now uint64) error {
	if old.RegularSets == 0 {
		return nil
	}
	const blockUnits = uint32(abi.CFairConstantSKETCH_UNITS / abi.CFairConstantSKETCH_BLOCKS)
	for at := uint32(0); at < uint32(abi.CFairConstantSKETCH_UNITS); at += blockUnits {
		block, err := from.At(old.State + at)
		into, intoErr := h.At(f.State + at)
		if err = cmp.Or(err, intoErr); err != nil {
			return err
		}
		copy(into, block[:blockUnits*abi.UnitBytes])
	}
	m, err := from.recallRegulars(old, hookSeed, now)
	if err != nil {
		return err
	}
	return h.restoreRegulars(f, hookSeed, m, now)
}
