package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/loader"
)

func newAttachCommand() *cobra.Command {
	var options loader.Options
	cmd := &cobra.Command{
		Use:   "attach DEV",
		Short: "Put the policer on a device, with no rules",
		Long: `Attach puts the policer on a device. With no rules it drops nothing. On a device
that has the policer already, it keeps the policy. DEV polices what the device
receives, and DEV:egress what it sends. Other tools' programs are left alone.

Several devices, as in eth0,eth1 or eth0,eth1:egress, get one policer: one policy,
with one set of buckets. Those that have no policer join the one that the rest have.

Auto takes native XDP where the device suits it, and else tc, saying why. Many
drivers reset the link when an XDP program comes or goes; tc mode never does.

Set and apply attach by themselves, so this is only needed to choose the mode or
the room for flows beforehand.`,
		Example: `  policer attach eth0
  policer attach eth0 --mode native --max-flows 1000000
  policer attach veth0:egress
  policer attach eth0,eth1`,
		Args:              operands("DEV"),
		ValidArgsFunction: completeDevices,
		RunE: func(cmd *cobra.Command, args []string) error {
			change, err := loader.Attach(args[0], options)
			if err != nil {
				return err
			}
			announcePlacement(cmd, change.Device)
			announceQdisc(cmd, change)
			state := "already attached"
			if change.Attached {
				state = "attached"
			}
			entries, err := entriesInForce(change.Device.Hook())
			if err != nil {
				return err
			}
			return printLines(cmd, fmt.Sprintf("%s to %s in %s mode, with %s", state, change.Device.Hook(), change.Device.Mode, sizeWith(change.After, entries)))
		},
	}
	addDeviceFlags(cmd, &options)
	return cmd
}
