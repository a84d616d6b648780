package loader_test

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

func TestRetuneMakesOnlyWhatAMapUpdateCan(t *testing.T) {
	enterNamespace(t)
	rule := func(rate string) *policy.Policy { return policyOf(t, "rules: [{name: a, per: src, rate: "+rate+"}]") }
	_, err := loader.Apply(device, rule("1mbit"), loader.Options{})
	must(t, err)
	for _, c := range []struct {
		name, key, value string
		want             error
	}{{"a", "rate", "2mbit", nil}, {"absent", "rate", "3mbit", errors.ErrUnsupported}, {"a", "dport", "9", errors.ErrUnsupported}} {
		_, err := loader.Retune(device, c.name, func(r *policy.Rule) error { return r.Set(c.key, c.value) })
		if got := open(t).Policy.Rules; !errors.Is(err, c.want) || !reflect.DeepEqual(got, rule("2mbit").Rules) {
			t.Errorf("%+v: got %v and %+v", c, err, got)
		}
	}
}

func TestRetuneOfALargePolicyLeavesWhatApplyLeaves(t *testing.T) {
	enterNamespace(t)
	var text strings.Builder
	text.WriteString("groups:\n- {name: link, rate: 10gbit}\n- {name: tower, rate: 1gbit, fair: children, parent: link}\nrules:\n")
	for i := range 1100 {
		fmt.Fprintf(&text, "- {name: r%d, match: {dport: %[1]d}, rate: 10mbit, parent: tower, weight: %d}\n", i, 1+i%3)
	}
	want := policyOf(t, text.String())
	_, err := loader.Apply(device, want, loader.Options{})
	must(t, err)
	for _, c := range []struct {
		rule       int
		key, value string
		decoded    int
	}{{2, "rate", "123456789bit", 1}, {2, "rate", "1mbit", 1}, {1099, "burst", "9000", 1}, {0, "weight", "7", 1100}} {
		edit := func(r *policy.Rule) error { return r.Set(c.key, c.value) }
		must(t, edit(&want.Rules[c.rule]))
		change, err := loader.Retune(device, want.Rules[c.rule].Name, edit)
		must(t, err)
		expectEqual(t, "rules decoded", len(change.After.Rules), c.decoded)
		if view := open(t); !reflect.DeepEqual(view.Policy.Rules, want.Rules) || !view.IsAsCompiled(t) {
			t.Fatalf("%+v left other rules than the whole policy would", c)
		}
		last, err := loader.OpenRule(device, "r1099")
		must(t, err)
		expectEqual(t, "the last rule's burst", last.Policy.Rules[0].Burst, want.Rules[1099].Burst)
		last.Close()
	}
}
