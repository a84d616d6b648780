// Package top shows a policer's rates and its most refused flows as they change.
package top

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"

	"github.com/xdp-policer/policer/cmd/internal/flows"
	"github.com/xdp-policer/policer/cmd/internal/status"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

const (
	mostOffenders = 20
	// A policy with more rules than this is first sorted by drops, and cut short in a snapshot.
	manyRules = 50
	// Reading waits this many times as long as it took, if that is more than
	// the interval, so a large policy or table costs a bounded share of a CPU.
	restPerWork = 8
)

// Subject is what is watched: a device and, unless empty, one rule or group on it.
type Subject struct{ Device, Rule string }

// reading is the counters at one time.
type reading struct {
	status *status.Status
	err    error
	at     time.Time
	took   time.Duration
}

func read(subject Subject) reading {
	start := time.Now()
	s, err := status.Read(subject.Device, subject.Rule)
	now := time.Now()
	return reading{s, err, now, now.Sub(start)}
}

// scan is one pass over the flow tables.
type scan struct {
	flows *flows.List
	err   error
	took  time.Duration
}

func scanFlows(subject Subject) scan {
	start := time.Now()
	p, err := loader.OpenRule(subject.Device, subject.Rule)
	if err != nil {
		return scan{err: err}
	}
	defer p.Close()
	perFlow := flows.Metered(p.Policy, func(r *policy.Rule) bool { return r.Per != policy.FlowKey{} })
	list, err := flows.Collect(p.Flows, perFlow, mostOffenders)
	return scan{list, err, time.Since(start)}
}

// newBoard takes the first reading, which must succeed.
func newBoard(subject Subject) (*board, error) {
	first := read(subject)
	if first.err != nil {
		return nil, first.err
	}
	b := &board{subject: subject}
	if len(first.status.Policy.Rules) > manyRules {
		b.order = byDropped
	}
	b.take(first)
	return b, nil
}

// Print writes a plain snapshot after each interval, count times or, with 0, until ctx is done.
func Print(ctx context.Context, w io.Writer, subject Subject, interval time.Duration, count int) error {
	b, err := newBoard(subject)
	if err != nil {
		return err
	}
	for n := 0; count == 0 || n < count; n++ {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(interval):
		}
		b.take(read(subject))
		b.scan = scanFlows(subject)
		if _, err := fmt.Fprintln(w, b.snapshot()); err != nil {
			return err
		}
	}
	return nil
}

func (b *board) snapshot() string {
	const width, offenders = 160, 10
	lines := append([]string{b.at.Format(time.DateTime) + "  " + b.headline()}, b.notices()...)
	shown := min(len(b.rows), manyRules)
	lines = append(lines, b.ruleLines(b.rows[:shown], width, false)...)
	if shown < len(b.rows) {
		lines = append(lines, fmt.Sprintf("and %d more", len(b.rows)-shown))
	}
	lines = append(lines, b.offenderLines(offenders, width)...)
	var text strings.Builder
	for _, line := range lines {
		text.WriteString(strings.TrimRight(ansi.Strip(line), " ") + "\n")
	}
	return text.String()
}
