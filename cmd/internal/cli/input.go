package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/xdp-policer/policer/policy"
)

// operands requires exactly the named arguments, but for a last one in brackets.
func operands(names ...string) cobra.PositionalArgs {
	needed := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name[0] == '[' })
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < len(needed):
			return usagef("missing %s: the usage is %s", strings.Join(needed[len(args):], " and "), cmd.UseLine())
		case len(args) > len(names) && slices.Contains([]string{"true", "false"}, args[len(names)]):
			return usagef("unexpected argument %[1]q: a switch takes its value after '=', as in --flag=%[1]s", args[len(names)])
		case len(args) > len(names):
			return usagef("unexpected argument %q: put quotes around a value that holds a space", args[len(names)])
		}
		return nil
	}
}

// addChoiceFlag takes one of a few words, in any letter case.
func addChoiceFlag[T ~string](cmd *cobra.Command, value *T, name, help string, choices ...string) {
	cmd.Flags().Func(name, help, func(text string) error {
		if *value = T(strings.ToLower(text)); !slices.Contains(choices, string(*value)) {
			return errors.New("use " + english.WordSeries(choices, "or"))
		}
		return nil
	})
	completeFlag(cmd, name, choices...)
}

// addNumberFlag answers anything but a whole number from least to most with the remedy.
func addNumberFlag[T int | uint32](cmd *cobra.Command, value *T, name, help string, least, most int, remedy string) {
	cmd.Flags().Func(name, help, func(text string) error {
		n, err := strconv.Atoi(text)
		if err != nil || n < least || n > most {
			return errors.New(remedy)
		}
		*value = T(n)
		return nil
	})
	completeFlag(cmd, name)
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

// openInput opens a file, or standard input for "-", and returns the name that messages call it by.
func openInput(cmd *cobra.Command, path, what string) (name string, _ io.ReadCloser, _ error) {
	if path == "-" {
		return "<stdin>", io.NopCloser(cmd.InOrStdin()), nil
	}
	file, err := os.Open(path)
	if err != nil {
		return "", nil, fmt.Errorf("reading the %s: %w", what, err)
	}
	return path, file, nil
}

// readPolicy parses a policy, and the files of its lists.
func readPolicy(cmd *cobra.Command, path string) (*policy.Policy, error) {
	name, file, err := openInput(cmd, path, "policy")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	p, err := policy.Parse(name, file)
	if err != nil {
		return nil, err
	}
	return p, p.ReadLists(filepath.Dir(path))
}
