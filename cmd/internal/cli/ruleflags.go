package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/policy"
)

// ruleFlags are flags named after policy keys.
type ruleFlags []*keyFlag

func everyKey(policy.Key) bool { return true }

// addRuleFlags gives cmd a flag for each key that wanted accepts.
func addRuleFlags(cmd *cobra.Command, wanted func(policy.Key) bool) ruleFlags {
	var flags ruleFlags
	cmd.Flags().SortFlags = false
	for _, k := range policy.Keys() {
		if !wanted(k) {
			continue
		}
		f := &keyFlag{key: k}
		flags = append(flags, f)
		if flag := cmd.Flags().VarPF(f, k.Name, "", k.Help); f.isSwitch() {
			flag.NoOptDefVal = "true"
		}
		switch k.Name {
		case "parent":
			cobra.CheckErr(cmd.RegisterFlagCompletionFunc(k.Name, completeGroups))
		case "src", "dst":
			cobra.CheckErr(cmd.RegisterFlagCompletionFunc(k.Name, completeAddresses))
		default:
			completeFlag(cmd, k.Name, k.Words...)
		}
	}
	return flags
}

func (flags ruleFlags) names() (names []string) {
	for _, f := range flags {
		names = append(names, f.key.Name)
	}
	return names
}

// applyTo sets the keys whose flags were given.
func (flags ruleFlags) applyTo(r *policy.Rule) error {
	for _, f := range flags {
		if f.values == nil {
			continue
		}
		if err := r.Set(f.key.Name, f.String()); err != nil {
			return usagef("--%w", err)
		}
	}
	return nil
}

// keyFlag collects a key's values. Giving a list's flag again adds to the list.
type keyFlag struct {
	key    policy.Key
	values []string
}

func (f *keyFlag) Set(value string) error {
	switch {
	case strings.HasPrefix(value, "--"):
		return fmt.Errorf("that is the next flag: give --%s its value first (%s)", f.key.Name, f.key.Help)
	case f.values != nil && !f.key.List:
		return errors.New("it is given twice: keep one")
	}
	f.values = append(f.values, value)
	return nil
}

func (f *keyFlag) String() string { return strings.Join(f.values, ",") }

// isSwitch leaves out fragment, for which false is not the default but a match of its own.
func (f *keyFlag) isSwitch() bool { return !f.key.Match && slices.Contains(f.key.Words, "true") }

func (f *keyFlag) Type() string {
	switch {
	case f.isSwitch():
		return "bool"
	case f.key.List:
		return "LIST"
	}
	return "VALUE"
}
