package status

import (
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

// Level is a rule or group that an address's traffic meets: what it allows, and how much of that is in use.
type Level struct {
	Name     string            `json:"name"`
	Settings map[string]string `json:"settings"`
	// The rates are those of all that it passes now, the address's traffic or not.
	BitsPerSecond    float64 `json:"bits_per_second"`
	PacketsPerSecond float64 `json:"packets_per_second"`
	// Load is the share of its rate that this is, where it has one bucket.
	Load *float64 `json:"load,omitempty"`
	// Tokens is what is left of the Burst in the address's emptiest bucket.
	Tokens *int64 `json:"tokens,omitempty"`
	Burst  uint64 `json:"burst,omitempty"`

	rule *policy.Rule
}

func newLevel(r *policy.Rule, passed policy.Counter, in time.Duration) Level {
	l := Level{
		Name: r.Name, Settings: maps.Collect(r.Settings()), rule: r,
		BitsPerSecond: 8 * float64(passed.Bytes) / in.Seconds(), PacketsPerSecond: float64(passed.Packets) / in.Seconds(),
	}
	if r.Meter() != policy.Unmetered && r.Per == (policy.FlowKey{}) {
		l.Load = new(l.tokensPerSecond() / report.PerSecond(r.Rate))
	}
	return l
}

func (l *Level) unit() policy.Unit {
	if l.rule.Rate.Unit == policy.Packets {
		return policy.Packets
	}
	return policy.Bytes
}

func (l *Level) tokensPerSecond() float64 {
	if l.unit() == policy.Packets {
		return l.PacketsPerSecond
	}
	return l.BitsPerSecond / 8
}

func (l *Level) readBucket(p *loader.Policer, a Address) error {
	r := l.rule
	if r.Meter() == policy.Unmetered || !a.hasBucketIn(r.Per) {
		return nil
	}
	flows, err := p.Flows(r.Name)
	if err != nil {
		return err
	}
	depth := r.CommittedBurst()
	if r.Window != 0 {
		depth = policy.Burst{Time: r.Window}
	}
	l.Burst = depth.At(r.Rate)
	left := int64(l.Burst)
	for f := range flows {
		if a.owns(f, r.Per) {
			left = min(left, f.Tokens)
		}
	}
	l.Tokens = &left
	return nil
}

func (l *Level) row() []string {
	load, left, amount := "-", "-", report.Size
	if l.unit() == policy.Packets {
		amount = report.Count
	}
	if l.Load != nil {
		load = fmt.Sprintf("%.0f%%", 100**l.Load)
	}
	if l.Tokens != nil {
		left = amount(uint64(max(*l.Tokens, 0))) + " of " + amount(l.Burst)
	}
	var plan []string
	for key, value := range l.rule.Settings() {
		const mostItems = 16
		if key != "description" {
			plan = append(plan, key+" "+report.Text(report.ShortList(strings.Split(value, ","), mostItems)))
		}
	}
	return []string{l.Name, report.Rate(l.tokensPerSecond(), l.unit()), load, left, strings.Join(plan, ", ")}
}

func (s *Status) levelLines() string {
	if s.Levels == nil {
		return ""
	}
	rows := [][]string{nil, {"NAME", "NOW", "OF RATE", "BURST LEFT", "SETTINGS"}}
	for i := range s.Levels {
		rows = append(rows, s.Levels[i].row())
	}
	return report.Table("lrrrl", rows)
}
