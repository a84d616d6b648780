package replay

import (
	"cmp"
	"container/heap"
	"math"
	"slices"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/capture"
)

// departures holds the packets that wait, as fq would, and writes each at its time.
type departures struct {
	out     *capture.Writer
	waiting byDeparture
}

func (d *departures) add(p *capture.Packet, wait time.Duration) error {
	if err := d.writeUntil(p.Now); err != nil {
		return err
	}
	leaving := *p
	leaving.Now += uint64(wait)
	leaving.Time = time.Unix(0, int64(leaving.Now))
	if wait == 0 {
		return d.out.Write(&leaving)
	}
	leaving.Frame = slices.Clone(p.Frame)
	heap.Push(&d.waiting, &leaving)
	return nil
}

func (d *departures) flush() error { return d.writeUntil(math.MaxUint64) }

func (d *departures) writeUntil(now uint64) error {
	for len(d.waiting) > 0 && d.waiting[0].Now <= now {
		if err := d.out.Write(heap.Pop(&d.waiting).(*capture.Packet)); err != nil {
			return err
		}
	}
	return nil
}

type byDeparture []*capture.Packet

func (h byDeparture) Len() int      { return len(h) }
func (h byDeparture) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *byDeparture) Push(p any)   { *h = append(*h, p.(*capture.Packet)) }

func (h byDeparture) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(h[i].Now, h[j].Now), cmp.Compare(h[i].Number, h[j].Number)) < 0
}

func (h *byDeparture) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
