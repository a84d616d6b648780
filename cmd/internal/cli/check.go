package cli

import (
	"fmt"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/cmd/internal/review"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

func newCheckCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "check FILE",
		Short: "Check a policy file without applying it",
		Long: `Check reads a policy file, or standard input for "-", and reports its first error
with the line. For a valid policy it prints the kernel memory that it will take, and
warns where it cannot do what it seems to say. Warnings leave the exit status at 0.
It needs no privileges.`,
		Example: "  policer check /etc/policer/eth0.yaml",
		Args:    operands("FILE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			p, err := readPolicy(cmd, args[0])
			if err != nil {
				return err
			}
			memory, err := loader.Memory(p, policy.DefaultMaxFlows)
			if err != nil {
				return fmt.Errorf("%s: %w", args[0], err)
			}
			warn(cmd, review.Warnings(p, review.Ethernet))
			warn(cmd, review.MemoryWarnings(p, memory))
			for _, note := range review.Notes(p) {
				remark(cmd, "note: %s", note)
			}
			return printLines(cmd, "valid: "+sizeOf(p), "kernel memory: about "+report.Memory(memory))
		},
	}
}

func sizeOf(p *policy.Policy) string {
	entries := 0
	for _, l := range p.Lists {
		entries += len(l.Entries) + len(l.Timed)
	}
	return sizeWith(p, entries)
}

func sizeWith(p *policy.Policy, entries int) string {
	size := english.Plural(len(p.Rules), "rule", "")
	if len(p.Groups) > 0 {
		size += " and " + english.Plural(len(p.Groups), "group", "")
	}
	if len(p.Lists) > 0 {
		size += ", and " + english.Plural(len(p.Lists), "list", "") + " of " + report.Entries(entries)
	}
	return size
}
