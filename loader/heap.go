package loader

import (
	"cmp"
	"errors"
	"slices"

	"github.com/cilium/ebpf"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// Buckets and counters live on a heap of equal pages. A program has its own
// list of pages, and shares with the one before it those that hold state it
// keeps. So nothing is ever copied, and a page is freed with its last program.

const (
	unitBytes = uint32(bpfConstantUNIT_BYTES)
	pageUnits = uint32(bpfConstantPAGE_UNITS)
	pageBytes = pageUnits*unitBytes + uint32(bpfConstantPAGE_TAIL_BYTES)
)

// region is a run of heap units.
type region struct{ start, units uint32 }

func (r region) end() uint32 { return r.start + r.units }

// allocator hands out the lowest gap that fits.
type allocator struct {
	gaps []region
	// Gaps only shrink, so the search for a size resumes where it last ended.
	resume map[uint32]int
}

func newAllocator(taken []region) *allocator {
	slices.SortFunc(taken, func(a, b region) int { return cmp.Compare(a.start, b.start) })
	a := &allocator{resume: map[uint32]int{}}
	var next uint32
	for _, r := range taken {
		if r.start > next {
			a.gaps = append(a.gaps, region{next, r.start - next})
		}
		next = max(next, r.end())
	}
	a.gaps = append(a.gaps, region{next, ^uint32(0) - next})
	return a
}

func (a *allocator) take(units uint32) region {
	i := a.resume[units]
	for a.gaps[i].units < units {
		i++
	}
	a.resume[units] = i
	gap := &a.gaps[i]
	r := region{gap.start, units}
	gap.start, gap.units = r.end(), gap.units-units
	return r
}

// heapPlan lists the regions that a program takes over, and those that it starts empty.
type heapPlan struct{ kept, fresh []region }

// pages tells, for each page in use, whether it is taken over.
func (p *heapPlan) pages() map[uint32]bool {
	pages := map[uint32]bool{}
	for i, r := range slices.Concat(p.fresh, p.kept) {
		for page := r.start / pageUnits; page <= (r.end()-1)/pageUnits; page++ {
			pages[page] = i >= len(p.fresh)
		}
	}
	return pages
}

func (p *heapPlan) pageCount() uint32 {
	var end uint32
	for _, r := range slices.Concat(p.fresh, p.kept) {
		end = max(end, r.end())
	}
	return (end + pageUnits - 1) / pageUnits
}

const pageMap = "policer_page"

func newPage() (*ebpf.Map, error) {
	return ebpf.NewMap(&ebpf.MapSpec{
		Name: pageMap, Type: ebpf.Array, Flags: unix.BPF_F_MMAPABLE, KeySize: 4, ValueSize: pageBytes, MaxEntries: 1,
	})
}

// firstPage returns page 0 of a list, or a new page if the list is nil.
func firstPage(list *ebpf.Map) (page *ebpf.Map, err error) {
	if list == nil {
		return newPage()
	}
	err = list.Lookup(uint32(0), &page)
	return page, err
}

// fill gives a new list its pages.
func (p *heapPlan) fill(list, old, first *ebpf.Map) error {
	// Each insertion waits for an RCU grace period, and those that wait together share one.
	const together = 256
	var inserts errgroup.Group
	inserts.SetLimit(together)
	pages := p.pages()
	for number, kept := range pages {
		inserts.Go(func() (err error) {
			var page *ebpf.Map
			switch {
			case number == 0:
				return list.Put(number, first)
			case kept:
				err = old.Lookup(number, &page)
			default:
				page, err = newPage()
			}
			if err != nil {
				return err
			}
			defer page.Close()
			return list.Put(number, page)
		})
	}
	if err := inserts.Wait(); err != nil {
		return err
	}

	// After that wait, no packet is still in a program that used these regions.
	h := newHeap(list, unix.PROT_READ|unix.PROT_WRITE)
	defer h.close()
	for _, r := range p.fresh {
		for start := r.start; start < r.end(); start += pageUnits - start%pageUnits {
			if !pages[start/pageUnits] {
				continue
			}
			memory, err := h.at(start)
			if err != nil {
				return err
			}
			clear(memory[:min(uint64(len(memory)), uint64(r.end()-start)*uint64(unitBytes))])
		}
	}
	return nil
}

// heap maps pages into this process as they are asked for.
type heap struct {
	list       *ebpf.Map
	protection int
	pages      [][]byte
}

func newHeap(list *ebpf.Map, protection int) *heap {
	return &heap{list: list, protection: protection, pages: make([][]byte, list.MaxEntries())}
}

// at returns the memory from an address to the end of its page's tail.
func (h *heap) at(address uint32) ([]byte, error) {
	if int(address/pageUnits) >= len(h.pages) {
		return nil, errors.New("the policer's state is damaged: detach it, and apply the policy again")
	}
	page := &h.pages[address/pageUnits]
	if *page == nil {
		var err error
		if *page, err = mapInner(h.list, address/pageUnits, h.protection); err != nil {
			return nil, err
		}
	}
	return (*page)[address%pageUnits*unitBytes:], nil
}

func (h *heap) close() {
	for _, page := range h.pages {
		unmap(page)
	}
}
