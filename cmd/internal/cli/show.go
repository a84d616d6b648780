package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

func newShowCommand() *cobra.Command {
	var rule string
	cmd := &cobra.Command{
		Use:   "show DEV",
		Short: "Print the policy that a device enforces",
		Long: `Show reads the policy from the kernel and prints it as a file that apply accepts
unchanged. Comments give the size of each burst that is a default or a time.`,
		Example:           "  policer show eth0 > /etc/policer/eth0.yaml",
		Args:              operands("DEV"),
		ValidArgsFunction: completeDevices,
		RunE: func(cmd *cobra.Command, args []string) error {
			p, err := loader.OpenRule(args[0], rule)
			if err != nil {
				return err
			}
			defer p.Close()
			if p.Device.Unconfirmed {
				remindToConfirm(cmd, p.Device.Hook(), p.Device.ConfirmIn.Round(time.Second))
			}
			announceObserving(cmd, p.Device)
			if room := p.Device.MaxFlows; room != policy.DefaultMaxFlows {
				remark(cmd, "note: %s has --max-flows %d, which the file does not hold", p.Device.Hook(), room)
			}
			_, err = p.Policy.WriteTo(cmd.OutOrStdout())
			return err
		},
	}
	addRuleFlag(cmd, &rule)
	return cmd
}
