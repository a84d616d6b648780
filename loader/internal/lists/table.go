// Package lists keeps the entries of a policy's lists in the kernel.
//
// All the lists of a policy share one hash table, which bpf/layout/lists.h describes. Writers hold
// the hook's lock. They add and end entries in place, and for anything else build a new table,
// which one map update puts in force. The program never writes that table: it puts the bans of a
// list in a table of their own, which is never rebuilt, so no ban is lost to a writer.
package lists

import (
	"fmt"
	"iter"
	"math/bits"
	"sync/atomic"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/heap"
)

const (
	pageRows     = len(abi.CListPage{}.Slot)
	rowSlots     = len(abi.CListPage{}.Slot[0])
	pageSlots    = pageRows * rowSlots
	indexRegions = len(abi.CListIndex{}.Region[0])
	longestChain = int(abi.CListConstantLONGEST_CHAIN)

	// The percent of its slots that a new table uses, and past which it takes no more.
	newLoad, fullLoad = 62, 85
	mostRegions       = 1 << 17
)

var pageBytes = abi.SizeOf[abi.CListPage]()

// table is an array of pages, of which the first few are its index.
type table struct {
	*ebpf.Map
	memory []byte
	head   *abi.CListHead
	// widths count, for each length, the regions past their first that new entries have marked.
	widths [lastLength + 1]int
}

func tableSpec(pages int) *ebpf.MapSpec {
	return &ebpf.MapSpec{
		Name: "policer_list", Type: ebpf.Array, Flags: unix.BPF_F_MMAPABLE | unix.BPF_F_INNER_MAP,
		KeySize: 4, ValueSize: uint32(pageBytes), MaxEntries: uint32(pages),
	}
}

// measure returns the size of a table for so many entries. An empty one is only an index.
func measure(entries int) (regions, pages int) {
	regions = min(max(1<<bits.Len(uint(entries/4)), indexRegions), mostRegions)
	return regions, (entries*100/newLoad + pageSlots - 1) / pageSlots
}

// footprint is the kernel memory of a new table with so many entries.
func footprint(entries int) uint64 {
	regions, pages := measure(entries)
	return heap.Footprint(uint64((regions/indexRegions + pages) * pageBytes))
}

func newTable(entries int, seed uint64) (*table, error) {
	regions, pages := measure(entries)
	m, err := ebpf.NewMap(tableSpec(regions/indexRegions + pages))
	if err != nil {
		return nil, fmt.Errorf("make a table of lists: %w", err)
	}
	t, err := mapTable(m, int(m.MaxEntries()))
	if err != nil {
		return nil, err
	}
	t.head.Seed, t.head.FirstPage, t.head.Pages = seed, uint16(regions/indexRegions), uint32(pages)
	t.head.LongestChain, t.head.RegionMask = uint16(longestChain), uint64(regions-1)
	// An IPv4 region is an equal part of all addresses. IPv6 is too sparse for that, so
	// its regions are each a /30, and many share one word.
	t.head.Family[0].RegionShift, t.head.Family[1].RegionShift = uint16(32-bits.TrailingZeros(uint(regions))), 64-30
	return t, nil
}

// mapTable takes the map over, and maps its first pages.
func mapTable(m *ebpf.Map, pages int) (*table, error) {
	memory, err := unix.Mmap(m.FD(), 0, pages*pageBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		m.Close()
		return nil, fmt.Errorf("map a table of lists into memory: %w", err)
	}
	return &table{Map: m, memory: memory, head: &abi.Overlay[abi.CListIndex](memory, 1)[0].Head}, nil
}

// close does nothing for nil.
func (t *table) close() {
	if t != nil {
		heap.Unmap(t.memory)
		t.Close()
	}
}

// share returns a second handle on the table, or nil for nil.
func (t *table) share() (*table, error) {
	if t == nil {
		return nil, nil
	}
	m, err := t.Clone()
	if err != nil {
		return nil, err
	}
	return mapTable(m, int(m.MaxEntries()))
}

func (t *table) page(number int) *abi.CListPage {
	return &abi.Overlay[abi.CListPage](t.memory[(int(t.head.FirstPage)+number)*pageBytes:], 1)[0]
}

// chain is the rows in which a prefix may lie.
type chain struct {
	*abi.CListPage
	home int
	tag  uint64
}

func (t *table) chainOf(k key) chain {
	hash := k.hash(t.head.Seed)
	return chain{t.page(int(hash >> 40 * uint64(t.head.Pages) >> 24)), int(hash >> 33), max(hash>>25&0xff, 1)}
}

func (c chain) row(step int) int { return (c.home + step*(step+1)/2) % pageRows }

func (c chain) overflowBit() uint64 { return 1 << (8*rowSlots + int(c.tag%8)) }

// find yields the slots that hold a prefix, in any list, live or not.
func (t *table) find(k key) iter.Seq2[*abi.CListSlot, item] {
	return func(yield func(*abi.CListSlot, item) bool) {
		if t.head.Pages == 0 {
			return
		}
		c := t.chainOf(k)
		for step := range int(t.head.LongestChain) {
			row := c.row(step)
			tags := atomic.LoadUint64(&c.Tags[row])
			for i := range rowSlots {
				if tags>>(8*i)&0xff != c.tag {
					continue
				}
				if it, ok := read(&c.Slot[row][i]); ok && it.key == k && !yield(&c.Slot[row][i], it) {
					return
				}
			}
			if tags&c.overflowBit() == 0 {
				return
			}
		}
	}
}

// holds reports whether an item that is the same as this one is live.
func (t *table) holds(wanted item, now uint64) bool {
	for _, it := range t.find(wanted.key) {
		if it.isSameAs(wanted) && it.end.isLive(now) {
			return true
		}
	}
	return false
}

// live yields all the live items or, much faster where they are few, only the timed ones.
func (t *table) live(now uint64, onlyTimed bool) iter.Seq[item] {
	return func(yield func(item) bool) {
		if t == nil || onlyTimed && t.head.HasTimed == 0 {
			return
		}
		for number := range int(t.head.Pages) {
			page := t.page(number)
			for row := range pageRows {
				if onlyTimed && page.HasTimed[row] == 0 {
					continue
				}
				for i := range page.Slot[row] {
					if it, ok := read(&page.Slot[row][i]); ok && it.end.isLive(now) && (!onlyTimed || !it.lasts()) && !yield(it) {
						return
					}
				}
			}
		}
	}
}
