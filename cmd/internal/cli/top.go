package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/cmd/internal/top"
)

const shortestInterval = 100 * time.Millisecond

func newTopCommand() *cobra.Command {
	var (
		interval time.Duration
		count    int
		rule     string
	)
	cmd := &cobra.Command{
		Use:   "top DEV",
		Short: "Watch each rule's rates and the most refused flows",
		Long: `Top shows what each rule passes, marks and drops a second, how much of its limit and
its flow table it uses, and which flows are refused most.

Keys: arrows, PgUp, PgDn, Home and End scroll; s sorts; r reverses; u changes the
unit; q quits. With --count, or when not on a terminal, it prints plain snapshots.`,
		Example:           "  policer top eth0\n  policer top eth0 --interval 10s --count 6 > minute.log",
		Args:              operands("DEV"),
		ValidArgsFunction: completeDevices,
		RunE: interruptible(func(cmd *cobra.Command, args []string) error {
			if interval < shortestInterval {
				return usagef("--interval %s is too short: give %s or more", interval, shortestInterval)
			}
			if count < 0 {
				return usagef("--count %d is negative: give a number of snapshots", count)
			}
			if out := cmd.OutOrStdout(); count > 0 || !isTerminal(out) {
				return top.Print(cmd.Context(), out, top.Subject{Device: args[0], Rule: rule}, interval, count)
			}
			return top.Show(cmd.Context(), cmd.OutOrStdout(), top.Subject{Device: args[0], Rule: rule}, interval)
		}),
	}
	cmd.Flags().DurationVar(&interval, "interval", time.Second, "`TIME` between readings")
	cmd.Flags().IntVar(&count, "count", 0, "print `N` plain snapshots and exit")
	addRuleFlag(cmd, &rule)
	return cmd
}
