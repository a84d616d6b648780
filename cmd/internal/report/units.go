// Package report writes numbers, tables and flow keys for people to read.
package report

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"

	"github.com/xdp-policer/policer/policy"
)

// scaled returns three significant digits of a value and their SI prefix.
func scaled(value float64) (digits, prefix string) {
	if value < 1 {
		return humanize.FtoaWithDigits(value+0.005, 2), ""
	}
	// What rounds to 1000 moves up, so that 999,999 becomes 1M.
	prefixes := [...]string{"", "k", "M", "G", "T", "P", "E"}
	i := 0
	for ; value >= 999.5 && i+1 < len(prefixes); i++ {
		value = max(value/1000, 1)
	}
	return strconv.FormatFloat(value, 'g', 3, 64), prefixes[i]
}

// Count is exact below 100,000 and short above: "12,345", "1.23M".
func Count(n uint64) string {
	switch {
	case n < 1000:
		return strconv.FormatUint(n, 10)
	case n < 100_000:
		return humanize.Comma(int64(n))
	}
	return short(n)
}

// Estimate writes a count that is not exact: "~12.3k".
func Estimate(n uint64) string { return "~" + short(n) }

func short(n uint64) string {
	digits, prefix := scaled(float64(n))
	return digits + prefix
}

// Size writes an amount of traffic in powers of 1000: "1.5 MB".
func Size(bytes uint64) string {
	digits, prefix := scaled(float64(bytes))
	return digits + " " + prefix + "B"
}

// Memory writes an amount of memory in powers of 1024: "4.1 MiB".
func Memory(bytes uint64) string { return humanize.IBytes(bytes) }

// Rate writes a measured rate as a policy would: "1.5mbit", "20kpps".
func Rate(tokensPerSecond float64, unit policy.Unit) string {
	suffix := "pps"
	if unit == policy.Bytes {
		tokensPerSecond, suffix = 8*tokensPerSecond, "bit"
	}
	digits, prefix := scaled(tokensPerSecond)
	return digits + strings.ToLower(prefix) + suffix
}

// PerSecond returns a configured rate in tokens a second, or 0 for no rate. A share
// of the link gives a figure that compares only with other shares.
func PerSecond(r policy.Rate) float64 {
	if r.Den == 0 {
		return 0
	}
	return float64(r.Num) * float64(time.Second) / float64(r.Den)
}

// Percent never rounds to 0% or 100%, since "none" and "all" mean more than that.
func Percent(part, whole uint64) string {
	share := 100 * float64(part) / float64(whole)
	switch {
	case part == 0:
		return "0%"
	case part >= whole:
		return "100%"
	case share < 0.1:
		return "<0.1%"
	case share > 99.9:
		return ">99.9%"
	}
	return fmt.Sprintf("%.1f%%", share)
}

// Text replaces whatever a terminal would obey rather than show.
func Text(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return unicode.ReplacementChar
	}, s)
}

// Setting returns the text of one of a rule's keys, or "" if it is not given.
func Setting(r *policy.Rule, key string) string {
	for k, value := range r.Settings() {
		if k == key {
			return value
		}
	}
	return ""
}

// Limit sums up what a rule or group allows: "100pps per src", and with a second
// rate "10mbit to 20mbit" for a peak or "10mbit + 5mbit" for an excess.
func Limit(r *policy.Rule) string {
	limit := r.Rate.String()
	switch {
	case r.Meter() == policy.RFC2698:
		limit += " to " + r.PeakRate.String()
	case r.Meter() == policy.RFC4115:
		limit += " + " + r.ExcessRate.String()
	case limit != "":
	case r.Action(policy.Conform).Do == policy.Drop:
		return "block"
	default:
		return "-"
	}
	if r.Per != (policy.FlowKey{}) {
		limit += " per " + Setting(&policy.Rule{Per: r.Per}, "per")
	}
	if r.Ban != 0 {
		limit += ", ban " + Setting(&policy.Rule{Ban: r.Ban}, "ban")
	}
	if r.BanInto != "" {
		limit += " into @" + r.BanInto
	}
	if r.Fair != (policy.Fairness{}) {
		limit += " fair " + Setting(&policy.Rule{Fair: r.Fair}, "fair")
	}
	return limit
}
