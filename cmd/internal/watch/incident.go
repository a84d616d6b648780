package watch

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/traits"
	"github.com/xdp-policer/policer/policy"
)

const (
	// A level drops heavily from so many packets a second, if they are also one in so many of its own.
	heavyPerSecond, heavyOneIn = 100, 10
	// calmTime without heavy drops ends an incident, so that pulses are one.
	calmTime = 30 * time.Second
	// mostIncidents are open on a hook at once, besides the one that sums up the rest. With
	// calmTime, that bounds the log.
	mostIncidents = 10
)

// level is a rule or a group. The zero level stands for all that have no incident of their own.
type level struct{ rule, group string }

// loss is what a level has dropped between two readings, of what it was offered.
type loss struct {
	level
	dropped, offered policy.Counter
}

func (l *loss) isHeavy(span time.Duration) bool {
	return float64(l.dropped.Packets) >= heavyPerSecond*span.Seconds() && l.dropped.Packets*heavyOneIn >= l.offered.Packets
}

func (l *loss) add(more loss) {
	l.dropped, l.offered = sum(l.dropped, more.dropped), sum(l.offered, more.offered)
}

func sum(a, b policy.Counter) policy.Counter {
	return policy.Counter{Packets: a.Packets + b.Packets, Bytes: a.Bytes + b.Bytes}
}

type incident struct {
	// total reaches to the reading after until, and lull has what came since.
	total, lull            loss
	since, until           time.Time
	peakPackets, peakBytes float64
	isAnnounced            bool

	samples  traits.Pool
	sampleAt time.Time
}

func (in *incident) add(l loss, from, now time.Time) {
	if !l.isHeavy(now.Sub(from)) {
		if in.until.Equal(from) { // the flood's last moments
			in.total.add(l)
		} else {
			in.lull.add(l)
		}
		return
	}
	in.total.add(in.lull)
	in.total.add(l)
	seconds := now.Sub(from).Seconds()
	in.lull, in.until = loss{}, now
	in.peakPackets = max(in.peakPackets, math.Round(float64(l.dropped.Packets)/seconds))
	in.peakBytes = max(in.peakBytes, math.Round(float64(l.dropped.Bytes)/seconds))
}

func (in *incident) event(k kind) *Event {
	e := &Event{
		Kind: k, Rule: in.total.rule, Group: in.total.group, Since: stamp(in.since),
		PeakPackets: in.peakPackets, PeakBytes: in.peakBytes, Offered: in.total.offered, Dropped: in.total.dropped,
	}
	if k == ended {
		e.Until = stamp(in.until)
	}
	e.setCommon(new(in.samples.Common()))
	return e
}

// incidents are those that are open on a hook, the oldest first.
type incidents []*incident

func (open incidents) of(l level) *incident {
	for _, in := range open {
		if in.total.level == l {
			return in
		}
	}
	return nil
}

// take opens and updates incidents, the heaviest first.
func (open *incidents) take(losses []loss, from, now time.Time) {
	slices.SortStableFunc(losses, func(a, b loss) int { return cmp.Compare(b.dropped.Packets, a.dropped.Packets) })
	var rest loss
	for _, l := range losses {
		if !open.add(l, from, now, len(*open) < mostIncidents) && l.isHeavy(now.Sub(from)) {
			rest.add(l)
		}
	}
	open.add(rest, from, now, true)
}

func (open *incidents) add(l loss, from, now time.Time, mayOpen bool) bool {
	in := open.of(l.level)
	if in == nil {
		if !mayOpen || !l.isHeavy(now.Sub(from)) {
			return false
		}
		in = &incident{total: loss{level: l.level}, since: from}
		*open = append(*open, in)
	}
	in.add(l, from, now)
	return true
}

// news announces the incidents that are new, and closes those that have ended or, at the last, all.
func (open *incidents) news(now time.Time, isLast bool) (events []*Event) {
	*open = slices.DeleteFunc(*open, func(in *incident) bool {
		if !in.isAnnounced {
			in.isAnnounced, events = true, append(events, in.event(started))
		}
		if now.Sub(in.until) < calmTime && !isLast {
			return false
		}
		e := in.event(ended)
		e.Ongoing, events = now.Sub(in.until) < calmTime, append(events, e)
		return true
	})
	return events
}
