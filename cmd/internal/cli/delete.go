package cli

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

func newDeleteCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "delete DEV NAME",
		Short: "Remove one rule, group or list",
		Long: `Delete removes a rule or a group, with its buckets and counters. The others keep
theirs. The policer stays attached, also after its last rule has gone. A list is named
as @NAME.`,
		Example:           "  policer delete eth0 dns",
		Args:              operands("DEV", "NAME"),
		ValidArgsFunction: completeDeviceThen(completeNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			change, err := loader.Update(args[0], loader.Options{}, func(p *policy.Policy) error { return remove(p, args[0], args[1]) })
			if err == nil {
				announceQdisc(cmd, change)
			}
			return err
		},
	}
}

func remove(p *policy.Policy, device, name string) error {
	if name != listName(name) {
		return removeList(p, listName(name))
	}
	if i := indexOfName(p.Rules, name); i >= 0 {
		p.Rules = slices.Delete(p.Rules, i, i+1)
		return nil
	}
	i := indexOfName(p.Groups, name)
	if i < 0 {
		return unknownName(device, name)
	}
	for _, child := range slices.Concat(p.Groups, p.Rules) {
		if child.Parent == name {
			return usagef("group %s is the parent of %s: delete that first, or unset its parent", name, child.Name)
		}
	}
	p.Groups = slices.Delete(p.Groups, i, i+1)
	return nil
}
