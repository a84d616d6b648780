package loader_test

import (
	"testing"

	"github.com/xdp-policer/policer/loader"
)

const everyFeature = `
groups:
  - {name: top, rate: 1gbit}
  - {name: middle, rate: 100kpps, parent: top, guarantee: 10kpps}
  - {name: subnet, rate: 10mbit, per: src/24/48, parent: middle}
rules:
  - {name: unmetered, match: {dport: 22}}
  - {name: shared, match: {vlan: 5, length: 100-200}, rate: 1mbit, exceed: dscp af11 ecn pcp 1 mpls-tc 2}
  - {name: narrow, match: {icmp-type: 8}, per: src, rate: 10pps, overflow: drop}
  - {name: wide, match: {tcp-flags: "syn,!ack"}, per: flow, rate: 10pps, parent: subnet}
  - {name: rfc2697, match: {dscp: af11}, per: dst, rate: 1mbit, excess-burst: 1mb, color-aware: true}
  - {name: rfc2698, match: {fragment: true}, rate: 1mbit, peak-rate: 2mbit, parent: top, guarantee: 1kbit}
  - {name: rfc4115, match: {sport: 53}, rate: 1mbit, excess-rate: 2mbit, observe: true}
  - {name: fixed, match: {family: other}, rate: 10pps, algorithm: fixed-window, window: 1s}
  - {name: sliding, per: src, rate: 10pps, algorithm: sliding-window, window: 1s}
`

//kernels:chosen
func TestEveryFeatureLeavesHalfTheVerifiersBudget(t *testing.T) {
	needKernel(t)
	const budget = 1_000_000
	p := policyOf(t, everyFeature)
	s, err := loader.NewLargestSimulator(p)
	must(t, err)
	defer s.Close()
	info, err := s.Program().Info()
	must(t, err)
	used, known := info.VerifiedInstructions()
	t.Logf("the verifier followed %d instructions", used)
	if !known || used > budget/2 {
		t.Errorf("that is more than half of its %d", budget)
	}
}
