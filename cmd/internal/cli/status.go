package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/cmd/internal/status"
	"github.com/xdp-policer/policer/loader"
)

func newStatusCommand() *cobra.Command {
	var (
		asJSON bool
		rule   string
	)
	cmd := &cobra.Command{
		Use:   "status [DEV]",
		Short: "Show what each rule has passed and dropped",
		Long: `Status shows the counters of every rule and group, on DEV or on each device in this
network namespace that has a policer. It points out what undermines a policy:
generic mode, VLAN offload, overflow, and rules that no packet has matched.`,
		Example:           "  policer status\n  policer status eth0 --json",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeDevices,
		RunE: func(cmd *cobra.Command, devices []string) (err error) {
			nothing := "no device in this network namespace has a policer"
			if len(devices) > 0 {
				nothing = report.Text(devices[0]) + " has no policer"
				if _, err := loader.Lookup(devices[0]); err != nil {
					return err
				}
				devices = hooksOf(devices[0])
			} else if devices, err = loader.Devices(); err != nil {
				return err
			}
			all, unread := status.ReadEach(devices, rule)
			switch {
			case len(all) == 0 && unread != nil:
			case asJSON:
				err = status.WriteJSON(cmd.OutOrStdout(), all)
			case len(all) == 0:
				_, err = fmt.Fprintln(cmd.OutOrStdout(), nothing)
			default:
				err = status.WriteText(cmd.OutOrStdout(), all)
			}
			return errors.Join(err, unread)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON list, with an object for each device")
	addRuleFlag(cmd, &rule)
	return cmd
}
