package cli

import (
	"fmt"
	"math"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/cmd/internal/diff"
	"github.com/xdp-policer/policer/cmd/internal/review"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

func newApplyCommand() *cobra.Command {
	var (
		options           loader.Options
		mostRemoved       = math.MaxInt
		fullDiff, observe bool
	)
	cmd := &cobra.Command{
		Use:   "apply DEV FILE",
		Short: "Replace a device's whole policy with a file's",
		Long: `Apply replaces the whole policy in one step, so that each packet meets the old one
or the new one. FILE is YAML or JSON, or "-" for standard input. It attaches the
policer first if need be. Unchanged rules keep their buckets and counters.

It prints what changed: + added, - removed, ~ changed, > moved.

With --observe, the counters show what the policy would do, but every packet passes
unchanged. Applying the file again without it keeps the counters and the regulars.

With --confirm, the previous policy comes back unless 'policer confirm DEV' is run
in time, even if the connection to this machine has dropped.`,
		Example: `  policer apply eth0 eth0.yaml --dry-run
  policer apply eth0 eth0.yaml

  # From a script, whose export may come out short
  policer apply eth0 subscribers.yaml --max-removed 50

  # Over SSH, where a mistake could lock you out
  policer apply eth0 eth0.yaml --confirm 60s
  policer confirm eth0`,
		Args:              operands("DEV", "FILE"),
		ValidArgsFunction: completeDeviceThen(cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)),
		RunE: func(cmd *cobra.Command, args []string) error {
			if wait := options.ConfirmWithin; cmd.Flags().Changed("confirm") && (wait < time.Second || wait > 24*time.Hour) {
				return usagef("--confirm %s is out of range: use 1s to 24h", wait)
			}
			p, err := readPolicy(cmd, args[1])
			if err != nil {
				return err
			}
			p.Observe = observe
			warn(cmd, lockoutWarnings(args[0], p))
			room := roomChange(args[0], options.MaxFlows)
			change, err := applyGuarded(args[0], options, func(inForce *policy.Policy) error {
				err := diff.CheckRemoved(inForce, p, mostRemoved)
				*inForce = *p
				return err
			})
			if err != nil {
				return err
			}
			detail := diff.Brief
			if fullDiff {
				detail = diff.Full
			}
			return reportApply(cmd, change, options, append(room, diff.Lines(change.Before, change.After, detail)...))
		},
	}
	cmd.Flags().BoolVar(&options.DryRun, "dry-run", false, "print what would change, and change nothing")
	cmd.Flags().BoolVar(&observe, "observe", false, "meter and count as the policy says, but enforce nothing")
	cmd.Flags().BoolVar(&fullDiff, "full-diff", false, "print every change, and not only the first 50 of each kind")
	cmd.Flags().DurationVar(&options.ConfirmWithin, "confirm", 0, "put the previous policy back unless confirmed within `TIME`, such as 60s")
	completeFlag(cmd, "confirm", "30s", "60s", "5m")
	addNumberFlag(cmd, &mostRemoved, "max-removed", "refuse a file that would remove more than `N` rules, as one cut short does",
		0, math.MaxInt, "use a whole number of rules, from 0")
	addDeviceFlags(cmd, &options)
	return cmd
}

// roomChange describes a new --max-flows, which is no part of the policies that are compared.
func roomChange(device string, wanted uint32) []string {
	if wanted == 0 {
		return nil
	}
	p, err := loader.Open(device)
	if err != nil {
		return nil // either there is no earlier value, or applying fails too and says why
	}
	defer p.Close()
	if p.Device.MaxFlows == wanted {
		return nil
	}
	return []string{fmt.Sprintf("~ --max-flows: %d -> %d", p.Device.MaxFlows, wanted)}
}

func reportApply(cmd *cobra.Command, c *loader.Change, o loader.Options, lines []string) error {
	if !o.DryRun {
		announceAttach(cmd, c)
	}
	warn(cmd, review.Warnings(c.After, c.Device))
	lines = append(lines, refillLines(c.Lists())...)
	if len(lines) == 0 {
		lines = []string{"no changes"}
	}
	if err := printLines(cmd, lines...); err != nil {
		return err
	}
	if o.ConfirmWithin > 0 && !o.DryRun {
		remindToConfirm(cmd, c.Device.Hook(), o.ConfirmWithin)
	}
	return nil
}
