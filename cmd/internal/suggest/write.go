package suggest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/xdp-policer/policer/cmd/internal/capture"
	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/policy"
)

// WriteJSON writes a list of the rates, each with its burst in tokens.
func (c *Curve) WriteJSON(w io.Writer) error {
	type entry struct {
		Rate  string `json:"rate"`
		Burst uint64 `json:"burst"`
	}
	list := make([]entry, len(c.points))
	for i := range c.points {
		list[i] = entry{c.points[i].Text, c.points[i].burst()}
	}
	return json.NewEncoder(w).Encode(list)
}

// WriteText draws the curve, names the flows that set it, and proposes rules.
func (c *Curve) WriteText(w io.Writer) error {
	var text strings.Builder
	fmt.Fprintf(&text, "%s\n\n", c.scope())
	align := "rrrl"
	if slices.ContainsFunc(c.points, func(p point) bool { return p.Unit != c.points[0].Unit }) {
		align = "rrr-" // bytes and packets share no scale
	}
	text.WriteString(report.Table(align, c.curveRows()))
	text.WriteString(report.Table("lrrl", c.flowRows()))
	c.propose(&text, "With headroom", c.rule)
	if c.rule.Per == (policy.FlowKey{}) && c.rule.Fair == (policy.Fairness{}) {
		fair, err := madeFair(c.rule)
		if err != nil {
			return err
		}
		c.propose(&text, "Or, so that a flood does not crowd these sources out", fair)
	}
	_, err := io.WriteString(w, text.String())
	return err
}

func (c *Curve) propose(text *strings.Builder, heading string, r policy.Rule) {
	fmt.Fprintf(text, "\n%s:\n", heading)
	for _, i := range c.chosen {
		fmt.Fprintf(text, "  %s\n", command(proposal(r, &c.points[i])))
	}
}

func (c *Curve) scope() string {
	buckets := "one bucket for all"
	if per := report.Setting(&c.rule, "per"); per != "" {
		buckets = "one bucket per " + per
	}
	return fmt.Sprintf("matched %s of %s %s, %s in %s; %s", report.Count(c.matched.Packets), report.Count(c.read),
		english.PluralWord(int(c.read), "packet", ""), report.Size(c.matched.Bytes), brief(c.span().Seconds()), buckets)
}

// brief writes a time to three digits.
func brief(seconds float64) string {
	switch {
	case seconds == 0:
		return "0s"
	case seconds >= 48*3600:
		return humanize.Comma(int64(seconds/(24*3600))) + " days"
	}
	d := time.Duration(math.Round(seconds * 1e9))
	return d.Round(min(time.Duration(math.Pow10(max(int(math.Log10(seconds*1e9))-2, 0))), time.Second)).String()
}

func (c *Curve) curveRows() [][]string {
	const longestBar = 36
	least, most := c.logRange(logBurst)
	least -= 0.25 // so that the smallest burst has a bar too
	rows := [][]string{{"RATE", "LEAST BURST", "REFILLS IN", "BURST, ON A LOG SCALE"}}
	for i := range c.points {
		p := &c.points[i]
		burst := humanize.Comma(int64(p.burst())) + " B"
		if p.Unit == policy.Packets {
			burst = strings.TrimSuffix(burst, "B") + english.PluralWord(int(p.burst()), "packet", "")
		}
		bar := strings.Repeat("█", int(math.Ceil(longestBar*(logBurst(p)-least)/max(most-least, 1))))
		if len(c.chosen) < len(c.points) && c.chosen[0] == i {
			bar += " ◀"
		}
		rows = append(rows, []string{p.Text, burst, brief(p.refill()), bar})
	}
	return rows
}

func logBurst(p *point) float64 { return math.Log10(float64(p.burst())) }

func (c *Curve) logRange(of func(*point) float64) (least, most float64) {
	least, most = math.Inf(1), math.Inf(-1)
	for i := range c.points {
		least, most = min(least, of(&c.points[i])), max(most, of(&c.points[i]))
	}
	return least, most
}

// flowRows has a row for each run of rates whose burst the same packet sets.
func (c *Curve) flowRows() [][]string {
	rows := [][]string{nil, {"RATE", "PACKET", "AT", "SET BY"}}
	for first, i := 0, 0; i < len(c.points); i++ {
		p := &c.points[i]
		if i+1 < len(c.points) && c.points[i+1].packet == p.packet {
			continue
		}
		rates := p.Text
		if first < i {
			rates = c.points[first].Text + " to " + rates
		}
		lead := []string{rates, fmt.Sprint(p.packet), brief(time.Duration(p.at - c.first).Seconds())}
		for _, flow := range c.setters(p) {
			rows = append(rows, slices.Concat(lead, []string{flow}))
			clear(lead)
		}
		first = i + 1
	}
	return rows
}

// setters names a point's flow or, in a shared bucket, the main senders of its spell.
func (c *Curve) setters(p *point) (names []string) {
	if c.rule.Per != (policy.FlowKey{}) {
		return []string{report.Key(c.rule.Per, p.flow)}
	}
	s := p.senders
	slices.SortStableFunc(s.slots[:], func(a, b sender) int { return cmp.Compare(b.tokens, a.tokens) })
	for _, slot := range s.slots {
		if share := 100 * slot.tokens / s.total; share >= 10 {
			bound := ""
			if s.inexact {
				bound = " or more"
			}
			names = append(names, fmt.Sprintf("%s (%d%%%s)", report.Key(capture.FiveTuple, slot.flow.Value()), share, bound))
		}
	}
	if names == nil {
		return []string{"many flows together"}
	}
	return names
}

// Remarks name the proposed rates that are too low for a burst to be the answer.
func (c *Curve) Remarks() (remarks []string) {
	for _, i := range c.chosen {
		if p := &c.points[i]; p.isTooSlowFor(c.span()) {
			remarks = append(remarks, fmt.Sprintf("at %s the burst takes %s to refill, so a longer capture may well need a larger one; "+
				"leave out --rate to find a rate that keeps up", p.Text, brief(p.refill())))
		}
	}
	return remarks
}
