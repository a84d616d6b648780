package policy

import (
	"strings"
	"testing"
)

func TestWhatAShaperCannotHave(t *testing.T) {
	for text, want := range map[string]string{
		"rules: [{name: a, rate: 1mbit, exceed: delay, fair: src}]":                                 "a: fair: picks packets to refuse",
		"groups: [{name: g, rate: 1mbit, fair: dst}]\nrules: [{name: a, parent: g, exceed: delay}]": "g: fair: picks packets to refuse",
		"rules: [{name: a, rate: 1000000.000001bit, burst: 1000, exceed: delay}]":                   "rounder rate",
	} {
		_, err := Parse("f", strings.NewReader(text))
		wantError(t, text, err, "f:1: ", want)
	}
	mustParse(t, "rules: [{name: a, rate: 999999999989bit, exceed: delay, max-delay: 5s}]")
}
