package cli

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/cmd/internal/outfile"
	"github.com/xdp-policer/policer/loader"
)

func newSaveCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "save DEV [FILE]",
		Short: "Save what a reboot would lose",
		Long: `Save writes a policer's list entries, bans, regulars and counters, and the buckets
that take longer than a minute to refill, for restore to put back. Traffic goes on.
The policy is not saved: show prints that.

FILE appears only once it is complete, and only its owner can read it. Without FILE,
the state goes to standard output.`,
		Example:           "  policer save eth0 /var/lib/policer/eth0.state",
		ValidArgsFunction: completeDeviceThen(cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)),
		Args:              operands("DEV", "[FILE]"),
		RunE: func(cmd *cobra.Command, args []string) error {
			save := func(w io.Writer) error { return loader.Save(args[0], w) }
			switch {
			case len(args) > 1 && args[1] == "":
				return usagef("the name of FILE is empty")
			case len(args) > 1 && args[1] != "-":
				return outfile.WritePrivate(args[1], save)
			case isTerminal(cmd.OutOrStdout()):
				return usagef("a saved state is compressed, and no use on a terminal: give a FILE, or pipe it into zcat")
			}
			return save(cmd.OutOrStdout())
		},
	}
}
