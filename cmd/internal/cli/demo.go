package cli

import (
	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/cmd/internal/demo"
)

func newDemoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Police a flood on a private link, and show what passes",
		Long: `Demo makes two network namespaces joined by a veth pair, and sends across it from
a polite source and a flooding one. It limits them with a plain bucket, makes that
bucket fair, and then raises its rate. Then the flood forges its sources, and
remember lets newcomers through. It prints what each side offered and what passed,
second by second.

It needs root and takes about seven seconds. It touches none of this machine's
devices and leaves nothing behind, however it ends.`,
		Example: `  sudo policer demo`,
		Args:    operands(),
		RunE: interruptible(func(cmd *cobra.Command, _ []string) error {
			return demo.Run(cmd.Context(), cmd.OutOrStdout())
		}),
	}
}
