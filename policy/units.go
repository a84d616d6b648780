package policy

import (
	"math"
	"strconv"
	"strings"
	"time"
)

const (
	day  = 24 * time.Hour
	year = 365 * day
)

type scale struct {
	name string
	size uint64
}

var (
	// The scales that are printed, largest first.
	decimalScales = []scale{{"t", 1e12}, {"g", 1e9}, {"m", 1e6}, {"k", 1e3}}
	sizeScales    = []scale{{"GB", 1e9}, {"GiB", 1 << 30}, {"MB", 1e6}, {"MiB", 1 << 20}, {"kB", 1e3}, {"KiB", 1 << 10}, {"B", 1}}
	timeScales    = []scale{
		{"day", uint64(day)}, {"hour", uint64(time.Hour)}, {"min", uint64(time.Minute)},
		{"s", 1e9}, {"ms", 1e6}, {"us", 1e3}, {"ns", 1},
	}

	multipliers = map[string]uint64{
		"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12,
		"ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40,
	}
	timeUnits = map[string]time.Duration{
		"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "ms": time.Millisecond,
		"s": time.Second, "sec": time.Second, "second": time.Second, "seconds": time.Second,
		"m": time.Minute, "min": time.Minute, "minute": time.Minute, "minutes": time.Minute,
		"h": time.Hour, "hr": time.Hour, "hour": time.Hour, "hours": time.Hour,
		"d": day, "day": day, "days": day,
	}
)

const (
	decimalPattern = `([0-9]+\.?[0-9]*|\.[0-9]+) *`
	scalePattern   = `((k|m|g|t)i?)?`
	timePattern    = `(ns|us|ms|s|sec|seconds?|m|min|minutes?|h|hr|hours?|d|days?)`
	periodPattern  = ` */ *(` + decimalPattern + `)?` + timePattern
)

var (
	durationSyntax = syntax[time.Duration]{parse: parseDuration, format: formatDuration, pattern: decimalPattern + timePattern}
	burstSyntax    = syntax[Burst]{
		parse: parseBurst, format: Burst.String, most: math.MaxInt64,
		pattern: decimalPattern + "(" + scalePattern + "(b|bytes?|bits?)?|" + timePattern + ")",
	}
	rateSyntax = syntax[Rate]{
		parse: parseRate, format: Rate.String,
		pattern: decimalPattern + "(" + scalePattern + "(bits?(" + periodPattern + ")?|(B|bytes?)" + periodPattern + "|pps)|(packets?)?" + periodPattern + "|%)",
	}
)

// checkPoint refuses a number such as 1.000, in which the point may as well group thousands.
// With a larger unit, three decimals are how programs print a fraction.
func checkPoint(text string) *Error {
	number, unit := cutDecimal(text)
	integer, decimals, _ := strings.Cut(number, ".")
	if len(decimals) != 3 || integer == "" || len(integer) > 3 || integer[0] == '0' || strings.Contains(decimals, ".") {
		return nil
	}
	unit, _, _ = strings.Cut(strings.ToLower(unit), "/")
	size, counts := multiplierOf(strings.TrimSpace(unit), "bit", "bits", "b", "byte", "bytes", "pps", "packet", "packets", "")
	if counts && size == 1 || decimals == "000" && (counts && size <= 1<<10 || unit == "ms") {
		fraction := strings.TrimSuffix(strings.TrimRight(number, "0"), ".")
		if fraction == number {
			fraction += "0"
		}
		return errorf("%s is ambiguous, since a point can also group thousands: write %s or %s", quote(text), integer+decimals, fraction)
	}
	return nil
}

// multiplierOf reads a lower-case unit such as "kbit": a prefix, then one of the bases.
func multiplierOf(unit string, bases ...string) (uint64, bool) {
	for _, base := range bases {
		if prefix, ok := strings.CutSuffix(unit, base); ok {
			if m, ok := multipliers[strings.TrimSpace(prefix)]; ok {
				return m, true
			}
		}
	}
	return 0, false
}

// bytesIn returns the size of a lower-case unit such as "kib" or "mbit".
func bytesIn(unit string) (fraction, bool) {
	if m, ok := multiplierOf(unit, "bit", "bits"); ok {
		return ratio(m, 8), true
	}
	m, ok := multiplierOf(unit, "b", "byte", "bytes")
	return whole(m), ok
}

// nanosecondsIn reads a time such as "1.5s".
func nanosecondsIn(text string) (fraction, bool) {
	number, unit := cutDecimal(text)
	n, isNumber := parseDecimal(number)
	size, isTime := timeUnits[strings.ToLower(unit)]
	return n.times(whole(uint64(size))), isNumber && isTime
}

func parseDuration(text string) (time.Duration, *Error) {
	ns, ok := nanosecondsIn(text)
	switch ambiguous := checkPoint(text); {
	case ambiguous != nil && ok:
		return 0, ambiguous
	case !ok:
		return 0, errorf("%s is not a time: write it like 100ms, 2s, 5min, 1hour or 1day", quote(text))
	}
	return wholeNanoseconds(ns, text)
}

func wholeNanoseconds(ns fraction, text string) (time.Duration, *Error) {
	if ns.den != 1 || ns.num == 0 || ns.num > math.MaxInt64 {
		return 0, errorf("%s is out of range: use a whole number of nanoseconds, above zero and within a year", quote(text))
	}
	return time.Duration(ns.num), nil
}

func formatDuration(d time.Duration) string { return formatWhole(uint64(d), timeScales) }

// formatWhole writes n in the first scale that divides it, and zero as nothing.
func formatWhole(n uint64, scales []scale) string {
	if n == 0 {
		return ""
	}
	for _, s := range scales {
		if n%s.size == 0 {
			return strconv.FormatUint(n/s.size, 10) + s.name
		}
	}
	return ""
}

// formatScaled writes n exactly, with a decimal prefix if three decimals are enough.
func formatScaled(n uint64, unit string) string {
	for _, s := range decimalScales {
		if n >= s.size && n < 1000*s.size && n%(s.size/1000) == 0 && (s.size > 1000 || n%100 == 0) {
			return formatDecimal(n, s.size) + s.name + unit
		}
	}
	if text := formatWhole(n, decimalScales); text != "" {
		return text + unit
	}
	return strconv.FormatUint(n, 10) + unit
}

func parseBurst(text string) (Burst, *Error) {
	number, unit := cutDecimal(text)
	unit = strings.ToLower(unit)
	n, isNumber := parseDecimal(number)
	size, isSize := bytesIn(unit)
	if m, ok := multipliers[unit]; ok {
		size, isSize = whole(m), true
	}
	_, isTime := timeUnits[unit]
	tokens := n.times(size)
	switch ambiguous := checkPoint(text); {
	case ambiguous != nil:
		return Burst{}, ambiguous
	case !isNumber || !isSize && !isTime:
		return Burst{}, errorf("%s is not a burst: write a plain number of packets or bytes (200), a size (64kB, 64KiB, 80kbit) or a time (100ms)", quote(text))
	case n == whole(0):
		return Burst{Zero: true}, nil
	case !isSize:
		d, err := parseDuration(text)
		return Burst{Time: d}, err
	case tokens.overflowed():
		return Burst{}, errorf("%s has too many digits: use a smaller or rounder burst", quote(text))
	case unit == "" && tokens.den != 1:
		return Burst{}, errorf("%s is not a whole number of packets or bytes: round it, or add a unit such as kB or s", quote(text))
	}
	return Burst{Tokens: tokens.roundUp(), InBytes: unit != ""}, nil
}

// String writes the burst as a policy file does. The default burst is empty.
func (b Burst) String() string {
	switch {
	case b.Zero:
		return "0"
	case b.Tokens == 0:
		return formatDuration(b.Time)
	case b.InBytes:
		return formatWhole(b.Tokens, sizeScales)
	}
	return strconv.FormatUint(b.Tokens, 10)
}
