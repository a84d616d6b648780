package main

import (
	"fmt"
	"maps"
	"slices"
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
	return figure{Median: sorted[len(s)/2], Least: sorted[0], Most: sorted[len(s)-1]}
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
	// AtMost is the target: for the ratio, if there is one.
	AtMost float64 `json:"at_most,omitzero"`
	Missed bool    `json:"missed"`
}

// comparison sets the policer against another contender, or against none if that is "".
func comparison(section, work, unit string, all map[string]samples, against string, atMost float64) result {
	r := result{Section: section, Work: work, Unit: unit, Figures: map[string]figure{}, Against: against, AtMost: atMost}
	for name, s := range all {
		r.Figures[name] = s.figure()
	}
	judged := r.Figures[thePolicer]
	if against != "" {
		ratios := slices.Clone(all[thePolicer])
		for i := range ratios {
			ratios[i] /= all[against][i]
		}
		judged = ratios.figure()
		r.Ratio = &judged
	}
	r.Missed = atMost > 0 && judged.Median > atMost
	return r
}

func measure(section, work, unit string, s samples, atMost float64) result {
	return comparison(section, work, unit, map[string]samples{thePolicer: s}, "", atMost)
}

const lineFormat = "%-50s %-24s %-30s %-13s %s"

func (r *result) String() string {
	own := r.Figures[thePolicer]
	value := number(own.Median) + " " + r.Unit
	if own.Least != own.Most {
		value += fmt.Sprintf(" (%s-%s)", number(own.Least), number(own.Most))
	}
	var ratio, target string
	if r.Ratio != nil {
		ratio = fmt.Sprintf("%.2f × %s (%.2f-%.2f)", r.Ratio.Median, r.Against, r.Ratio.Least, r.Ratio.Most)
	}
	if r.AtMost > 0 {
		target = fmt.Sprintf("%.3g %s", r.AtMost, map[bool]string{false: "met", true: "MISSED"}[r.Missed])
	}
	var others []string
	for _, name := range slices.Sorted(maps.Keys(r.Figures)) {
		if name != thePolicer {
			others = append(others, name+" "+number(r.Figures[name].Median))
		}
	}
	return strings.TrimSpace(fmt.Sprintf(lineFormat, r.Work, value, ratio, target, strings.Join(others, ", ")))
}

func number(value float64) string {
	if value >= 100 {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%.3g", value)
}
