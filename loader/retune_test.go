package loader_test

import (
	"errors"
	"reflect"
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
