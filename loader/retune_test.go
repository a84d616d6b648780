package loader_test

import (
	"errors"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/xdp-policer/policer/policy"
)

// The names clash with each other's beginnings and with the record's own words.
const retunable = `
malformed: pass
groups:
- {name: link, rate: 10gbit}
- {name: group, per: src/24/48, rate: 1gbit, parent: link}
rules:
- {name: rule, match: {dport: 1}}
- {name: a1, match: {dport: 2}, per: src, rate: 1mbit}
- {name: a, match: {dport: 3}, rate: 1mbit, parent: group}
- {name: pass, match: {dport: 4}, rate: 1mbit, guarantee: 1kbit, parent: link}
- {name: "65536", match: {dport: 5}, per: flow, rate: 1mbit, peak-rate: 1gbit}
- {name: trial, match: {dport: 6}, rate: 1mbit, algorithm: sliding-window, window: 1s}
`

func setting(text string) func(*policy.Rule) error {
	key, value, _ := strings.Cut(text, "=")
	return func(r *policy.Rule) error {
		if value == "" {
			return r.Unset(key)
		}
		return r.Set(key, value)
	}
}

func TestRetuneLeavesWhatUpdateLeaves(t *testing.T) {
	limits := strings.Fields("rate=2mbit rate=123456789bit rate=1mbit burst=9000 burst=50ms burst=")
	others := strings.Fields(`rate=5pps rate= rate=20% peak-rate=2gbit peak-rate= guarantee=2kbit guarantee= window=2s overhead=24
		observe=true observe= conform=drop exceed=ecn exceed= overflow=drop max-flows=64 per=dst parent=link parent=nobody dport=9`)
	p := policyOf(t, retunable)
	retuned, updated := newSimulator(t, p, 0), newSimulator(t, p, 0)
	random := rand.New(rand.NewPCG(1, 2))
	var quick, slow, invalid int
	for step := range uint64(120) {
		var text strings.Builder
		_, err := p.WriteTo(&text)
		must(t, err)
		next := policyOf(t, text.String())
		list := [][]policy.Rule{next.Rules, next.Rules, next.Groups}[random.IntN(3)]
		rule, edits := &list[random.IntN(len(list))], [][]string{limits, limits, others}[random.IntN(3)]
		edit := edits[random.IntN(len(edits))]
		must(t, setting(edit)(rule))

		want := updated.Apply(step, next)
		got := retuned.Retune(step, rule.Name, setting(edit))
		switch {
		case errors.Is(got, errors.ErrUnsupported):
			slow++
			got = retuned.Apply(step, next)
		case got == nil:
			quick++
		default:
			invalid++
		}
		if (got == nil) != (want == nil) || got != nil && got.Error() != want.Error() {
			t.Fatalf("%s %s: got %v, want %v", rule.Name, edit, got, want)
		}
		if got, want := retuned.Published(), updated.Published(); got != want {
			t.Fatalf("%s %s: got\n%s\nwant\n%s", rule.Name, edit, got, want)
		}
		if want == nil {
			p = next
		}
	}
	if quick < 50 || slow < 3 || invalid < 3 {
		t.Errorf("%d edits were retuned, %d left to Update and %d invalid: too few of a kind", quick, slow, invalid)
	}
}

func TestRetuneLeavesOtherEditsToUpdate(t *testing.T) {
	s := newSimulator(t, policyOf(t, retunable), 0)
	before := s.Published()
	for name, edit := range map[string]func(*policy.Rule) error{
		"absent": setting("rate=2mbit"),
		"rule":   setting("rate=2mbit"),
		"a1":     setting("dport=9"),
		"a":      setting("parent=link"),
		"pass":   func(r *policy.Rule) error { r.Name = "other"; return nil }, //nolint:unparam // Retune fixes the signature.
	} {
		if err := s.Retune(1, name, edit); !errors.Is(err, errors.ErrUnsupported) || s.Published() != before {
			t.Errorf("%s: got %v and\n%s", name, err, s.Published())
		}
	}
}
