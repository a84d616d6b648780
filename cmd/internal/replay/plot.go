package replay

import (
	"fmt"
	"html"
	"io"
	"math"
	"strings"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/policy"
)

const (
	plotWidth, plotLeft, plotRight = 720, 90, 690
	// A panel has its title above the curves, and the times below.
	panelHeight, panelTop, panelBottom = 240, 50, 210
)

type panel struct {
	title  string
	format func(float64) string
	// scale turns a value into the unit in which the axis is to be round.
	scale  float64
	curves []curve
}

type curve struct {
	name, color string
	value       func(*bin) float64
}

// WriteSVG plots the rates over time and, for a policy that delays, the wait.
func (r *Result) WriteSVG(w io.Writer) error {
	t := &r.timeline
	perSecond := func(bytes uint64) float64 { return float64(bytes) / t.width.Seconds() }
	panels := []panel{{"Rate", func(bytes float64) string { return report.Rate(bytes, policy.Bytes) }, 8, []curve{
		{"offered", "#8c959f", func(b *bin) float64 { return perSecond(b.offered) }},
		{"dropped", "#cf222e", func(b *bin) float64 { return perSecond(b.dropped) }},
		{"passed", "#0969da", func(b *bin) float64 { return perSecond(b.left) }},
	}}}
	if report.Delays(r.policy) {
		panels = append(panels, panel{"Wait", func(ns float64) string { return time.Duration(ns).String() }, 1, []curve{
			{"longest", "#bf8700", func(b *bin) float64 { return float64(b.longestWait) }},
			{"mean", "#0969da", func(b *bin) float64 { return float64(b.waited) / float64(max(b.passed, 1)) }},
		}})
	}
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="13" fill="#24292f">`+
		"\n"+`<rect width="100%%" height="100%%" fill="#fff"/>`+"\n", plotWidth, len(panels)*panelHeight)
	for i, p := range panels {
		fmt.Fprintf(&svg, `<g transform="translate(0 %d)">`+"\n%s</g>\n", i*panelHeight, p.draw(t))
	}
	_, err := io.WriteString(w, svg.String()+"</svg>\n")
	return err
}

func (p panel) draw(t *timeline) string {
	var svg strings.Builder
	put := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	label := func(x, y float64, anchor, text string) {
		put(`<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>`, x, y, anchor, html.EscapeString(text))
	}
	highest, span := 1.0, max(float64(t.width)*float64(len(t.bins)), float64(time.Microsecond))
	for i := range t.bins {
		for _, c := range p.curves {
			highest = max(highest, c.value(&t.bins[i]))
		}
	}
	step := roundStep(highest*p.scale) / p.scale
	lines := math.Ceil(highest / step)
	x := func(ns float64) float64 { return plotLeft + (plotRight-plotLeft)*ns/span }
	y := func(value float64) float64 { return panelBottom - (panelBottom-panelTop)*value/(lines*step) }

	put(`<text x="%d" y="30" font-size="16" font-weight="bold">%s</text>`, plotLeft, p.title)
	for line := 0.0; line <= lines; line++ {
		put(`<path d="M%d %.1fH%d" stroke="#d8dee4"/>`, plotLeft, y(line*step), plotRight)
		label(plotLeft-8, y(line*step)+4, "end", p.format(line*step))
	}
	for ns := 0.0; ns <= span; ns += roundStep(span) {
		label(x(ns), panelBottom+20, "middle", time.Duration(ns).String())
	}
	for n, c := range p.curves {
		points := make([]string, len(t.bins))
		for i := range t.bins {
			points[i] = fmt.Sprintf("%.1f,%.1f", x((float64(i)+0.5)*float64(t.width)), y(c.value(&t.bins[i])))
		}
		put(`<polyline points="%s" fill="none" stroke="%s" stroke-width="1.5"/>`, strings.Join(points, " "), c.color)
		put(`<text x="%d" y="30" text-anchor="end" fill="%s">%s</text>`, plotRight-70*(len(p.curves)-1-n), c.color, c.name)
	}
	return svg.String()
}

// roundStep is 1, 2 or 5 times a power of ten, and covers the range in at most five steps.
func roundStep(most float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(max(most/5, 1))))
	for _, factor := range []float64{1, 2, 5} {
		if 5*factor*power >= most {
			return factor * power
		}
	}
	return 10 * power
}
