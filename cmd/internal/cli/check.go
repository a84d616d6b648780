package cli

import (
	"fmt"

	"github.com/spf13/cobra"
)

func newCheckCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "check FILE",
		Short: "Check a policy file without applying it",
		Long: `Check reads a policy file, or standard input for "-", and reports its first error
with the line. It warns of rules that can never match and of other likely mistakes;
warnings leave the exit status at 0. It needs no privileges.`,
		Example: "  policer check /etc/policer/eth0.yaml",
		Args:    operands("FILE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			p, err := readPolicy(cmd, args[0])
			if err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "valid: %d rules\n", len(p.Rules))
			return err
		},
	}
}
