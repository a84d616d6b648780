package cli

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/policy"
)

// operands requires exactly the named arguments.
func operands(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) < len(names):
			return usagef("missing %s", strings.Join(names[len(args):], " and "))
		case len(args) > len(names):
			return usagef("unexpected argument %q: put quotes around a value that holds a space", args[len(names)])
		}
		return nil
	}
}

// readPolicy parses a file, or standard input if path is "-".
func readPolicy(cmd *cobra.Command, path string) (*policy.Policy, error) {
	if path == "-" {
		return policy.Parse("<stdin>", cmd.InOrStdin())
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("reading the policy: %w", err)
	}
	defer file.Close()
	return policy.Parse(path, file)
}
