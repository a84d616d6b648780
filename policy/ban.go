package policy

import (
	"strings"
	"time"
)

// banSyntax also takes bare seconds, as fail2ban passes them, and weeks.
var banSyntax = syntax[time.Duration]{
	parse: parseBan, format: formatDuration, pattern: decimalPattern + "(" + timePattern + "|w|weeks?)?",
	least: 1, most: int64(year / time.Second),
}

func parseBan(text string) (time.Duration, *Error) {
	number, unit := cutDecimal(text)
	size := map[string]time.Duration{"": time.Second, "w": 7 * day, "week": 7 * day, "weeks": 7 * day}[strings.ToLower(unit)]
	n, isNumber := parseDecimal(number)
	if size == 0 || !isNumber {
		return parseDuration(text)
	}
	if ambiguous := checkPoint(text); ambiguous != nil {
		return 0, ambiguous
	}
	return wholeNanoseconds(n.times(whole(uint64(size))), text)
}

var banIntoSyntax = syntax[string]{
	pattern: "@?" + namePattern,
	parse: func(text string) (string, *Error) {
		name := strings.TrimPrefix(text, "@")
		return name, checkName(name)
	},
	format: func(name string) string {
		if name == "" {
			return ""
		}
		return "@" + name
	},
}
