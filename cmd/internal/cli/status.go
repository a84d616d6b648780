package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/cmd/internal/status"
	"github.com/xdp-policer/policer/internal/cidr"
	"github.com/xdp-policer/policer/loader"
)

func newStatusCommand() *cobra.Command {
	var (
		asJSON  bool
		rule    string
		address status.Address
	)
	cmd := &cobra.Command{
		Use:   "status [DEV]",
		Short: "Show what each rule has passed and dropped",
		Long: `Status shows the counters of every rule and group, on DEV or on each device in this
network namespace that has a policer. It points out what undermines a policy:
generic mode, VLAN offload, overflow, and rules that no packet has matched.

With --address, it shows the plan of the subscriber who has that address, and how
busy each group above is now.`,
		Example:           "  policer status\n  policer status eth0 --json\n  policer status --address 198.51.100.7",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeDevices,
		RunE: func(cmd *cobra.Command, args []string) error {
			read := func(device string) (*status.Status, error) { return status.Read(device, rule) }
			if cmd.Flags().Changed("address") {
				if rule != "" {
					return usagef("--rule and --address each pick what to show: keep one")
				}
				read = func(device string) (*status.Status, error) { return status.ReadAddress(device, address) }
			}
			hooks, err := hooksNamedOrAll(args)
			if err != nil {
				return err
			}
			nothing := "no device in this network namespace has a policer"
			if len(args) > 0 {
				nothing = report.Text(args[0]) + " has no policer"
			}
			all, unread := status.ReadEach(hooks, read)
			if len(args) > 0 && unread == nil && len(all) > 0 && all[0].Only == "" {
				remarkOnUnpoliced(cmd, hooks, all)
			}
			switch {
			case len(all) == 0 && unread != nil:
			case asJSON:
				err = status.WriteJSON(cmd.OutOrStdout(), all)
			case len(all) == 0:
				_, err = fmt.Fprintln(cmd.OutOrStdout(), nothing)
			default:
				err = status.WriteText(cmd.OutOrStdout(), all)
			}
			return errors.Join(err, unread)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON list, with an object for each device")
	addRuleFlagOn(cmd, &rule, hooksNamedOrAll)
	cmd.Flags().Func("address", "only the rules that name this IP or MAC `ADDRESS`, and the groups above them", func(text string) (err error) {
		address, err = status.ParseAddress(text)
		return err
	})
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("address", completeRulesAddresses))
	return cmd
}

func hooksNamedOrAll(args []string) ([]string, error) {
	if len(args) == 0 {
		return loader.Devices()
	}
	return hooksOf(args[0])
}

// remarkOnUnpoliced names the hooks that lack a policer, where others of their direction have one.
func remarkOnUnpoliced(cmd *cobra.Command, hooks []string, all []*status.Status) {
	for _, hook := range hooks {
		_, direction := loader.SplitHook(hook)
		if !status.Covers(all, hook) && slices.ContainsFunc(all, func(s *status.Status) bool { return s.Direction == direction }) {
			remark(cmd, "the devices differ: %s has no policer", report.Text(hook))
		}
	}
}

// completeRulesAddresses offers the prefixes that the rules of a device name, on either hook.
func completeRulesAddresses(_ *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	var addresses []string
	hooks, _ := hooksNamedOrAll(args) // a completion has nowhere to report a failure
	for _, hook := range hooks {
		for _, r := range policyOn([]string{hook}).Rules {
			for _, p := range slices.Concat(r.Match.Src, r.Match.Dst) {
				addresses = append(addresses, string(cidr.Append(nil, p)))
			}
		}
	}
	slices.Sort(addresses)
	return startingWith(typed, slices.Compact(addresses))
}
