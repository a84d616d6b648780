package review

import "testing"

func TestWarningsOnShaping(t *testing.T) {
	const link, fair = "groups: [{name: g, rate: 30mbit}]\n", "groups: [{name: g, rate: 30mbit, fair: children, burst: "
	const shaper = "{name: b, parent: g, exceed: delay}]"
	for text, want := range map[string]string{
		"rules: [{name: a, rate: 128kbit, exceed: delay}]":                                    "",
		"rules: [{name: a, rate: 1mbit, burst: 4000, fair: dst, exceed: delay}]":              "",
		"rules: [{name: a, rate: 64kbit, exceed: delay}]":                                     "189.25ms at 64kbit",
		"rules: [{name: a, rate: 1pps, exceed: delay, max-delay: 999ms}]":                     "raise max-delay",
		"rules: [{name: a, rate: 1pps, exceed: delay, max-delay: 1s}]":                        "",
		link + "rules: [{name: a, match: {dport: 1}, parent: g}, " + shaper:                   "a drops and b delays",
		link + "rules: [{name: a, match: {dport: 1}, parent: g, guarantee: 1mbit}, " + shaper: "",
		fair + "20ms}]\nrules: [" + shaper:                                                    "only 20 ms",
		fair + "200ms}]\nrules: [" + shaper:                                                   "",
		"groups: [{name: g, rate: 1mbit, burst: 1000}]\nrules: [" + shaper:                    "",
	} {
		wantWarning(t, text, Ethernet, want)
	}
}
