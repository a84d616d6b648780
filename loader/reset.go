package loader

import (
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/compile"
	"github.com/xdp-policer/policer/loader/internal/heap"
)

// Reset refills the buckets of a rule or group and lifts its bans, and returns how
// many flows it did each for. Given prefixes, it keeps to the flows whose source or
// destination overlaps one. The policy and the counters stay as they are.
func Reset(device, name string, only ...netip.Prefix) (flows, bans int, err error) {
	w, err := beginWriting(byName(device))
	if err != nil {
		return 0, 0, err
	}
	defer w.close()
	if w.current == nil {
		return 0, 0, fmt.Errorf("%s has %w", w.hook, ErrNotAttached)
	}
	if err := w.read(); err != nil {
		return 0, 0, err
	}
	view := viewOf(w.current, kernelNow)
	view.Device = w.describe(w.current.Record)
	return view.reset(name, only)
}

func (p *Policer) reset(name string, only []netip.Prefix) (flows, bans int, err error) {
	i, err := p.indexOf(name)
	if err != nil {
		return 0, 0, err
	}
	per, c := p.entries[i].Per, &p.instance.Rules[i]
	if len(only) > 0 && !per.Src.Used && !per.Dst.Used {
		return 0, 0, invalidf("%s has no bucket for each address, as its per has neither src nor dst: leave the address out", name)
	}
	var tables []*abi.CRule
	if c.KeyWords > 0 {
		tables = append(tables, c)
	}
	if len(only) == 0 {
		tables = append(tables, c.SharedSet())
	}

	writable := heap.Open(p.instance.Pages(), unix.PROT_READ|unix.PROT_WRITE)
	defer writable.Close()
	layout := compile.StoredLayout(per, c)
	for _, table := range tables {
		slots, err := writable.LiveSlots(table, p.now)
		if err != nil {
			return flows, bans, explain(err)
		}
		for s := range slots {
			if len(only) > 0 && !slices.ContainsFunc(only, flowOf(per, s.Family(), layout.Fields(s.Key)).holds) {
				continue
			}
			if err := s.Refill(); err != nil {
				return flows, bans, err
			}
			if flows++; s.BannedFor() > 0 {
				bans++
			}
		}
	}
	return flows, bans, nil
}

func (f Flow) holds(p netip.Prefix) bool { return f.Src.Overlaps(p) || f.Dst.Overlaps(p) }
