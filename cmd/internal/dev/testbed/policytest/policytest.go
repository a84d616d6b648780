// Package policytest reads the policies of tests, and checks what is said of them.
package policytest

import (
	"slices"
	"strings"
	"testing"

	"github.com/xdp-policer/policer/policy"
)

// Parse ends the test if the policy is invalid.
func Parse(t testing.TB, text string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse("policy", strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// WantLines wants each line to hold its phrase.
func WantLines(t testing.TB, lines []string, phrases ...string) {
	t.Helper()
	if !slices.EqualFunc(lines, phrases, strings.Contains) {
		t.Errorf("got %q, want %q", lines, phrases)
	}
}
