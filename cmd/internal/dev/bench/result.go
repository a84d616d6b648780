package main

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

const thePolicer = "policer"

// samples has a figure for each round.
type samples []float64

// figure sums up samples.
type figure struct {
	Median float64 `json:"median"`
	Least  float64 `json:"least"`
	Most   float64 `json:"most"`
}

func (s samples) figure() figure {
	sorted := slices.Sorted(slices.Values(s))
	return figure{Median: (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2, Least: sorted[0], Most: sorted[len(s)-1]}
}

// combine pairs the rounds of two samples.
func combine(a, b samples, f func(a, b float64) float64) samples {
	both := make(samples, len(a))
	for i := range a {
		both[i] = f(a[i], b[i])
	}
	return both
}

// target bounds a median. A bound of 0 is none.
type target struct {
	AtLeast float64 `json:"at_least,omitzero"`
	AtMost  float64 `json:"at_most,omitzero"`
}

// result is a line of the report.
type result struct {
	Section string `json:"section"`
	Work    string `json:"work"`
	Unit    string `json:"unit"`
	// Figures are by contender.
	Figures map[string]figure `json:"figures"`
	// Ratio is the policer's figure over that of Against, round by round.
	Against string  `json:"against,omitzero"`
	Ratio   *figure `json:"ratio,omitzero"`
	// Target is for the ratio, if there is one.
	Target target `json:"target,omitzero"`
	Missed bool   `json:"missed"`
}

// compare sets the policer against another contender, or against none if that is "".
func compare(work, unit string, all map[string]samples, against string, t target) result {
	r := result{Work: work, Unit: unit, Figures: map[string]figure{}, Against: against, Target: t}
	for name, s := range all {
		r.Figures[name] = s.figure()
	}
	judged := r.Figures[thePolicer]
	if against != "" {
		// Noise can take a difference of times to zero or below, which must not pass for a good ratio.
		const leastYardstick = 1e-3
		judged = combine(all[thePolicer], all[against], func(a, b float64) float64 { return a / max(b, leastYardstick) }).figure()
		r.Ratio = &judged
	}
	r.Missed = t.AtMost > 0 && judged.Median > t.AtMost || t.AtLeast > 0 && judged.Median < t.AtLeast
	return r
}

func alone(work, unit string, s samples, atMost float64) result {
	return compare(work, unit, map[string]samples{thePolicer: s}, "", target{AtMost: atMost})
}

// linearity sets the cost of a rule in a large policy against that in a tenth of it.
func linearity(work, unit string, large, small samples) result {
	const tenth, nearlyLinear = "at 10,000", 1.5
	return compare(work, unit, map[string]samples{thePolicer: large, tenth: small}, tenth, target{AtMost: nearlyLinear})
}

var headings = [...]string{"policer (range)", "ratio (range)", "target", "others"}

// cells are the texts under the headings.
func (r *result) cells() [len(headings)]string {
	var ratio string
	if r.Ratio != nil {
		ratio = r.Ratio.text("× "+r.Against, func(value float64) string { return fmt.Sprintf("%.2f", value) })
	}
	var others []string
	for _, name := range slices.Sorted(maps.Keys(r.Figures)) {
		if name != thePolicer {
			others = append(others, name+" "+number(r.Figures[name].Median))
		}
	}
	return [...]string{r.Figures[thePolicer].text(r.Unit, number), ratio, r.verdict(), strings.Join(others, ", ")}
}

func (f figure) text(unit string, format func(float64) string) string {
	text := format(f.Median) + " " + unit
	if least, most := format(f.Least), format(f.Most); least != most {
		text += " (" + least + " to " + most + ")"
	}
	return text
}

func (r *result) verdict() string {
	outcome := "met"
	if r.Missed {
		outcome = "MISSED"
	}
	switch {
	case r.Target.AtLeast > 0 && r.Target.AtMost == 0:
		return fmt.Sprintf("≥ %g: %s", r.Target.AtLeast, outcome)
	case r.Target.AtLeast > 0:
		return fmt.Sprintf("%g to %g: %s", r.Target.AtLeast, r.Target.AtMost, outcome)
	case r.Target.AtMost > 0:
		return fmt.Sprintf("≤ %.4g: %s", math.Round(r.Target.AtMost*100)/100, outcome)
	}
	return ""
}

// number keeps three digits, and more only before the point.
func number(value float64) string {
	if math.Abs(value) >= 1000 {
		return fmt.Sprintf("%.0f", value)
	}
	rounded, _ := strconv.ParseFloat(fmt.Sprintf("%.3g", value), 64) // reads what fmt wrote
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}
