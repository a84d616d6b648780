package watch

import (
	"iter"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/flows"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

const (
	// So many bans in a period have a line each.
	mostBanLines, banPeriod = 10, time.Minute
	// banSlack covers the time between a reading of the clock and that of a table.
	banSlack = 500 * time.Millisecond
)

// ban has a flow's key, and none of its state.
type ban struct {
	rule string
	flow loader.Flow
}

// bans finds a hook's new bans by their age, so that it need not remember the old ones.
type bans struct {
	// young and wereYoung have the starts of those that this reading and the last one saw as new.
	young, wereYoung map[ban]time.Time

	events   []*Event
	periodAt time.Time
	lines    int
	unlisted *Event
}

// take looks through a rule's flows for the bans that began after from.
func (b *bans) take(rule *policy.Rule, all iter.Seq[loader.Flow], from, now time.Time) {
	for f := range all {
		start := now.Add(f.BannedFor - rule.Ban)
		if f.BannedFor == 0 || f.BannedFor > rule.Ban || start.Before(from.Add(-banSlack)) {
			continue
		}
		key := ban{rule.Name, f}
		key.flow.Tokens, key.flow.Refused, key.flow.BannedFor = 0, 0, 0
		if b.young == nil {
			b.young = map[ban]time.Time{}
		}
		if b.young[key] = start; start.Sub(b.wereYoung[key]) > banSlack {
			b.add(&flows.Flow{Rule: rule, Flow: f}, now)
		}
	}
}

func (b *bans) add(f *flows.Flow, now time.Time) {
	if b.lines == 0 {
		b.periodAt = now
	}
	if b.lines++; b.lines <= mostBanLines {
		b.events = append(b.events, &Event{Kind: banned, Rule: f.Rule.Name, Flow: f})
		return
	}
	if b.unlisted == nil {
		b.unlisted = &Event{Kind: summed, Rule: f.Rule.Name, Since: stamp(now)}
	}
	if b.unlisted.Bans++; b.unlisted.Rule != f.Rule.Name {
		b.unlisted.Rule = ""
	}
}

// news ends a reading.
func (b *bans) news(now time.Time, isLast bool) []*Event {
	events := b.events
	b.events, b.young, b.wereYoung = nil, nil, b.young
	if isLast || now.Sub(b.periodAt) >= banPeriod {
		if b.unlisted != nil {
			events = append(events, b.unlisted)
		}
		b.lines, b.unlisted = 0, nil
	}
	return events
}
