package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/cmd/internal/report"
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

func parsePrefixes(args []string) ([]netip.Prefix, error) {
	var r policy.Rule
	if invalid, ok := errors.AsType[*policy.Error](r.Set("src", strings.Join(args, ","))); ok {
		return nil, usagef("%s", invalid.Message)
	}
	if len(r.Match.SrcLists) > 0 {
		return nil, usagef("@%s is a list, and a list holds only addresses: name both lists in the rule", r.Match.SrcLists[0])
	}
	return r.Match.Src, nil
}

// parseLifetime takes a time as a policy writes it (1day) or as the other flags do (1h30m).
func parseLifetime(text string) (time.Duration, error) {
	var r policy.Rule
	if r.Set("ban", text) != nil {
		r.Ban, _ = time.ParseDuration(text)
	}
	if r.Ban < time.Millisecond || r.Ban > 365*24*time.Hour {
		return 0, errors.New("use a time from 1ms to 365day, such as 10m")
	}
	return r.Ban, nil
}

func newListAddCommand() *cobra.Command {
	var lifetime time.Duration
	cmd := &cobra.Command{
		Use:   "add DEV NAME PREFIX...",
		Short: "Put addresses, prefixes or ranges in a list",
		Long: `Add puts entries in a list, and succeeds if they are there already. With --for they
stop matching after that time, with no process running; adding one again sets a new time.`,
		Example:           "  policer list add eth0 blocked 198.51.100.7 2001:db8:bad::/48 --for 10m",
		Args:              needsPrefixes,
		ValidArgsFunction: completeDeviceThen(completeLists),
		RunE: func(_ *cobra.Command, args []string) error {
			prefixes, err := parsePrefixes(args[2:])
			if err != nil {
				return err
			}
			return loader.AddToList(args[0], listName(args[1]), prefixes, lifetime)
		},
	}
	cmd.Flags().Func("for", "let the entries expire after `TIME`, such as 10m", func(text string) (err error) {
		lifetime, err = parseLifetime(text)
		return err
	})
	completeFlag(cmd, "for", "10m", "1h", "1d")
	return cmd
}

func newListRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "remove DEV NAME PREFIX...",
		Short: "Take entries out of a list",
		Long: `Remove takes out the very entries that are named, and succeeds if they are not there.
It cuts no hole in a wider entry, and says so if one goes on matching.`,
		Example:           "  policer list remove eth0 blocked 198.51.100.7",
		Args:              needsPrefixes,
		ValidArgsFunction: completeDeviceThen(completeLists),
		RunE: func(cmd *cobra.Command, args []string) error {
			prefixes, err := parsePrefixes(args[2:])
			if err != nil {
				return err
			}
			covering, err := loader.RemoveFromList(args[0], listName(args[1]), prefixes)
			for _, e := range covering {
				remark(cmd, "note: the wider entry %s is still in the list, and goes on matching", e.Prefix)
			}
			return err
		},
	}
}

func newListLoadCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "load DEV NAME FILE",
		Short: "Replace a list's entries with a file's",
		Long: `Load replaces all the entries of a list in one step, those added with --for too.
FILE, or "-" for standard input, has an address, prefix or range on each line, and
comments after # or ;. A bad line is named, and nothing changes.`,
		Example: "  policer list load eth0 blocked drop.txt",
		Args:    operands("DEV", "NAME", "FILE"),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			if len(args) == 2 {
				return nil, cobra.ShellCompDirectiveDefault
			}
			return completeDeviceThen(completeLists)(cmd, args, typed)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			entries, err := readList(cmd, args[2])
			if err != nil {
				return err
			}
			name := listName(args[1])
			if err := loader.LoadList(args[0], name, entries); err != nil {
				return err
			}
			return printLines(cmd, name+": "+report.Entries(len(entries)))
		},
	}
}

func readList(cmd *cobra.Command, path string) ([]netip.Prefix, error) {
	if path == "-" {
		return policy.ParseList("<stdin>", cmd.InOrStdin())
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("reading the list: %w", err)
	}
	defer file.Close()
	return policy.ParseList(path, file)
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
		prefix, seconds := report.AppendPrefix(nil, e.Prefix), int64(math.Ceil(e.ExpiresIn.Seconds()))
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

func listNames(prefix string, args []string) (names []string) {
	for _, l := range policyOn(args).Lists {
		names = append(names, prefix+l.Name)
	}
	return names
}

func completeLists(_ *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	return startingWith(typed, listNames("", args))
}

// completeAddresses offers the lists, as a match names them.
func completeAddresses(_ *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	return startingWith(typed, listNames(typed[:strings.LastIndex(typed, ",")+1]+"@", args))
}

// declareLists gives the policy an empty list for each that its rules name and it lacks.
func declareLists(p *policy.Policy) {
	for i := range p.Rules {
		for _, name := range slices.Concat(p.Rules[i].Match.SrcLists, p.Rules[i].Match.DstLists) {
			if _, err := p.ListIndex(name); err != nil {
				p.Lists = append(p.Lists, policy.List{Name: name})
			}
		}
	}
}

func announceNewLists(cmd *cobra.Command, c *loader.Change) {
	for _, l := range c.After.Lists[len(c.Before.Lists):] {
		remark(cmd, "note: %[1]s is a new list, and empty: fill it with 'policer list add %[2]s %[1]s PREFIX' or 'policer list load'", l.Name, c.Device.Hook())
	}
}

func removeList(p *policy.Policy, name string) error {
	i, err := p.ListIndex(name)
	if err != nil {
		return err
	}
	for _, r := range p.Rules {
		if slices.Contains(r.Match.SrcLists, name) || slices.Contains(r.Match.DstLists, name) {
			return usagef("rule %s matches the list %s: delete that first, or change its match", r.Name, name)
		}
	}
	p.Lists = slices.Delete(p.Lists, i, i+1)
	return nil
}

// refillLines describes what the files of an apply did to the lists.
func refillLines(changes []loader.ListChange) (lines []string) {
	for _, c := range changes {
		lines = append(lines, fmt.Sprintf("~ list %s: gains %s, loses %s", c.Name, report.Entries(c.Added), report.Entries(c.Removed)))
	}
	return lines
}
