package cli

import (
	"fmt"
	"net/netip"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

func newResetCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "reset DEV RULE [ADDRESS]",
		Short: "Lift bans and refill buckets",
		Long: `Reset refills the buckets of a rule or group, and lifts its bans. With an ADDRESS,
which may be a prefix, it does so only for the flows that hold that address as their
source or destination. The policy and the counters stay as they are.`,
		Example:           "  policer reset eth0 ssh 198.51.100.7\n  policer reset eth0 ssh",
		ValidArgsFunction: completeDeviceThen(completeNames),
		Args:              operands("DEV", "RULE", "[ADDRESS]"),
		RunE: func(cmd *cobra.Command, args []string) error {
			var only policy.Rule
			if len(args) > 2 {
				if err := only.Set("src", args[2]); err != nil || len(only.Match.Src) == 0 {
					return usagef("%q is not an address: write it like 198.51.100.7, 2001:db8::1 or 198.51.100.0/24", args[2])
				}
			}
			return reset(cmd, args[0], args[1], only.Match.Src)
		},
	}
}

func reset(cmd *cobra.Command, device, name string, addresses []netip.Prefix) error {
	flows, bans, err := loader.Reset(device, name, addresses...)
	if err != nil {
		return err
	}
	if bans > 0 {
		noteListedBans(cmd, device, name)
	}
	return printLines(cmd, fmt.Sprintf("refilled %s and lifted %s", english.Plural(flows, "bucket", ""), english.Plural(bans, "ban", "")))
}
