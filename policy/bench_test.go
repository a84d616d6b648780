package policy

import (
	"fmt"
	"testing"
)

// Every edit of a device reads, validates and stores each of its rules, so these
// three decide how long an edit of a large policy takes.

const benchRules = 100_000

func hostRules(b *testing.B) *Policy {
	p := &Policy{Rules: make([]Rule, benchRules)}
	for i := range p.Rules {
		r := &p.Rules[i]
		r.Name = fmt.Sprint("customer-", i)
		if r.Set("dst", fmt.Sprintf("10.%d.%d.%d", i>>16, i>>8&255, i&255)) != nil || r.Set("rate", fmt.Sprint(10+i%90, "mbit")) != nil {
			b.Fatal("a rule is invalid")
		}
	}
	return p
}

func BenchmarkSet(b *testing.B) {
	var r Rule
	for b.Loop() {
		for range benchRules {
			if r.Set("dst", "10.1.200.30") != nil || r.Set("rate", "75mbit") != nil {
				b.Fatal("a value is invalid")
			}
		}
	}
}

func BenchmarkValidate(b *testing.B) {
	p := hostRules(b)
	for b.Loop() {
		if err := p.Validate(); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkSettings(b *testing.B) {
	p := hostRules(b)
	for b.Loop() {
		for i := range p.Rules {
			p.Rules[i].Settings()(func(_, _ string) bool { return true })
		}
	}
}
