package cli

import (
	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/loader"
)

func newRestoreCommand() *cobra.Command {
	var only []string
	cmd := &cobra.Command{
		Use:   "restore DEV FILE",
		Short: "Put a saved state into the policy in force",
		Long: `Restore puts what save wrote, here or on another host, into the rules, groups and lists
of the same names, and says what had no place. FILE may be - for standard input.

The time since the save counts: bans and timed entries end when they would have, and
buckets refill. It only tightens buckets and raises counters, so it can be repeated.
A file that is cut off or damaged changes nothing.`,
		Example: `  policer restore eth0 /var/lib/policer/eth0.state
  ssh other policer save eth0 | policer restore eth0 - --only lists,bans,regulars`,
		ValidArgsFunction: completeDeviceThen(cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)),
		Args:              operands("DEV", "FILE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("only") && len(only) == 0 {
				return usagef("--only is empty: name some parts, or leave it out")
			}
			_, from, err := openInput(cmd, args[1], "saved state")
			if err != nil {
				return err
			}
			defer from.Close()
			restored, err := loader.Restore(args[0], from, only...)
			if err != nil {
				return err
			}
			return reportRestore(cmd, "", restored)
		},
	}
	cmd.Flags().StringSliceVar(&only, "only", nil, "restore only these `parts`: lists, bans, regulars, buckets, counters")
	completeFlag(cmd, "only", "lists", "bans", "regulars", "buckets", "counters")
	return cmd
}

func reportRestore(cmd *cobra.Command, prefix string, restored *loader.Restored) error {
	summary, leftOut := report.Restored(restored)
	for _, line := range leftOut {
		remark(cmd, "%s%s", prefix, line)
	}
	return printLines(cmd, prefix+summary)
}
