package cli

import (
	"net"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

// completeFlag offers words as a flag's value, also after a comma.
func completeFlag(cmd *cobra.Command, flag string, words ...string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		earlier := typed[:strings.LastIndex(typed, ",")+1]
		var offers []string
		for _, word := range words {
			offers = append(offers, earlier+word)
		}
		return startingWith(typed, offers)
	}))
}

func startingWith(typed string, words []string) (offers []string, _ cobra.ShellCompDirective) {
	for _, word := range words {
		if strings.HasPrefix(word, typed) {
			offers = append(offers, word)
		}
	}
	return offers, cobra.ShellCompDirectiveNoFileComp
}

// completeDevices offers network devices as the first argument.
func completeDevices(_ *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	devices, err := net.Interfaces()
	if err != nil || len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	var names []string
	// A comma may be part of a name, or come between two.
	for _, earlier := range slices.Compact([]string{"", typed[:strings.LastIndex(typed, ",")+1]}) {
		for _, d := range devices {
			if slices.Contains(strings.Split(earlier, ","), d.Name) {
				continue
			}
			name := earlier + d.Name
			names = append(names, name)
			if strings.HasPrefix(typed, name) {
				names = append(names, name+":"+string(loader.Egress))
			}
			if strings.HasPrefix(typed, name+":") {
				names = append(names, name+":"+string(loader.Ingress))
			}
		}
	}
	return startingWith(typed, names)
}

// completeDeviceThen completes DEV and one more argument.
func completeDeviceThen(second cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) == 1 {
			return second(cmd, args, typed)
		}
		return completeDevices(cmd, args, typed)
	}
}

// completeNames offers the rules and groups of the device in the first argument.
func completeNames(_ *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	p := policyOn(args)
	return startingWith(typed, append(namesOf(p.Rules), namesOf(p.Groups)...))
}

func completeRules(_ *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	return startingWith(typed, namesOf(policyOn(args).Rules))
}

func completeGroups(_ *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	return startingWith(typed, namesOf(policyOn(args).Groups))
}

// policyOn is empty after any failure, since a completion has nowhere to report one.
func policyOn(args []string) *policy.Policy {
	if len(args) > 0 {
		if p, err := loader.Open(args[0]); err == nil {
			defer p.Close()
			return p.Policy
		}
	}
	return &policy.Policy{}
}

func namesOf(rules []policy.Rule) []string {
	names := make([]string, len(rules))
	for i := range rules {
		names[i] = rules[i].Name
	}
	return names
}
