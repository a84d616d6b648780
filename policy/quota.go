package policy

import (
	"strconv"
	"strings"
)

const secondsInDay = 86400

var (
	// quotaPeriods are in seconds. Of two that suit a rate equally, the first is printed.
	quotaPeriods = []scale{
		{"day", secondsInDay}, {"30day", 30 * secondsInDay}, {"7day", 7 * secondsInDay}, {"31day", 31 * secondsInDay},
		{"365day", 365 * secondsInDay}, {"hour", 3600}, {"min", 60},
	}
	decimalVolumes = []scale{{"TB", 1e12}, {"GB", 1e9}, {"MB", 1e6}}
	binaryVolumes  = []scale{{"TiB", 1 << 40}, {"GiB", 1 << 30}, {"MiB", 1 << 20}}

	calendarDays = map[string]uint64{"week": 7, "wk": 7, "month": 30, "mo": 30, "year": 365, "yr": 365}
)

// formatAsQuota writes a rate as the roundest volume in a usual period, or as nothing if
// none has three digits or fewer. A Rate does not keep its spelling, so this is the likeliest one.
func formatAsQuota(tokensPerSecond fraction, unit Unit) (text string) {
	fewest := 4
	for _, period := range quotaPeriods {
		n := tokensPerSecond.times(whole(period.size))
		if n.den != 1 {
			continue
		}
		for _, volume := range volumesOf(n.num, unit) {
			number, _ := cutDecimal(volume)
			if digits := len(strings.Trim(strings.Replace(number, ".", "", 1), "0")); digits < fewest {
				text, fewest = volume+"/"+period.name, digits
			}
		}
	}
	return text
}

// volumesOf lists the ways to write some packets, or a megabyte or more.
func volumesOf(n uint64, unit Unit) (volumes []string) {
	if unit == Packets {
		return []string{strconv.FormatUint(n, 10)}
	}
	for _, s := range decimalVolumes {
		if n >= s.size {
			volumes = append(volumes, formatDecimal(n, s.size)+s.name)
			break
		}
	}
	if text := formatWhole(n, binaryVolumes); text != "" {
		volumes = append(volumes, text)
	}
	return volumes
}

// inDays rewrites a period such as "month" or "2 weeks", and is empty for any other.
func inDays(period string) string {
	number, unit := cutDecimal(strings.ToLower(strings.TrimSpace(period)))
	days := calendarDays[strings.TrimSuffix(strings.TrimSuffix(unit, "s"), "ly")]
	if days == 0 {
		return ""
	}
	if count, err := strconv.ParseUint(number, 10, 16); err == nil {
		days *= count
	}
	return strconv.FormatUint(days, 10) + "day"
}
