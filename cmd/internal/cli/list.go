package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/internal/cidr"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

func newListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list add|remove|load|show DEV NAME",
		Short: "Change or print the entries of a list",
		Long: `A list is a named set of addresses and prefixes that changes while the policy stays.
A rule names it as @NAME in src or dst. Changing its entries loads no program and
touches no bucket.`,
		Example: `  policer set eth0 block --src @blocked --conform drop --first
  policer list add eth0 blocked 198.51.100.7 --for 10m
  policer list load eth0 blocked drop.txt`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return usagef("choose add, remove, load or show: the usage is %s; 'policer status' names the lists", cmd.UseLine())
		},
	}
	cmd.AddCommand(newListAddCommand(), newListRemoveCommand(), newListLoadCommand(), newListShowCommand())
	return cmd
}

// listName lets a list be named as a match names it.
func listName(text string) string { return strings.TrimPrefix(text, "@") }

func needsPrefixes(cmd *cobra.Command, args []string) error {
	return operands("DEV", "NAME", "PREFIX")(cmd, args[:min(len(args), 3)])
}

// listOperands reads the operands NAME and PREFIX..., where "-" stands for a file on standard input.
func listOperands(cmd *cobra.Command, name string, prefixes []string) (*policy.List, error) {
	if slices.Equal(prefixes, []string{"-"}) {
		return readList(cmd, name, "-")
	}
	if slices.Contains(prefixes, "-") {
		return nil, usagef(`give "-" alone, to read the entries from standard input; a range has no spaces`)
	}
	var r policy.Rule
	if invalid, ok := errors.AsType[*policy.Error](r.Set("src", strings.Join(prefixes, ","))); ok {
		return nil, usagef("%s", invalid.Message)
	}
	if len(r.Match.SrcLists) > 0 {
		return nil, usagef("@%s is a list, and a list holds only addresses: name both lists in the rule", r.Match.SrcLists[0])
	}
	return &policy.List{Name: listName(name), Entries: r.Match.Src}, nil
}

func readList(cmd *cobra.Command, list, path string) (*policy.List, error) {
	name, file, err := openInput(cmd, path, "list")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	l := &policy.List{Name: listName(list)}
	return l, l.Read(name, file)
}

// entriesOf gives a lifetime, which may be 0, to the entries that have no time of their own.
func entriesOf(l *policy.List, lifetime time.Duration) []loader.ListEntry {
	entries := make([]loader.ListEntry, 0, len(l.Entries)+len(l.Timed))
	for _, p := range l.Entries {
		entries = append(entries, loader.ListEntry{Prefix: p, ExpiresIn: lifetime})
	}
	for _, e := range l.Timed {
		entries = append(entries, loader.ListEntry(e))
	}
	return entries
}

// parseLifetime takes a time as ban does (600, 1day) or as the other flags do (1h30m), and -1 for none.
func parseLifetime(text string) (time.Duration, error) {
	// fail2ban doubles the time of a repeated ban, by default without a limit.
	const longest = 36500 * 24 * time.Hour
	if text == "-1" {
		return 0, nil
	}
	var r policy.Rule
	if r.Set("ban", text) != nil {
		r.Ban, _ = time.ParseDuration(text)
	}
	if r.Ban < time.Millisecond || r.Ban > longest {
		return 0, errors.New("use a time from 1ms to 36500day, such as 10m, 2w or 600 for seconds, or -1 for ever")
	}
	return r.Ban, nil
}

func addLifetimeFlag(cmd *cobra.Command, lifetime *time.Duration) {
	cmd.Flags().Func("for", "let the entries expire after `TIME`, such as 10m, 2w or 600 for seconds; -1 is for ever", func(text string) (err error) {
		*lifetime, err = parseLifetime(text)
		return err
	})
	completeFlag(cmd, "for", "10m", "1h", "1d", "1w")
}

func newListAddCommand() *cobra.Command {
	var (
		lifetime time.Duration
		extend   bool
	)
	cmd := &cobra.Command{
		Use:   "add DEV NAME PREFIX...",
		Short: "Put addresses, prefixes or ranges in a list",
		Long: `Add puts entries in a list, and succeeds if they are there already. With --for they
stop matching after that time, with no process running; adding one again sets a new time.
With "-" for PREFIX, it reads them from standard input, as load does.`,
		Example:           "  policer list add eth0 blocked 198.51.100.7 2001:db8:bad::/48 --for 10m",
		Args:              needsPrefixes,
		ValidArgsFunction: completeDeviceThen(completeLists),
		RunE: func(cmd *cobra.Command, args []string) error {
			l, err := listOperands(cmd, args[1], args[2:])
			if err != nil {
				return err
			}
			warn(cmd, entryWarnings(args[0], l))
			return loader.AddEntries(args[0], l.Name, entriesOf(l, lifetime), extend)
		},
	}
	addLifetimeFlag(cmd, &lifetime)
	cmd.Flags().BoolVar(&extend, "extend", false, "never shorten the time that an entry has left")
	return cmd
}

func newListRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "remove DEV NAME PREFIX...",
		Short: "Take entries out of a list",
		Long: `Remove takes out the very entries that are named, and succeeds if they are not there.
It cuts no hole in a wider entry, and says so if one goes on matching.
With "-" for PREFIX, it reads them from standard input, as load does.`,
		Example:           "  policer list remove eth0 blocked 198.51.100.7",
		Args:              needsPrefixes,
		ValidArgsFunction: completeDeviceThen(completeLists),
		RunE: func(cmd *cobra.Command, args []string) error {
			l, err := listOperands(cmd, args[1], args[2:])
			if err != nil {
				return err
			}
			dropTimes(l)
			covering, err := loader.RemoveFromList(args[0], l.Name, l.Entries)
			const mostNotes = 10
			for _, e := range covering[:min(len(covering), mostNotes)] {
				remark(cmd, "note: the wider entry %s is still in the list, and goes on matching", e.Prefix)
			}
			if len(covering) > mostNotes {
				remark(cmd, "note: so do %d more", len(covering)-mostNotes)
			}
			return err
		},
	}
}

func newListLoadCommand() *cobra.Command {
	var lifetime time.Duration
	cmd := &cobra.Command{
		Use:   "load DEV NAME FILE",
		Short: "Replace a list's entries with a file's",
		Long: `Load replaces all the entries of a list in one step, those added with --for too.
FILE, or "-" for standard input, has an address, prefix or range on each line. Further
columns are ignored, and so are comments after # or ;. An entry keeps the time that
show printed for it. A bad line is named, and nothing changes.`,
		Example: "  policer list load eth0 blocked drop.txt",
		Args:    operands("DEV", "NAME", "FILE"),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			if len(args) == 2 {
				return nil, cobra.ShellCompDirectiveDefault
			}
			return completeDeviceThen(completeLists)(cmd, args, typed)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			l, err := readList(cmd, args[1], args[2])
			if err != nil {
				return err
			}
			warn(cmd, entryWarnings(args[0], l))
			entries := entriesOf(l, lifetime)
			if err := loader.LoadEntries(args[0], l.Name, entries); err != nil {
				return err
			}
			return printLines(cmd, l.Name+": "+report.Entries(len(entries)))
		},
	}
	addLifetimeFlag(cmd, &lifetime)
	return cmd
}

func newListShowCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:               "show DEV NAME",
		Short:             "Print the entries of a list",
		Long:              `Show prints a list's live entries in order, as a file that load accepts. A comment gives the time left of each that will expire.`,
		Example:           "  policer list show eth0 blocked --json",
		Args:              operands("DEV", "NAME"),
		ValidArgsFunction: completeDeviceThen(completeLists),
		RunE: func(cmd *cobra.Command, args []string) error {
			p, err := loader.Open(args[0])
			if err != nil {
				return err
			}
			defer p.Close()
			entries, err := p.ListEntries(listName(args[1]))
			if err != nil {
				return err
			}
			return writeEntries(cmd.OutOrStdout(), entries, asJSON)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON list, with an object for each entry")
	return cmd
}

func writeEntries(w io.Writer, entries []loader.ListEntry, asJSON bool) error {
	out := bufio.NewWriterSize(w, 64<<10)
	if asJSON {
		fmt.Fprint(out, "[")
	}
	for i, e := range entries {
		prefix, seconds := cidr.Append(nil, e.Prefix), int64(math.Ceil(e.ExpiresIn.Seconds()))
		if asJSON && i > 0 {
			fmt.Fprint(out, ",\n ")
		}
		switch {
		case asJSON && seconds > 0:
			fmt.Fprintf(out, `{"prefix":"%s","expires_in":%d}`, prefix, seconds)
		case asJSON:
			fmt.Fprintf(out, `{"prefix":"%s"}`, prefix)
		case seconds > 0:
			fmt.Fprintf(out, "%s  # %v left\n", prefix, time.Duration(seconds)*time.Second)
		default:
			fmt.Fprintf(out, "%s\n", prefix)
		}
	}
	if asJSON {
		fmt.Fprintln(out, "]")
	}
	return out.Flush()
}
