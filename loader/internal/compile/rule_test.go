package compile

import (
	"strings"
	"testing"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/record"
	"github.com/xdp-policer/policer/policy"
)

func TestCommonRulesHaveARoute(t *testing.T) {
	for _, keys := range []string{
		"per: src", "per: dst", "per: flow, match: {family: ipv4}", "per: [src, dst]", "per: [dst, dport]",
		"per: src, peak-rate: 2pps", "per: src, algorithm: fixed-window, window: 1s", "excess-burst: 5",
	} {
		p, err := policy.Parse("f", strings.NewReader("rules: [{name: r, rate: 1pps, "+keys+"}]"))
		if err != nil {
			t.Fatal(err)
		}
		plan, err := New(&record.Record{Policy: p, MaxFlows: 1}, Host{CPUs: 1}, nil)
		if err != nil || abi.CRoute(plan.Rules[0].Route) == abi.CRouteROUTE_NONE {
			t.Errorf("%s takes the general route (error %v)", keys, err)
		}
	}
}
