package loader

import (
	"cmp"

	"github.com/xdp-policer/policer/loader/internal/compile"
	"github.com/xdp-policer/policer/loader/internal/instance"
	"github.com/xdp-policer/policer/loader/internal/lists"
	"github.com/xdp-policer/policer/loader/internal/record"
	"github.com/xdp-policer/policer/policy"
)

// Memory returns about how much kernel memory a valid policy takes on this
// machine, apart from its classifier, or an error if that is over the limit.
// maxFlows is as in [Options]. It needs no privileges.
func Memory(p *policy.Policy, maxFlows uint32) (uint64, error) {
	cpus, err := possibleCPUs()
	if err != nil {
		return 0, err
	}
	plan, err := compile.New(&record.Record{Policy: p, MaxFlows: cmp.Or(maxFlows, policy.DefaultMaxFlows)}, compile.Host{CPUs: cpus}, nil)
	if err != nil {
		return 0, err
	}
	return plan.Memory + lists.FootprintOf(p, cmp.Or(maxFlows, policy.DefaultMaxFlows)), nil
}

func checkSize(r *record.Record) error {
	cpus, err := possibleCPUs()
	if err != nil {
		return err
	}
	return instance.Check(r, compile.Host{CPUs: cpus})
}
