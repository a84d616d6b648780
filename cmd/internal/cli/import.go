package cli

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"golang.org/x/text/encoding/htmlindex"

	"github.com/xdp-policer/policer/cmd/internal/review"
	"github.com/xdp-policer/policer/cmd/internal/subscribers"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

type importFlags struct {
	base, after, network string
	direction            subscribers.Direction
	mappings             []subscribers.Mapping
	defaults             ruleFlags
	options              subscribers.Options
}

func newImportCommand() *cobra.Command {
	var f importFlags
	cmd := &cobra.Command{
		Use:   "import FILE",
		Short: "Turn a table of subscribers into a policy",
		Long: `Import reads a CSV file, or standard input for "-", and prints a policy with a rule
for each row. The header names policy keys, such as name, dst, rate and parent.
Rows with one name merge. A key's flag gives it to the rows that have no value for it.

A row that others name as their parent becomes a fair group. With --libreqos, FILE
is a ShapedDevices.csv: each circuit becomes a rule, and each node such a group.

It needs no privileges. If cells are bad, it names the first 20 and prints no policy.`,
		Example: `  policer import subscribers.csv --base towers.yaml > eth0.yaml
  policer import billing.csv --column Account=name --column IP=dst --column 'Down Mbps=rate:mbit'
  policer import ShapedDevices.csv --libreqos network.json --for download`,
		Args: operands("FILE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.prepare(cmd, args[0]); err != nil {
				return err
			}
			p, warnings, err := f.convert(cmd, args[0])
			if err != nil {
				return err
			}
			return printImported(cmd, p, warnings)
		},
	}
	f.addTo(cmd)
	return cmd
}

// printImported prints no policy that check would refuse.
func printImported(cmd *cobra.Command, p *policy.Policy, warnings []string) error {
	var (
		ofOrder []string
		judging errgroup.Group
	)
	judging.Go(func() error {
		_, err := loader.Memory(p, policy.DefaultMaxFlows)
		ofOrder = review.OrderWarnings(p)
		return err
	})
	text, err := subscribers.Print(p)
	if err = cmp.Or(err, judging.Wait()); err != nil {
		return err
	}
	warn(cmd, append(warnings, ofOrder...))
	_, err = cmd.OutOrStdout().Write(text)
	return err
}

func (f *importFlags) addTo(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.base, "base", "", "start from the groups and rules of this `POLICY` file")
	flags.StringVar(&f.after, "after", "", "end with the rules of this `POLICY` file, such as a catch-all")
	flags.BoolVar(&f.options.SkipBad, "skip-bad", false, "leave out the rows that have a bad cell, with a warning")
	flags.Func("encoding", "the table's `ENCODING`, such as windows-1252 (default UTF-8)", func(text string) (err error) {
		if f.options.Encoding, err = htmlindex.Get(text); err != nil {
			return errors.New("use a name that browsers know, such as windows-1252, windows-1251, iso-8859-2 or shift_jis")
		}
		return nil
	})
	completeFlag(cmd, "encoding", "windows-1250", "windows-1251", "windows-1252", "iso-8859-2", "iso-8859-15", "shift_jis", "gbk")
	flags.Func("column", "feed a column to a key: `HEADING=KEY[:UNIT]`, or HEADING=- for none; may be repeated", func(text string) error {
		m, err := subscribers.ParseMapping(text)
		f.mappings = append(f.mappings, m)
		return err
	})
	completeFlag(cmd, "column")
	flags.Func("decimal", "the table's decimal `MARK`, point or comma, for numbers such as 1,500", func(text string) error {
		marks := map[string]subscribers.Decimal{"point": subscribers.Point, "comma": subscribers.Comma}
		if f.options.Decimal = marks[strings.ToLower(text)]; f.options.Decimal == 0 {
			return errors.New("use point or comma")
		}
		return nil
	})
	completeFlag(cmd, "decimal", "point", "comma")
	flags.StringVar(&f.network, "libreqos", "", "read FILE as a ShapedDevices.csv, with this `NETWORK.json`")
	addChoiceFlag(cmd, &f.direction, "for", "with --libreqos, the `DIRECTION` to limit: download or upload",
		string(subscribers.Download), string(subscribers.Upload))
	f.defaults = addRuleFlags(cmd, func(k policy.Key) bool { return !k.Match })
}

func (f *importFlags) prepare(cmd *cobra.Command, table string) error {
	piped := slices.DeleteFunc([]string{table, f.base, f.after, f.network}, func(path string) bool { return path != "-" })
	switch {
	case (f.network == "") != (f.direction == ""):
		return usagef("--libreqos and --for go together, as in --libreqos network.json --for download")
	case f.network != "" && f.mappings != nil:
		return usagef("--column cannot go with --libreqos, whose columns are fixed")
	case len(piped) > 1:
		return usagef("only one file can be standard input")
	}
	return cmp.Or(readIfGiven(cmd, f.base, &f.options.Base), readIfGiven(cmd, f.after, &f.options.After), f.defaults.applyTo(&f.options.Defaults))
}

func readIfGiven(cmd *cobra.Command, path string, into *policy.Policy) error {
	if path == "" {
		return nil
	}
	p, err := readPolicy(cmd, path)
	if err == nil {
		*into = *p
	}
	return err
}

func (f *importFlags) convert(cmd *cobra.Command, path string) (*policy.Policy, []string, error) {
	name, file, err := openInput(cmd, path, "table")
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	table := subscribers.File{Name: name, Reader: file}
	if f.network == "" {
		return subscribers.Plain(table, f.mappings, f.options)
	}
	name, network, err := openInput(cmd, f.network, "table")
	if err != nil {
		return nil, nil, err
	}
	defer network.Close()
	return subscribers.LibreQoS(table, subscribers.File{Name: name, Reader: network}, f.direction, f.options)
}
