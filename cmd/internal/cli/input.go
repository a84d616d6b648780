package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/xdp-policer/policer/policy"
)

// operands requires exactly the named arguments.
func operands(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < len(names):
			return usagef("missing %s: the usage is %s", strings.Join(names[len(args):], " and "), cmd.UseLine())
		case len(args) > len(names) && slices.Contains([]string{"true", "false"}, args[len(names)]):
			return usagef("unexpected argument %[1]q: a switch takes its value after '=', as in --flag=%[1]s", args[len(names)])
		case len(args) > len(names):
			return usagef("unexpected argument %q: put quotes around a value that holds a space", args[len(names)])
		}
		return nil
	}
}

func withNearestFlag(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok || unknown.GetSpecifiedShortnames() != "" {
		return err
	}
	var names []string
	cmd.Flags().VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
	typed := unknown.GetSpecifiedName()
	// Ties go to the flag that starts alike: --dprot is --dport, not --proto.
	distance := func(name string) int {
		if strings.HasPrefix(typed, name[:1]) {
			return 2*levenshtein.ComputeDistance(name, typed) - 1
		}
		return 2 * levenshtein.ComputeDistance(name, typed)
	}
	return fmt.Errorf("%w: the nearest known flag is --%s", err, slices.MinFunc(names, func(a, b string) int { return distance(a) - distance(b) }))
}

// readPolicy parses a file, or standard input if path is "-", and the files of its lists.
func readPolicy(cmd *cobra.Command, path string) (*policy.Policy, error) {
	p, err := parsePolicy(cmd, path)
	if err != nil {
		return nil, err
	}
	return p, p.ReadLists(filepath.Dir(path))
}

func parsePolicy(cmd *cobra.Command, path string) (*policy.Policy, error) {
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
