package report

import (
	"errors"
	"strings"
	"testing"

	"github.com/xdp-policer/policer/policy"
)

func TestRefusedBySelfGoesByTheRulesWorstOutcome(t *testing.T) {
	packets := func(n uint64) policy.Counter { return policy.Counter{Packets: n} }
	c := policy.RuleCounters{Exceed: packets(100), Violate: packets(30), Dropped: packets(10), RefusedByGroup: packets(1)}
	for keys, want := range map[string]uint64{"exceed: dscp af12": 99, "peak-rate: 2mbit": 29, "exceed: delay": 9} {
		var r policy.Rule
		key, value, _ := strings.Cut(keys, ": ")
		if err := errors.Join(r.Set("rate", "1mbit"), r.Set(key, value)); err != nil {
			t.Error(err)
		} else if got := RefusedBySelf(&r, &c); got != packets(want) {
			t.Errorf("%s: got %v, want %d", keys, got, want)
		}
	}
}
