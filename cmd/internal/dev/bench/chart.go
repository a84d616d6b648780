package main

import (
	"errors"
	"fmt"
	"html"
	"os"
	"strings"
)

var series = []struct{ name, legend, colour string }{
	{thePolicer, "policer", "#0969da"},
	{string(lruHash), "bucket in an LRU hash", "#d4762c"},
	{string(clockOnly), "only reads the clock", "#afb8c1"},
}

// writeChart draws a group of bars for each result that has the LRU program in it.
func (r *report) writeChart(path string) error {
	const width, left, longestBar, top, bar, group = 820, 300, 460, 92, 14, 56
	var rows []result
	var most float64
	for _, line := range r.Results {
		if _, found := line.Figures[string(lruHash)]; found {
			rows = append(rows, line)
			for _, s := range series {
				most = max(most, line.Figures[s.name].Most)
			}
		}
	}
	if most <= 0 {
		return errors.New("the chart needs results from the section \"Many flows\"")
	}
	x := func(nanoseconds float64) float64 { return left + longestBar*nanoseconds/most }

	var svg strings.Builder
	put := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	put(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12" fill="#24292f">`,
		width, top+group*len(rows))
	put(`<rect width="100%%" height="100%%" fill="#fff"/>`)
	put(`<text x="16" y="28" font-size="16" font-weight="bold">Nanoseconds a packet, harness included</text>`)
	put(`<text x="16" y="48" fill="#57606a">Shorter is faster. Bars are medians, and lines span the rounds.</text>`)
	at := left
	for _, s := range series {
		put(`<rect x="%d" y="64" width="12" height="12" fill="%s"/><text x="%d" y="74">%s</text>`, at, s.colour, at+17, s.legend)
		at += 40 + 7*len(s.legend)
	}
	for i, line := range rows {
		put(`<text x="%d" y="%d" text-anchor="end">%s</text>`, left-10, top+i*group+25, html.EscapeString(line.Work))
		for j, s := range series {
			f, y := line.Figures[s.name], top+i*group+j*bar
			put(`<rect x="%d" y="%d" width="%.1f" height="%d" fill="%s"/>`, left, y, x(f.Median)-left, bar-1, s.colour)
			put(`<path d="M%.1f %d.5H%.1f" stroke="#24292f"/>`, x(f.Least), y+bar/2-1, x(f.Most))
			put(`<text x="%.1f" y="%d" font-size="11">%.0f</text>`, x(f.Most)+5, y+bar-3, f.Median)
		}
	}
	put(`</svg>`)
	return os.WriteFile(path, []byte(svg.String()), 0o644)
}
