// Package heap holds buckets and counters in pages, and reads them.
//
// A program has its own list of pages, and shares with the one before it those
// that hold state it keeps. So nothing is ever copied, and a page is freed with
// its last program.
package heap

import (
	"errors"
	"sync/atomic"

	"github.com/cilium/ebpf"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/policy"
)

// Pages are a program's heap. It reaches the first directly, and the others through the list.
type Pages struct{ First, List *ebpf.Map }

// FirstUnits is the size of the first page.
func (p Pages) FirstUnits() uint32 {
	return (p.First.ValueSize() - uint32(abi.CConstantPAGE_TAIL_BYTES)) / abi.UnitBytes
}

// Footprint is the kernel memory of the pages.
func (p Pages) Footprint() uint64 {
	total := PageFootprint(p.FirstUnits())
	for number := (p.FirstUnits()-1)/abi.PageUnits + 1; number < p.List.MaxEntries(); number++ {
		var page ebpf.MapID
		if p.List.Lookup(number, &page) == nil {
			total += PageFootprint(abi.PageUnits)
		}
	}
	return total
}

// Heap maps pages into this process as they are asked for.
type Heap struct {
	pages      Pages
	protection int
	mapped     [][]byte
	// held is how many pages are mapped.
	held int
}

// Open takes a protection as mmap does.
func Open(pages Pages, protection int) *Heap {
	return &Heap{pages: pages, protection: protection, mapped: make([][]byte, pages.List.MaxEntries())}
}

var errDamaged = errors.New("the policer's state is damaged: detach it, and apply the policy again")

// At returns the memory from an address to the end of its page's tail.
func (h *Heap) At(address uint32) (_ []byte, err error) {
	number, offset := address/abi.PageUnits, address%abi.PageUnits*abi.UnitBytes
	if address < h.pages.FirstUnits() {
		number, offset = 0, address*abi.UnitBytes
	}
	if int(number) >= len(h.mapped) {
		return nil, errDamaged
	}
	page := &h.mapped[number]
	if *page == nil {
		h.held++
	}
	switch {
	case *page != nil:
	case number == 0:
		*page, err = MapArray(h.pages.First, h.protection)
	default:
		*page, err = MapInner(h.pages.List, number, h.protection)
	}
	if err != nil {
		return nil, err
	}
	if int(offset) >= len(*page) {
		return nil, errDamaged
	}
	return (*page)[offset:], nil
}

// Close unmaps the pages. They are mapped again if they are asked for.
func (h *Heap) Close() {
	for _, page := range h.mapped {
		Unmap(page)
	}
	clear(h.mapped)
	h.held = 0
}

// trim unmaps the pages once they are many, since all that are mapped count as
// this process's memory. What At has returned is then void.
func (h *Heap) trim() {
	const mostHeld = 64
	if h.held > mostHeld {
		h.Close()
	}
}

// Counters is the sum of a struct counters over all CPUs.
type Counters [abi.CCounterIndexCOUNT_SLOTS]policy.Counter

// Counters adds up the counters at an address.
func (h *Heap) Counters(address uint32, cpus int) (sum Counters, err error) {
	h.trim()
	for cpu := range uint32(cpus) {
		memory, err := h.At(address + cpu*abi.UnitsOf[abi.CCounters]())
		if err != nil {
			return sum, err
		}
		own := abi.Overlay[abi.CCounter](memory, len(sum))
		for i := range sum {
			sum[i].Packets += atomic.LoadUint64(&own[i].Packets)
			sum[i].Bytes += atomic.LoadUint64(&own[i].Bytes)
		}
	}
	return sum, nil
}
