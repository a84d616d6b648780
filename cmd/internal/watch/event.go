package watch

import (
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/xdp-policer/policer/cmd/internal/flows"
	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

type kind string

const (
	started kind = "start"
	ended   kind = "end"
	banned  kind = "ban"
	// summed stands for the bans that had no line of their own.
	summed kind = "bans"
)

// Event is a line of the log, as text or as JSON.
type Event struct {
	Time      time.Time        `json:"time"`
	Kind      kind             `json:"event"`
	Interface string           `json:"interface"`
	Direction loader.Direction `json:"direction"`
	// Observing tells that nothing was in fact dropped.
	Observing bool `json:"observing,omitempty"`
	// An event has at most one of Rule and Group. With neither, it sums up several.
	Rule  string `json:"rule,omitempty"`
	Group string `json:"group,omitempty"`

	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
	// Ongoing marks the end of the watch, and not of the incident.
	Ongoing bool `json:"ongoing,omitempty"`
	// The peaks are of what was dropped.
	PeakPackets float64           `json:"peak_packets_per_second,omitempty"`
	PeakBytes   float64           `json:"peak_bytes_per_second,omitempty"`
	Offered     policy.Counter    `json:"offered,omitzero"`
	Dropped     policy.Counter    `json:"dropped,omitzero"`
	Common      map[string]string `json:"common,omitempty"`

	Flow *flows.Flow `json:"flow,omitempty"`
	Bans int         `json:"bans,omitempty"`

	// common is Common in the order of the keys.
	common []string
}

func (e *Event) setCommon(r *policy.Rule) {
	e.Common, e.common = maps.Collect(r.Settings()), nil
	for key, value := range r.Settings() {
		e.common = append(e.common, key+" "+value)
	}
}

// stamp is a time as the log has it.
func stamp(t time.Time) time.Time { return t.Truncate(time.Second) }

// String holds nothing that a terminal would obey.
func (e *Event) String() string {
	subject := "other rules"
	if e.Rule != "" {
		subject = "rule " + e.Rule
	} else if e.Group != "" {
		subject = "group " + e.Group
	}
	if e.Observing {
		subject += " (only observed)"
	}
	hook := loader.Device{Name: e.Interface, Direction: e.Direction}.Hook()
	text := fmt.Sprintf("%s %s %s: %s", e.Time.Format(time.RFC3339), hook, subject, e.news())
	if len(e.common) > 0 {
		text += "; in common: " + strings.Join(e.common, ", ")
	}
	return report.Text(text)
}

func (e *Event) news() string {
	peak := fmt.Sprintf("%s (%s)", report.Rate(e.PeakPackets, policy.Packets), report.Rate(e.PeakBytes, policy.Bytes))
	share := report.Percent(e.Dropped.Packets, e.Offered.Packets)
	switch e.Kind {
	case started:
		return fmt.Sprintf("started to drop %s, %s of the packets", peak, share)
	case banned:
		return fmt.Sprintf("banned %s for %s", e.Flow.Columns()[1], report.Setting(&policy.Rule{Ban: e.Flow.Rule.Ban}, "ban"))
	case summed:
		return fmt.Sprintf("banned %s more %s since %s", report.Count(uint64(e.Bans)), english.PluralWord(e.Bans, "flow", ""), e.Since.Format(time.TimeOnly))
	default:
		state := "ended"
		if e.Ongoing {
			state = "not over when the watch stopped"
		}
		return fmt.Sprintf("%s: dropped %s packets (%s, %s) from %s to %s (%s), at a peak of %s", state, report.Count(e.Dropped.Packets),
			report.Size(e.Dropped.Bytes), share, e.Since.Format(time.TimeOnly), e.Until.Format(time.TimeOnly), e.Until.Sub(e.Since), peak)
	}
}
