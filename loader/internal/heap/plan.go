package heap

import (
	"os"
	"slices"

	"github.com/cilium/ebpf"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/loader/internal/abi"
)

// Plan lists the regions that a program takes over, and those that it starts empty.
type Plan struct {
	Kept, Fresh []Region
	// FirstUnits is the size of the first page, which is fixed when a heap is made.
	// It is a part of a page, or takes the place of several.
	FirstUnits uint32
}

// pages tells, for each page in use, whether it is taken over.
func (p *Plan) pages() map[uint32]bool {
	pages := map[uint32]bool{}
	for i, r := range slices.Concat(p.Fresh, p.Kept) {
		for page := r.Start / abi.PageUnits; page <= (r.End()-1)/abi.PageUnits; page++ {
			pages[page] = i >= len(p.Fresh)
		}
	}
	return pages
}

// PageCount is the length of the list of pages.
func (p *Plan) PageCount() uint32 {
	var end uint32
	for _, r := range slices.Concat(p.Fresh, p.Kept) {
		end = max(end, r.End())
	}
	return (end + abi.PageUnits - 1) / abi.PageUnits
}

func pageBytes(units uint32) uint32 {
	return units*abi.UnitBytes + uint32(abi.CConstantPAGE_TAIL_BYTES)
}

// Footprint is the kernel memory of an array that can be mapped: whole pages of
// the machine's, and one more for its header.
func Footprint(bytes uint64) uint64 {
	page := uint64(os.Getpagesize())
	return ((bytes+page-1)/page + 1) * page
}

// PageFootprint is the kernel memory of a heap page.
func PageFootprint(units uint32) uint64 { return Footprint(uint64(pageBytes(units))) }

// NewPage makes a page of zeros.
func NewPage(units uint32) (*ebpf.Map, error) {
	return ebpf.NewMap(&ebpf.MapSpec{
		Name: abi.FirstPageMap, Type: ebpf.Array, Flags: unix.BPF_F_MMAPABLE, KeySize: 4, ValueSize: pageBytes(units), MaxEntries: 1,
	})
}

// Fill gives a new list its pages.
func (p *Plan) Fill(list, old *ebpf.Map) error {
	// Each insertion waits for an RCU grace period, and those that wait together share one.
	const together = 256
	var inserts errgroup.Group
	inserts.SetLimit(together)
	for number, kept := range p.pages() {
		if number*abi.PageUnits < p.FirstUnits {
			continue
		}
		inserts.Go(func() (err error) {
			var page *ebpf.Map
			if kept {
				err = old.Lookup(number, &page)
			} else {
				page, err = NewPage(abi.PageUnits)
			}
			if err != nil {
				return err
			}
			defer page.Close()
			return list.Put(number, page)
		})
	}
	return inserts.Wait()
}

// Clear zeroes the fresh regions of pages that are taken over. An RCU grace period
// must have passed since the last swap, so that no packet still uses them.
func (p *Plan) Clear(pages Pages) error {
	h := Open(pages, unix.PROT_READ|unix.PROT_WRITE)
	defer h.Close()
	kept := p.pages()
	for _, r := range p.Fresh {
		for start := r.Start; start < r.End(); start += abi.PageUnits - start%abi.PageUnits {
			if isFirst := start < p.FirstUnits; isFirst && !kept[0] || !isFirst && !kept[start/abi.PageUnits] {
				continue
			}
			memory, err := h.At(start)
			if err != nil {
				return err
			}
			clear(memory[:min(uint64(len(memory)), uint64(r.End()-start)*uint64(abi.UnitBytes))])
		}
	}
	return nil
}
