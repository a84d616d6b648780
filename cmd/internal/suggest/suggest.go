// Package suggest finds, for each of several rates, the smallest burst at which
// all of a capture conforms. It also drafts a whole policy for the services in one.
package suggest

import (
	"errors"
	"maps"
	"time"
	"unique"

	"github.com/xdp-policer/policer/cmd/internal/capture"
	"github.com/xdp-policer/policer/policy"
	"github.com/xdp-policer/policer/policy/model"
)

// Rate is a rate in bytes or packets, with the text that it goes by.
type Rate struct {
	policy.Rate
	Text string
}

// Curve is the burst that a rule's traffic needs at each rate.
type Curve struct {
	rule        policy.Rule
	points      []point
	matched     policy.Counter
	read        uint64
	first, last uint64
	// chosen indexes the points for which a rule is proposed.
	chosen []int
}

// point is one rate, and the busy spell that takes its bucket deepest.
type point struct {
	Rate
	deepest backlog
	flow    model.Flow
	// packet is the number of the one that ends the spell, and at is its time.
	packet, at uint64
	// senders are those of that spell, and latest those of the one under way.
	// Both stay empty if each flow has a bucket of its own.
	senders, latest senders
}

func (p *point) burst() uint64 { return p.deepest.tokens(p.Rate.Rate) }

// refill is the seconds that the burst takes to come back.
func (p *point) refill() float64 {
	return float64(p.burst()) * float64(p.Den) / float64(p.Num) / float64(time.Second)
}

// isTooSlowFor tells that the burst only stores what the rate cannot carry of a capture.
func (p *point) isTooSlowFor(span time.Duration) bool { return p.refill() > max(1, span.Seconds()/10) }

// flowState is a flow's latest packet, and its backlog at each rate just before
// it. Zeros at the end are left off, which makes a flood of one-packet flows cheap.
type flowState struct {
	seen, bytes uint64
	before      []backlog
}

func (f *flowState) backlogAt(now uint64, i int, rate policy.Rate) backlog {
	var b backlog
	if f.bytes == 0 {
		return b
	}
	if i < len(f.before) {
		b = f.before[i]
	}
	return b.charged(rate, cost(rate, f.bytes)).drained(rate, now-f.seen)
}

func cost(rate policy.Rate, bytes uint64) uint64 {
	if rate.Unit == policy.Packets {
		return 1
	}
	return bytes
}

// leastSweep keeps a small table of flows from being swept again and again.
const leastSweep = 1 << 14

// Measure reads a capture once. Of the rule, only Match, Per and Overhead count;
// its other keys go into the proposals.
func Measure(packets *capture.Reader, rule *policy.Rule, rates []Rate) (*Curve, error) {
	c := &Curve{rule: *rule, points: make([]point, len(rates))}
	for i, rate := range rates {
		c.points[i].Rate, c.chosen = rate, append(c.chosen, i)
	}
	key, shared := rule.Per, rule.Per == policy.FlowKey{}
	if shared {
		key = capture.FiveTuple
	}
	flows, sweepAt := map[model.Flow]*flowState{}, leastSweep
	scratch := make([]backlog, len(rates))
	for p, err := range packets.Packets() {
		if err != nil {
			return nil, err
		}
		c.read = p.Number
		flow, matches := model.Classify(&rule.Match, key, p.Frame, p.Length)
		if !matches {
			continue
		}
		var sender unique.Handle[model.Flow]
		if shared {
			sender, flow = unique.Make(flow), model.Flow{}
		}
		if len(flows) >= sweepAt {
			maps.DeleteFunc(flows, func(_ model.Flow, f *flowState) bool { return c.hasRecovered(f) })
			sweepAt = max(leastSweep, 2*len(flows))
		}
		if flows[flow] == nil {
			flows[flow] = &flowState{}
		}
		c.add(p, flow, sender, flows[flow], scratch)
	}
	switch {
	case c.read == 0:
		return nil, errors.New("the capture holds no packets, so there is nothing to size: capture for longer, or with a wider filter")
	case c.matched.Packets == 0:
		return nil, errors.New("no packet in the capture matches, so there is nothing to size: check the match flags")
	}
	return c, nil
}

func (c *Curve) hasRecovered(f *flowState) bool {
	for i := range c.points {
		if f.backlogAt(c.last, i, c.points[i].Rate.Rate) != (backlog{}) {
			return false
		}
	}
	return true
}

func (c *Curve) add(p *capture.Packet, flow model.Flow, sender unique.Handle[model.Flow], f *flowState, before []backlog) {
	if c.last = p.Now; c.matched.Packets == 0 {
		c.first = p.Now
	}
	c.matched.Packets++
	c.matched.Bytes += uint64(p.Length)

	bytes, kept := uint64(max(1, p.Length+int(c.rule.Overhead))), 0
	for i := range c.points {
		pt := &c.points[i]
		rate := pt.Rate.Rate
		if before[i] = f.backlogAt(p.Now, i, rate); before[i] != (backlog{}) {
			kept = i + 1
		} else {
			pt.latest = senders{}
		}
		if sender != (unique.Handle[model.Flow]{}) {
			pt.latest.add(sender, cost(rate, bytes))
		}
		if b := before[i].charged(rate, cost(rate, bytes)); pt.deepest.less(b) {
			pt.deepest, pt.flow, pt.packet, pt.at, pt.senders = b, flow, p.Number, p.Now, pt.latest
		}
	}
	f.seen, f.bytes, f.before = p.Now, bytes, append(f.before[:0], before[:kept]...)
}

func (c *Curve) span() time.Duration { return time.Duration(c.last - c.first) }
