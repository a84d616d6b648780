package watch

import (
	"errors"
	"slices"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

// malformed stands for the packets that cannot be read, under a name that no rule can have.
const malformed = "(malformed)"

// hook is one policer under watch. It keeps its view open, since reading a large policy
// takes far longer than reading its counters.
type hook struct {
	name string
	// view is nil while there is no policer, and device and counters are then the last one's.
	view     *loader.Policer
	device   loader.Device
	counters policy.Counters
	readAt   time.Time

	open      incidents
	bans      bans
	complaint report.Complaint
}

// read takes in what has happened since the last reading. The first only notes the counters.
func (h *hook) read() error {
	if h.view == nil || !h.view.IsCurrent() {
		h.close()
		view, err := loader.Open(h.name)
		if errors.Is(err, loader.ErrNotAttached) || errors.Is(err, loader.ErrNoDevice) {
			h.counters, h.readAt = policy.Counters{}, time.Now()
			return nil
		} else if err != nil {
			return err
		}
		h.view, h.device = view, view.Device
	}
	counters, err := h.view.Counters()
	if err != nil {
		return err
	}
	before, from := h.counters, h.readAt
	if h.counters, h.readAt = counters, time.Now(); from.IsZero() {
		return nil
	}
	losses, banning := compare(h.view.Policy, before, counters)
	h.open.take(losses, from, h.readAt)
	for _, rule := range banning {
		flows, err := h.view.Flows(rule.Name)
		if err != nil {
			return err
		}
		h.bans.take(rule, flows, from, time.Now())
	}
	return nil
}

func (h *hook) close() {
	if h.view != nil {
		_ = h.view.Close() // releases only memory and descriptors
		h.view = nil
	}
}

// compare returns the levels that have had traffic, and the rules that may have banned a flow.
// What a group refuses is its loss, and not also that of each rule under it.
func compare(p *policy.Policy, before, now policy.Counters) (losses []loss, banning []*policy.Rule) {
	eachChange(before.Rules, now.Rules, func(i int, was, is *policy.RuleCounters) {
		dropped := report.Less(report.Less(is.Dropped, was.Dropped), report.Less(is.RefusedByGroup, was.RefusedByGroup))
		losses = append(losses, loss{level{rule: is.Name}, dropped, report.Less(report.Offered(is), report.Offered(was))})
		if rule := &p.Rules[i]; rule.Ban != 0 && report.RefusedBySelf(rule, is) != report.RefusedBySelf(rule, was) {
			banning = append(banning, rule)
		}
	})
	eachChange(before.Groups, now.Groups, func(_ int, was, is *policy.RuleCounters) {
		losses = append(losses, loss{level{group: is.Name}, report.Less(is.Dropped, was.Dropped), report.Less(report.Offered(is), report.Offered(was))})
	})
	if unread := report.Less(now.Malformed, before.Malformed); unread.Packets > 0 && p.DropsMalformed() {
		losses = append(losses, loss{level{rule: malformed}, unread, unread})
	}
	return losses, banning
}

// eachChange pairs counters by name. Those of a level that is new, or was made again, began at zero.
func eachChange(before, now []policy.RuleCounters, visit func(i int, was, is *policy.RuleCounters)) {
	if !slices.EqualFunc(before, now, func(a, b policy.RuleCounters) bool { return a.Name == b.Name }) {
		byName := make(map[string]policy.RuleCounters, len(before))
		for _, c := range before {
			byName[c.Name] = c
		}
		before = make([]policy.RuleCounters, len(now))
		for i := range now {
			before[i] = byName[now[i].Name]
		}
	}
	for i := range now {
		switch was, is := report.Offered(&before[i]).Packets, report.Offered(&now[i]).Packets; {
		case is < was:
			visit(i, &policy.RuleCounters{}, &now[i])
		case is > was || now[i].Dropped != before[i].Dropped:
			visit(i, &before[i], &now[i])
		}
	}
}

func (h *hook) news(now time.Time, isLast bool) []*Event {
	events := append(h.open.news(now, isLast), h.bans.news(now, isLast)...)
	for _, e := range events {
		e.Time, e.Interface, e.Direction, e.Observing = stamp(now), h.device.Name, h.device.Direction, h.device.Observing
	}
	return events
}
