package suggest

import (
	"cmp"
	"fmt"
	"html"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/policy"
)

const (
	plotWidth, plotHeight = 720, 400
	plotLeft, plotRight   = 90, 680
	plotTop, plotBottom   = 70, 340
)

// axis maps logarithms to pixels, over whole powers of ten.
type axis struct{ least, most, from, to float64 }

func newAxis(least, most, from, to float64) axis {
	const roundingError = 1e-9
	least = math.Floor(least + roundingError)
	return axis{least, max(math.Ceil(most-roundingError), least+1), from, to}
}

func (a axis) at(log float64) float64 { return a.from + (a.to-a.from)*(log-a.least)/(a.most-a.least) }

// WriteSVG plots the curve on logarithmic axes. Its rates must be of one unit.
func (c *Curve) WriteSVG(w io.Writer) error {
	unit := c.points[0].Unit
	perToken, amount, tokens := 8.0, report.Size, "bytes"
	if unit == policy.Packets {
		perToken, amount, tokens = 1, report.Count, "packets"
	}
	logRate := func(p *point) float64 { return math.Log10(perToken * report.PerSecond(p.Rate.Rate)) }
	least, most := c.logRange(logRate)
	x := newAxis(least, most, plotLeft, plotRight)
	least, most = c.logRange(logBurst)
	y := newAxis(least, most, plotBottom, plotTop)

	var svg strings.Builder
	put := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	label := func(x, y float64, anchor, text string) {
		put(`<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>`, x, y, anchor, html.EscapeString(text))
	}
	put(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="13" fill="#24292f">`, plotWidth, plotHeight)
	put(`<rect width="100%%" height="100%%" fill="#fff"/>`)
	put(`<text x="%d" y="28" font-size="16" font-weight="bold">Least burst, in %s, at which every packet conforms</text>`, plotLeft, tokens)
	label(plotLeft, 50, "start", c.scope())
	label((plotLeft+plotRight)/2, plotBottom+44, "middle", "rate")
	for log := x.least; log <= x.most; log++ {
		put(`<path d="M%.1f %dV%d" stroke="#d8dee4"/>`, x.at(log), plotTop, plotBottom)
		name := report.Rate(math.Pow(10, log)/perToken, unit)
		if log < 0 {
			name = fmt.Sprintf("1e%.0fpps", log)
		}
		label(x.at(log), plotBottom+20, "middle", name)
	}
	for log := y.least; log <= y.most; log++ {
		put(`<path d="M%d %.1fH%d" stroke="#d8dee4"/>`, plotLeft, y.at(log), plotRight)
		label(plotLeft-8, y.at(log)+4, "end", amount(uint64(math.Pow10(int(log)))))
	}

	var line []string
	for _, p := range slices.SortedFunc(slices.Values(c.points), func(a, b point) int { return cmp.Compare(logRate(&a), logRate(&b)) }) {
		px, py := x.at(logRate(&p)), y.at(logBurst(&p))
		line = append(line, fmt.Sprintf("%.1f,%.1f", px, py))
		put(`<circle cx="%.1f" cy="%.1f" r="3.5" fill="#0969da"><title>%s: %d %s</title></circle>`, px, py, html.EscapeString(p.Text), p.burst(), tokens)
	}
	put(`<polyline points="%s" fill="none" stroke="#0969da" stroke-width="2"/>`, strings.Join(line, " "))
	if len(c.chosen) == 1 {
		p := &c.points[c.chosen[0]]
		px, py := x.at(logRate(p)), y.at(logBurst(p))
		put(`<circle cx="%.1f" cy="%.1f" r="7" fill="none" stroke="#cf222e" stroke-width="2"/>`, px, py)
		label(min(px+8, plotWidth-140), py-12, "start", p.Text+": "+amount(p.burst()))
	}
	put(`</svg>`)
	_, err := io.WriteString(w, svg.String())
	return err
}
