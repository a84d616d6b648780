package model

import (
	"cmp"
	"maps"
	"slices"
)

// bans are the flows of one rule that keep the worst outcome, each until a time.
type bans struct {
	until   map[Flow]uint64
	sweepAt int
}

// enforceBan gives a banned flow's packet the worst outcome, and bans a flow whose own meter did that.
func (l *level) enforceBan(b *bill, now uint64, p *packet, all lists) {
	if l.Ban == 0 {
		return
	}
	switch flow := p.flow(l.Per); {
	case now < l.bans.until[flow]:
		b.outcome = l.Worst()
	case b.outcome == l.Worst():
		l.bans.add(flow, now, now+uint64(l.Ban))
		// No list holds an IPv4-mapped address.
		if banned := cmp.Or(flow.Src, flow.Dst); l.BanInto != "" && !l.Observe && banned.IsValid() && !banned.Addr().Is4In6() {
			all.named[l.BanInto].extend(banned, now, l.Ban)
		}
	}
}

func (b *bans) add(flow Flow, now, until uint64) {
	if b.until == nil {
		b.until = map[Flow]uint64{}
	}
	if len(b.until) >= b.sweepAt {
		b.sweep(now)
	}
	b.until[flow] = until
}

func (b *bans) sweep(now uint64) {
	maps.DeleteFunc(b.until, func(_ Flow, end uint64) bool { return end <= now })
	b.sweepAt = max(leastSweep, 2*len(b.until))
}

func (b *bans) liveFlows(now uint64) []Flow {
	b.sweep(now)
	return slices.Collect(maps.Keys(b.until))
}
