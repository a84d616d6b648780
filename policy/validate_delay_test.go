package policy

import (
	"strings"
	"testing"
)

func TestWhatAShaperCannotHave(t *testing.T) {
	for text, want := range map[string]string{
		"rules: [{name: a, rate: 1pps, exceed: delay, fair: 'src,dst'}]":                            "either src or dst",
		"rules: [{name: a, rate: 1pps, exceed: delay, fair: flow}]":                                 "either src or dst",
		"rules: [{name: a, rate: 1pps, exceed: delay, fair: dst, queue: fifo}]":                     "order of arrival",
		"rules: [{name: a, rate: 1pps, exceed: delay, fair: src, remember: 1h}]":                    "all hosts alike",
		"groups: [{name: g, rate: 1mbit, fair: dst}]\nrules: [{name: a, parent: g, exceed: delay}]": "g: fair: picks packets to refuse",
		"rules: [{name: a, rate: 1000000.000001bit, burst: 1000, exceed: delay}]":                   "rounder rate",
	} {
		_, err := Parse("f", strings.NewReader(text))
		wantError(t, text, err, "f:1: ", want)
	}
	mustParse(t, "rules: [{name: a, rate: 999999999989bit, exceed: delay, max-delay: 5s}]")
}
