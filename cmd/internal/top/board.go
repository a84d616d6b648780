package top

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/cmd/internal/status"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

const longestHistory = 120

// speed is traffic a second.
type speed struct{ packets, bytes float64 }

func (s speed) in(unit policy.Unit) float64 {
	if unit == policy.Bytes {
		return s.bytes
	}
	return s.packets
}

// moment is one interval of a row's history. It is small, as there may be millions.
type moment struct {
	packets, bytes float32
	dropping       bool
}

// row is a rule, a group, or the packets that met no rule.
type row struct {
	rule     *policy.Rule
	group    bool
	position int

	totals                                     policy.RuleCounters
	passed, marked, dropped, overflow, byGroup speed
	// wait is the mean of the packets that were delayed in the last interval.
	wait time.Duration
	// history begins with the row's first packet.
	history []moment
}

// advance takes new totals, which are some seconds later than the last.
func (r *row) advance(now policy.RuleCounters, seconds float64) {
	before := r.totals
	r.totals = now
	if seconds == 0 {
		return
	}
	// Totals fall only if the rule was deleted and made again.
	if report.Offered(&now).Packets < report.Offered(&before).Packets {
		before = policy.RuleCounters{}
	}
	since := func(now, before policy.Counter) speed {
		gain := report.Less(now, before)
		return speed{float64(gain.Packets) / seconds, float64(gain.Bytes) / seconds}
	}
	r.passed = since(report.Passed(&now), report.Passed(&before))
	r.marked = since(now.Marked, before.Marked)
	r.dropped = since(now.Dropped, before.Dropped)
	r.byGroup = since(now.RefusedByGroup, before.RefusedByGroup)
	r.overflow = since(now.Overflow, before.Overflow)
	r.wait = report.MeanWait(&now, &before)

	if offered := since(report.Offered(&now), report.Offered(&before)); offered.packets > 0 || r.history != nil {
		r.history = append(r.history[max(0, len(r.history)+1-longestHistory):],
			moment{float32(offered.packets), float32(offered.bytes), r.dropped.packets > 0})
	}
}

// order is a way to sort the rows.
type order int

const (
	byPosition order = iota
	byDropped
	byPassed
	byMarked
	byName
	orders
)

func (o order) String() string {
	return [...]string{"policy", "dropped", "passed", "marked", "name"}[o]
}

// board turns readings of a device into rates. It follows rules by name, as
// the kernel's counters do, so that a change of policy disturbs no rate.
type board struct {
	subject Subject
	status  *status.Status
	// trouble is why the latest reading failed.
	trouble error
	at      time.Time
	rows    []*row
	scan    scan

	order    order
	reversed bool
	// unit, unless 0, overrides each rule's own.
	unit policy.Unit
}

func (b *board) take(r reading) {
	b.trouble = r.err
	if errors.Is(r.err, loader.ErrNotAttached) {
		b.status, b.rows, b.scan, b.at = nil, nil, scan{}, r.at
	}
	if r.err != nil {
		return
	}
	seconds := 0.0
	if !b.at.IsZero() {
		seconds = r.at.Sub(b.at).Seconds()
	}
	known := make(map[string]*row, len(b.rows))
	for _, old := range b.rows {
		known[old.rule.Name] = old
	}
	b.status, b.at, b.rows = r.status, r.at, make([]*row, 0, len(b.rows))
	add := func(rule *policy.Rule, totals policy.RuleCounters, group bool) {
		next := known[rule.Name]
		if next == nil {
			next = &row{}
		}
		next.rule, next.group, next.position = rule, group, len(b.rows)
		next.advance(totals, seconds)
		b.rows = append(b.rows, next)
	}
	p, c := r.status.Policy, r.status.Counters
	for i := range p.Rules {
		add(&p.Rules[i], c.Rules[i], false)
	}
	for i := range p.Groups {
		add(&p.Groups[i], c.Groups[i], true)
	}
	for _, other := range report.Ruleless(p, c) {
		if b.subject.Rule == "" {
			add(&policy.Rule{Name: other.Name}, other, false)
		}
	}
	b.sort()
}

func (b *board) sort() {
	slices.SortFunc(b.rows, func(x, y *row) int {
		if b.reversed {
			x, y = y, x
		}
		first := 0
		switch b.order {
		case byDropped:
			first = cmp.Or(cmp.Compare(y.dropped.in(b.unit), x.dropped.in(b.unit)), cmp.Compare(y.passed.in(b.unit), x.passed.in(b.unit)))
		case byPassed:
			first = cmp.Compare(y.passed.in(b.unit), x.passed.in(b.unit))
		case byMarked:
			first = cmp.Compare(y.marked.in(b.unit), x.marked.in(b.unit))
		case byName:
			first = cmp.Compare(x.rule.Name, y.rule.Name)
		}
		return cmp.Or(first, x.position-y.position)
	})
}
