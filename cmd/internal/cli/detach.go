package cli

import (
	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/loader"
)

func newDetachCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "detach DEV",
		Short: "Take the policer off a device",
		Long: `Detach takes the policer off one hook, DEV or DEV:egress, with its policy, buckets
and counters. It also succeeds on a hook that has none. Other tools' programs are
left alone. Of several devices that share a policer, those not named keep it.`,
		Example: `  policer show eth0 > eth0.yaml   # to keep the policy
  policer detach eth0`,
		Args:              operands("DEV"),
		ValidArgsFunction: completeDevices,
		RunE:              func(_ *cobra.Command, args []string) error { return loader.Detach(args[0]) },
	}
}
