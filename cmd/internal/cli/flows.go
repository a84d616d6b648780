package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/cmd/internal/flows"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

const flowsOnATerminal = 20

func newFlowsCommand() *cobra.Command {
	var (
		rule   string
		limit  int
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "flows DEV",
		Short: "List the flows that hold a bucket, most refused first",
		Long: `Flows lists each bucket that is not full, with its tokens left and the packets that
it has refused. A flow whose bucket has refilled is no longer listed, unless it is
banned: then the time left stands in place of its tokens. Refusals are exact
up to 512; above that they are estimates, marked with ~.`,
		Example:           "  policer flows eth0\n  policer flows eth0 --rule dns --limit 100 --json",
		Args:              operands("DEV"),
		ValidArgsFunction: completeDevices,
		RunE: func(cmd *cobra.Command, args []string) error {
			if limit < 0 {
				return usagef("--limit %d is negative: give a number of flows, or 0 for all", limit)
			}
			if !cmd.Flags().Changed("limit") && !asJSON && isTerminal(cmd.OutOrStdout()) {
				limit = flowsOnATerminal
			}
			list, err := listFlows(args[0], rule, limit)
			switch {
			case err != nil:
				return err
			case asJSON:
				return list.WriteJSON(cmd.OutOrStdout())
			case list.Total == 0:
				remark(cmd, "no flow holds a bucket: all have refilled, or none has had a packet")
				return nil
			}
			if err = list.WriteText(cmd.OutOrStdout()); err == nil && list.Len() < list.Total {
				remark(cmd, "%d of %d flows; --limit 0 lists all", list.Len(), list.Total)
			}
			return err
		},
	}
	addRuleFlag(cmd, &rule)
	cmd.Flags().IntVar(&limit, "limit", 0, fmt.Sprintf("list at most `N` flows, or all with 0 (default %d in a table on a terminal, else all)", flowsOnATerminal))
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON list")
	return cmd
}

func listFlows(device, rule string, limit int) (*flows.List, error) {
	p, err := loader.OpenRule(device, rule)
	if err != nil {
		return nil, err
	}
	defer p.Close()
	return flows.Collect(p.Flows, flows.Metered(p.Policy, func(r *policy.Rule) bool { return rule == "" || r.Name == rule }), limit)
}
