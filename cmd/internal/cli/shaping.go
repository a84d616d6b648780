package cli

import (
	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/cmd/internal/placement"
	"github.com/xdp-policer/policer/loader"
)

// announceQdisc says what a change did to the device's qdisc, and what that still lacks.
func announceQdisc(cmd *cobra.Command, c *loader.Change) {
	if c.InstalledFQ {
		remark(cmd, "installed the fq qdisc on %s, to hold the delayed packets", c.Device.Name)
	}
	if c.RemovedFQ {
		remark(cmd, "put back the default qdisc of %s, since no rule delays", c.Device.Name)
	}
	warn(cmd, placement.Unshaped(c.Device))
}
