// Package replay runs a capture through a policy, on the capture's own clock.
package replay

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/capture"
	"github.com/xdp-policer/policer/cmd/internal/dump"
	"github.com/xdp-policer/policer/cmd/internal/heavy"
	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
	"github.com/xdp-policer/policer/policy/model"
)

// trackedLosers is how many flows can lose packets before their counts become estimates.
const trackedLosers = 1 << 15

// Replay is a policy, an engine that enforces it, and where the packets go.
type Replay struct {
	Policy *policy.Policy
	Engine Engine
	// Trace, if not nil, gets a line for each packet.
	Trace io.Writer
	// Passed, if not nil, gets each packet that passes, as marked, at the time when it leaves.
	Passed *capture.Writer
	// Top, if not nil, sums up the packets that are dropped.
	Top *dump.Top

	// leaving is nil unless a shaper puts those packets in another order.
	leaving *departures
}

// Result is what a policy made of a whole capture.
type Result struct {
	policy.Counters
	policy           *policy.Policy
	offered, dropped policy.Counter
	first, last      uint64
	// losers counts dropped packets.
	losers           *heavy.Summary[loser]
	snappedMalformed int
	timeline         timeline
}

type loser struct {
	rule int
	flow model.Flow
}

// Run replays every packet of a capture.
func (r *Replay) Run(packets *capture.Reader) (*Result, error) {
	result := &Result{policy: r.Policy, losers: heavy.New[loser](trackedLosers)}
	if r.Passed != nil && report.Delays(r.Policy) {
		r.leaving = &departures{out: r.Passed}
	}
	for p, err := range packets.Packets() {
		if err == nil {
			err = r.step(p, result)
		}
		if err != nil {
			return nil, err
		}
	}
	if r.leaving != nil {
		if err := r.leaving.flush(); err != nil {
			return nil, err
		}
	}
	var err error
	result.Counters, err = r.Engine.Counters()
	return result, err
}

func (r *Replay) step(p *capture.Packet, result *Result) error {
	verdict, err := r.Engine.Run(p.Now, p.Frame, p.Length)
	if err != nil {
		return fmt.Errorf("packet %d: %w", p.Number, err)
	}
	result.add(p, verdict)
	if r.Trace != nil {
		if err := r.trace(p, verdict); err != nil {
			return err
		}
	}
	if r.Top != nil {
		if err := r.sumUp(p, verdict); err != nil {
			return err
		}
	}
	switch {
	case r.Passed == nil || verdict.Dropped:
		return nil
	case r.leaving != nil:
		return r.leaving.add(p, verdict.Delay)
	}
	return r.Passed.Write(p)
}

func (r *Replay) sumUp(p *capture.Packet, v policy.Verdict) error {
	s := loader.Sample{
		Time: time.Unix(0, int64(p.Now)), Outcome: v.Outcome, Malformed: v.Malformed, Dropped: v.Dropped,
		Frame: p.Frame, Length: p.Length, Ethernet: true, Segments: 1, WireBytes: p.Length, OneIn: 1,
	}
	if v.Rule >= 0 {
		s.Rule = r.Policy.Rules[v.Rule].Name
	}
	if v.Dropped {
		return r.Top.Add(&s)
	}
	r.Top.Compare(&s)
	return nil
}

func (r *Replay) trace(p *capture.Packet, v policy.Verdict) error {
	rule, fate := "-", "pass"
	if v.Rule >= 0 {
		rule = r.Policy.Rules[v.Rule].Name
	}
	if v.Dropped {
		fate = "drop"
	} else if v.Delay > 0 {
		fate = fmt.Sprint("delay ", v.Delay.Nanoseconds())
	}
	_, err := fmt.Fprintln(r.Trace, p.Number, rule, v.Outcome, fate)
	return err
}

func (r *Result) add(p *capture.Packet, v policy.Verdict) {
	if r.offered.Packets == 0 {
		r.first = p.Now
	}
	r.last = p.Now
	count(&r.offered, p)
	r.timeline.add(time.Duration(p.Now-r.first), p.Length, v)
	if v.Malformed && len(p.Frame) < p.Length {
		r.snappedMalformed++
	}
	if !v.Dropped {
		return
	}
	count(&r.dropped, p)
	if v.Rule >= 0 {
		flow, _ := model.Classify(&policy.Match{}, loserKey(&r.policy.Rules[v.Rule]), p.Frame, p.Length)
		r.losers.Add(loser{v.Rule, flow})
	}
}

func count(c *policy.Counter, p *capture.Packet) {
	c.Packets++
	c.Bytes += uint64(p.Length)
}

// loserKey says what a flow is for a rule: its own key or, if it has one bucket
// for all, the 5-tuple, which shows who in that bucket suffers.
func loserKey(r *policy.Rule) policy.FlowKey { return cmp.Or(r.Per, capture.FiveTuple) }
