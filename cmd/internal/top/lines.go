package top

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

// Bubble Tea takes the colours out again under NO_COLOR.
var (
	bold    = ansi.Style{}.Bold()
	inverse = ansi.Style{}.Reverse(true)
	green   = ansi.Style{}.ForegroundColor(ansi.Green)
	yellow  = ansi.Style{}.ForegroundColor(ansi.Yellow)
	red     = ansi.Style{}.ForegroundColor(ansi.Red)
)

func left(text string, width int) string {
	text = ansi.Truncate(text, width, "…")
	return text + strings.Repeat(" ", max(0, width-ansi.StringWidth(text)))
}

func right(text string, width int) string {
	return strings.Repeat(" ", max(0, width-ansi.StringWidth(text))) + text
}

func (b *board) headline() string {
	if b.status == nil {
		return report.Text(b.subject.Device) + " has no policer; waiting for one"
	}
	return b.status.Headline()
}

// notices are failures to read, and a policy that is about to be taken back.
func (b *board) notices() (lines []string) {
	if err := cmp.Or(b.trouble, b.scan.err); err != nil && !errors.Is(err, loader.ErrNotAttached) {
		lines = append(lines, red.Styled("! "+report.Text(err.Error())))
	}
	if b.status != nil && b.status.Unconfirmed {
		lines = append(lines, yellow.Styled("! this policy awaits confirmation"))
	}
	if b.status != nil && b.status.Shaping.Lacks != "" {
		lines = append(lines, red.Styled("! not shaping: "+report.Text(b.status.Shaping.Lacks)))
	}
	return lines
}

func (r *row) name() string {
	if r.group {
		return "[" + r.rule.Name + "]"
	}
	return r.rule.Name
}

// figures lines up the columns of fixed width.
func figures(passed, use, marked, dropped, table string) string {
	return right(passed, 9) + right(use, 6) + right(marked, 9) + right(dropped, 9) + right(table, 6)
}

// ruleLines returns a heading and a line for each row. Names and limits are cut
// to fit the width, and the history gets what is left.
func (b *board) ruleLines(rows []*row, width int, history bool) []string {
	if len(rows) == 0 {
		return nil
	}
	const leastName, leastHistory, waitWidth, byGroupWidth = 6, 8, 8, 9
	heading := figures("PASSED", "USE", "MARKED", "DROPPED", "TABLE")
	groups := b.status != nil && report.GroupsHaveRefused(b.status.Counters)
	if groups {
		heading += right("BY GROUP", byGroupWidth)
	}
	waits := b.status != nil && b.status.Shaping.Wanted
	if waits {
		heading += right("WAIT", waitWidth)
	}
	names, limits := leastName, leastName
	for _, r := range rows {
		names, limits = max(names, len(r.name())), max(limits, len(report.Limit(r.rule)))
	}
	spare := width - len(heading) - 2
	for spare-names-limits < leastHistory && max(names, limits) > leastName {
		if names > limits {
			names--
		} else {
			limits--
		}
	}
	spare = min(spare-names-limits, longestHistory)
	history = history && spare >= len("OFFERED")

	heading = left("RULE", names) + " " + left("LIMIT", limits) + heading
	if history {
		heading += " " + right("OFFERED", spare)
	}
	lines := []string{inverse.Styled(left(heading, width))}
	for _, r := range rows {
		unit := cmp.Or(b.unit, r.rule.Rate.Unit, policy.Packets)
		line := left(r.name(), names) + " " + left(report.Limit(r.rule), limits) + figures(
			rate(r.passed, unit, green), r.use(), rate(r.marked, unit, yellow), rate(r.dropped, unit, red), b.tableUse(r))
		if groups {
			line += right(rate(r.byGroup, unit, red), byGroupWidth)
		}
		if waits {
			line += right(report.Wait(r.wait), waitWidth)
		}
		if history {
			line += " " + sparkline(r.history, unit, spare)
		}
		lines = append(lines, line)
	}
	return lines
}

func rate(s speed, unit policy.Unit, style ansi.Style) string {
	if s.packets == 0 {
		return "0"
	}
	return style.Styled(report.Rate(s.in(unit), unit))
}

// use is what passes as a share of the highest rate. With per, each flow has that rate, and the sum has no limit.
func (r *row) use() string {
	if r.rule.Meter() == policy.Unmetered || r.rule.Per != (policy.FlowKey{}) {
		return "-"
	}
	cost := r.passed
	cost.bytes += float64(r.rule.Overhead) * cost.packets
	highest := max(report.PerSecond(r.rule.Rate)+report.PerSecond(r.rule.ExcessRate), report.PerSecond(r.rule.PeakRate))
	percent := 100 * max(cost.in(r.rule.Rate.Unit), 0) / highest
	if percent > 999 {
		return ">999%"
	}
	return fmt.Sprintf("%.0f%%", percent)
}

// tableUse is how full the flow table is, or "over" while flows find no room in it.
func (b *board) tableUse(r *row) string {
	switch {
	case r.rule.Per == policy.FlowKey{} || b.scan.flows == nil:
		return "-"
	case r.overflow.packets > 0:
		return red.Styled("over")
	}
	held := b.scan.flows.Held[r.rule.Name]
	percent := 100 * held / int(cmp.Or(r.rule.MaxFlows, b.status.MaxFlows))
	switch {
	case percent >= 100:
		return yellow.Styled("full")
	case percent == 0 && held > 0:
		return "<1%"
	}
	return fmt.Sprintf("%d%%", percent)
}

// sparkline draws the latest moments against the highest of them, red where packets were dropped.
func sparkline(history []moment, unit policy.Unit, width int) string {
	history = history[max(0, len(history)-width):]
	value := func(m moment) float64 { return speed{float64(m.packets), float64(m.bytes)}.in(unit) }
	highest := math.SmallestNonzeroFloat64
	for _, m := range history {
		highest = max(highest, value(m))
	}
	bars := []rune(" ▁▂▃▄▅▆▇")
	var line strings.Builder
	for _, m := range history {
		style := green
		if m.dropping {
			style = red
		}
		line.WriteString(style.Styled(string(bars[int(math.Ceil(value(m)/highest*float64(len(bars)-1)))])))
	}
	return right(line.String(), width)
}

// offenderHeading is the lines above the first offender.
const offenderHeading = 2

// offenderLines lists up to count of the most refused flows, or nothing if none is refused.
func (b *board) offenderLines(count, width int) []string {
	if b.scan.flows == nil {
		return nil
	}
	rows := [][4]string{{"RULE", "MOST REFUSED FLOWS", "TOKENS", "REFUSED"}}
	for f := range b.scan.flows.All() {
		if f.Refused > 0 && len(rows) <= count {
			rows = append(rows, f.Columns())
		}
	}
	if len(rows) == 1 {
		return nil
	}
	const number = 9
	var names, keys int
	for _, r := range rows {
		names, keys = max(names, len(r[0])), max(keys, len(r[1]))
	}
	names = min(names, width/4)
	keys = max(0, min(keys, width-names-2-2*number))
	lines := []string{""}
	for _, r := range rows {
		lines = append(lines, left(r[0], names)+"  "+left(r[1], keys)+right(r[2], number)+right(r[3], number))
	}
	lines[1] = inverse.Styled(left(lines[1], width))
	return lines
}
