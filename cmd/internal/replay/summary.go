package replay

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/xdp-policer/policer/cmd/internal/dump"
	"github.com/xdp-policer/policer/cmd/internal/report"
)

const shownLosers = 10

// WriteJSON writes the counters as status does for one device.
func (r *Result) WriteJSON(w io.Writer) error {
	return json.NewEncoder(w).Encode(report.NewCountersJSON(r.policy, r.Counters))
}

// WriteText writes the totals, the counters of each rule, and the flows that lose most.
func (r *Result) WriteText(w io.Writer) error {
	_, err := io.WriteString(w, r.totals()+report.Counters(r.policy, r.Counters, report.Ruleless(r.policy, r.Counters)...)+r.loserLines())
	return err
}

// WriteTop writes the totals, what stands out among the dropped packets, and the rule that blocks them.
func (r *Result) WriteTop(w io.Writer, top *dump.Top) error {
	_, err := io.WriteString(w, r.totals()+top.Tables()+top.Offer("DEV", r.policy))
	return err
}

func (r *Result) totals() string {
	var marked uint64
	for i := range r.Rules {
		marked += r.Rules[i].Marked.Packets
	}
	return fmt.Sprintf("%s %s, %s, in %s: %s would pass (%s marked) and %s be dropped (%s)\n\n",
		report.Count(r.offered.Packets), english.PluralWord(int(r.offered.Packets), "packet", ""), report.Size(r.offered.Bytes),
		r.span(),
		report.Count(r.offered.Packets-r.dropped.Packets), report.Count(marked),
		report.Count(r.dropped.Packets), report.Percent(r.dropped.Packets, r.offered.Packets))
}

func (r *Result) span() time.Duration {
	span := time.Duration(r.last - r.first)
	if span < time.Second {
		return span
	}
	return span.Round(time.Millisecond)
}

func (r *Result) loserLines() string {
	rows := [][]string{nil, {"RULE", "DROPPED", "FLOWS THAT LOSE MOST"}}
	for _, e := range r.losers.Top(shownLosers) {
		if e.Count <= e.Doubt { // a forgotten flow may have lost as much
			rows = append(rows, []string{"-", "-", "too many other flows to count, and none stands out"})
			break
		}
		count := report.Count(e.Count)
		if e.Doubt > 0 {
			count += "+"
		}
		rule := &r.policy.Rules[e.Key.rule]
		rows = append(rows, []string{rule.Name, count, report.Key(loserKey(rule), e.Key.flow)})
	}
	if len(rows) == 2 {
		return ""
	}
	return report.Table("lrl", rows)
}

// Remarks say where the result may mislead.
func (r *Result) Remarks() []string {
	var remarks []string
	if n := r.snappedMalformed; n > 0 {
		remarks = append(remarks, fmt.Sprintf("%s counted as malformed had been cut by the snap length, "+
			"and may have been sound on the wire; capture with `tcpdump -s 256` or more", english.Plural(n, "packet", "")))
	}
	for _, c := range slices.Concat(r.Rules, r.Groups) {
		if n := int(c.Overflow.Packets); n > 0 {
			remarks = append(remarks, fmt.Sprintf("%s had no room for the flows of %s; raise its max-flows",
				c.Name, english.Plural(n, "packet", "")))
		}
	}
	return remarks
}
