package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/policy"
)

// valueEdits add single values to the keys of a match, and remove them.
type valueEdits struct {
	edits []valueEdit
	// remarks tell of the edits that did other than they seemed to.
	remarks []string
}

// valueEdit has its values as a policy prints them, so that any spelling finds them.
type valueEdit struct {
	key     string
	values  []string
	removes bool
}

// keysOfAlternatives leaves out tcp-flags, all of which must hold.
func keysOfAlternatives() (names []string) {
	for _, k := range policy.Keys() {
		if k.Match && k.List && k.Name != "tcp-flags" {
			names = append(names, k.Name)
		}
	}
	return names
}

func valuesOf(r *policy.Rule, key string) []string {
	if text := report.Setting(r, key); text != "" {
		return strings.Split(text, ",")
	}
	return nil
}

func (v *valueEdits) addFlags(cmd *cobra.Command) {
	cmd.Flags().Func("add", "add a value to the match and keep the others: `KEY=VALUE`, such as dst=192.0.2.7", func(text string) error { return v.parse(text, false) })
	cmd.Flags().Func("remove", "take a value out of the match: `KEY=VALUE`", func(text string) error { return v.parse(text, true) })
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("add", func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		var keys []string
		for _, key := range keysOfAlternatives() {
			keys = append(keys, key+"=")
		}
		offers, directive := startingWith(typed, keys)
		return offers, directive | cobra.ShellCompDirectiveNoSpace
	}))
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("remove", completeValues))
}

// completeValues offers what the rule in the second argument matches on.
func completeValues(_ *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	var offers []string
	if rules := policyOn(args).Rules; len(args) > 1 && indexOfName(rules, args[1]) >= 0 {
		for _, key := range keysOfAlternatives() {
			for _, value := range valuesOf(&rules[indexOfName(rules, args[1])], key) {
				offers = append(offers, key+"="+value)
			}
		}
	}
	return startingWith(typed, offers)
}

func (v *valueEdits) parse(text string, removes bool) error {
	key, value, found := strings.Cut(text, "=")
	if key = strings.ToLower(strings.TrimSpace(key)); !found {
		return errors.New("write it as KEY=VALUE, such as dst=192.0.2.7")
	}
	if keys := keysOfAlternatives(); !slices.Contains(keys, key) {
		return fmt.Errorf("the key must be one of %s", strings.Join(keys, ", "))
	}
	var r policy.Rule
	err := r.Set(key, value)
	v.edits = append(v.edits, valueEdit{key, valuesOf(&r, key), removes})
	return err
}

func (v *valueEdits) removes() bool {
	return slices.ContainsFunc(v.edits, func(e valueEdit) bool { return e.removes })
}

// applyTo makes the edits in order. Doing one twice is no error, since a hook may be run again.
func (v *valueEdits) applyTo(r *policy.Rule, isNew bool) error {
	v.remarks = nil
	for _, key := range keysOfAlternatives() {
		if !slices.ContainsFunc(v.edits, func(e valueEdit) bool { return e.key == key }) {
			continue
		}
		before := valuesOf(r, key)
		after := v.edited(r.Name, key, slices.Clone(before))
		switch {
		case len(after) == 0 && len(before) == 0:
			continue
		case len(after) == 0:
			return usagef("without its last %[1]s, rule %[2]s would match every %[1]s: add another in the same command, or delete the rule", key, r.Name)
		case len(before) == 0 && !isNew:
			v.remarks = append(v.remarks, fmt.Sprintf("note: %[1]s matched every %[2]s until now, and from here on only what was added", r.Name, key))
		}
		if err := r.Set(key, strings.Join(after, ",")); err != nil {
			return err
		}
	}
	return nil
}

func (v *valueEdits) edited(rule, key string, values []string) []string {
	for _, e := range v.edits {
		if e.key != key {
			continue
		}
		for _, value := range e.values {
			switch has := slices.Contains(values, value); {
			case e.removes && has:
				values = slices.DeleteFunc(values, func(other string) bool { return other == value })
			case e.removes:
				v.remarks = append(v.remarks, fmt.Sprintf("warning: %s does not list %s %s, so that was not removed; a wider prefix or range stays whole", rule, key, value))
			case !has:
				values = append(values, value)
			}
		}
	}
	return values
}
