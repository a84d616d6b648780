package lists

import (
	"math"
	"sync/atomic"

	"github.com/xdp-policer/policer/loader/internal/abi"
)

// put adds an item, or gives one that is there its new time. It reports false if there is no room.
//
// A slot keeps its prefix for as long as the table lives, so a packet never reads half of one.
func (t *table) put(it item, extend bool, now uint64) bool {
	var spare *abi.CListSlot
	for slot, was := range t.find(it.key) {
		switch {
		case !was.end.isLive(now):
			spare = slot
		case was.isSameAs(it):
			if !extend || was.end < it.end {
				atomic.StoreUint64(&slot.State, it.state())
			}
			return true
		}
	}
	if spare == nil && int(t.head.Used) >= int(t.head.Pages)*pageSlots*fullLoad/100 {
		return false
	}
	c := t.chainOf(it.key)
	for step := range longestChain {
		row := c.row(step)
		for i := range rowSlots {
			slot := &c.Slot[row][i]
			if spare == nil && c.Tags[row]>>(8*i)&0xff == 0 {
				spare, slot.High, slot.Low = slot, it.high, it.low
				c.Tags[row] |= c.tag << (8 * i)
				t.head.Used++
			}
			if slot == spare {
				t.announce(it, &c.HasTimed[row])
				atomic.StoreUint64(&slot.State, it.state())
				return true
			}
		}
		c.Tags[row] |= c.overflowBit()
	}
	return false
}

// announce makes sure that packets and readers will look for an item.
func (t *table) announce(it item, rowHasTimed *uint8) {
	if it.lasts() {
		t.head.Lasting[it.list]++
	} else {
		t.head.HasTimed, *rowHasTimed = 1, 1
	}
	t.head.Family[it.length.family()].Lists |= 1 << it.list
	if !t.lookFor(it.length, false) {
		t.markRegions(it.key)
	}
}

// bit is that of a length in its word and in the regions. Packets try the lower bits first, and
// these are the wider of the common prefixes, which cover the most addresses and stay in the cache.
func (l length) bit() uint32 { return 1 << ((l.bits() + [...]int{31, 15}[l.family()]) % 32) }

// lengthAt returns the one that has a bit in a word. It goes with place_of_bit in the program.
func (t *table) lengthAt(family, word int, bit uint32) *abi.CListLength {
	return &t.head.Length[2*family+word][bit*0x077cb531>>27]
}

// has reports false for most of the lengths that are not in use.
func (t *table) has(l length) bool { return t.lengthAt(l.family(), 0, l.bit()).Length != 0 }

// lookFor has packets try a length, and reports whether they do so for every address.
func (t *table) lookFor(l length, everywhere bool) bool {
	family, word := &t.head.Family[l.family()], 0
	if !l.isHost() {
		family.HasNetworks = 1
	}
	known := t.lengthAt(l.family(), word, l.bit())
	for known.Length != 0 && known.Length != uint64(l) {
		word++
		known = t.lengthAt(l.family(), word, l.bit())
	}
	bits := &family.Word[word]
	if (bits.Regional|bits.Everywhere)&l.bit() == 0 {
		known.HighMask, known.LowMask = l.masks()
		known.Length, family.Words = uint64(l), max(family.Words, uint16(word+1))
		atomic.OrUint32(&bits.Regional, l.bit())
	}
	if everywhere {
		bits.Everywhere |= l.bit()
	}
	return bits.Everywhere&l.bit() != 0
}

// markRegions gives the bit of a prefix's length to each region that it touches.
func (t *table) markRegions(k key) {
	family, regions := &t.head.Family[k.length.family()], int(t.head.FirstPage)*indexRegions
	hostBits := [...]uint64{math.MaxUint32, math.MaxUint64}[k.length.family()] >> k.length.bits()
	first, more := int(k.high>>family.RegionShift), int(hostBits>>family.RegionShift)
	// By now the marks would say little, and a million wide prefixes must not take hours.
	if t.widths[k.length] += more; t.widths[k.length] > 4*regions {
		t.lookFor(k.length, true)
		return
	}
	for region := first; region <= first+more; region++ {
		at := region & (regions - 1)
		abi.Overlay[abi.CListIndex](t.memory[at/indexRegions*pageBytes:], 1)[0].Region[k.length.family()][at%indexRegions] |= k.length.bit()
	}
}

// end takes a prefix out of a list, whether it is lasting or timed. It does nothing for nil.
func (t *table) end(list int, k key, now uint64) {
	if t == nil {
		return
	}
	for slot, it := range t.find(k) {
		ended := item{key: k}
		// The program may be giving the slot of a ban a later time.
		for ok := true; ok && it.key == k && it.list == list && it.end.isLive(now); it, ok = read(slot) {
			if atomic.CompareAndSwapUint64(&slot.State, it.state(), ended.state()) {
				if t.head.Removed++; it.lasts() {
					t.head.Lasting[list]--
				}
				break
			}
		}
	}
}

// isMostlyRemoved tells that a new table would be much smaller.
func (t *table) isMostlyRemoved() bool { return t.head.Pages > 2 && t.head.Removed > t.head.Used/2 }
