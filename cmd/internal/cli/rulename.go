package cli

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/text/unicode/norm"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

// addRuleFlag is for a command that reads the one hook in its first argument.
func addRuleFlag(cmd *cobra.Command, rule *string) {
	addRuleFlagOn(cmd, rule, func(args []string) ([]string, error) { return args[:1], nil })
}

// addRuleFlagOn runs cmd again if the flag's value turns out to be a description.
// Names are tried first, since only they can be found without reading the whole policy.
func addRuleFlagOn(cmd *cobra.Command, rule *string, hooksIn func(args []string) ([]string, error)) {
	cmd.Flags().Func("rule", "only the rule or group with this `NAME` or description", func(text string) error {
		if *rule = text; text == "" {
			return errors.New("name a rule or group")
		}
		return nil
	})
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("rule", completeNamesAndDescriptions))
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		unknown := run(cmd, args)
		if !errors.Is(unknown, loader.ErrNoRule) {
			return unknown
		}
		hooks, err := hooksIn(args)
		if err != nil {
			return err
		}
		equal, alike := describedAs(hooks, *rule)
		switch {
		case len(equal) > 1:
			return fmt.Errorf("several rules have that description, so name one:%s", someDescribed(equal))
		case len(equal) == 0 && len(alike) > 0:
			return fmt.Errorf("%w\nthese have it in their descriptions:%s", unknown, someDescribed(alike))
		case len(equal) == 0:
			return unknown
		}
		for name := range equal {
			*rule = name
		}
		return run(cmd, args)
	}
}

// describedAs returns, by name, the descriptions that are a text in any letter case, and those that hold it.
func describedAs(hooks []string, text string) (equal, alike map[string]string) {
	folded := func(s string) string { return strings.ToLower(norm.NFC.String(strings.Join(strings.Fields(s), " "))) }
	equal, alike, text = map[string]string{}, map[string]string{}, folded(text)
	for _, hook := range hooks {
		p := policyOn([]string{hook})
		for _, list := range [][]policy.Rule{p.Rules, p.Groups} {
			for i := range list {
				switch r, description := &list[i], folded(list[i].Description); {
				case description == "":
				case description == text:
					equal[r.Name] = r.Description
				case strings.Contains(description, text):
					alike[r.Name] = r.Description
				}
			}
		}
	}
	return equal, alike
}

func someDescribed(descriptions map[string]string) string {
	const most = 10
	line := func(name string) string { return "\n  " + name + ": " + descriptions[name] }
	return strings.Join(report.FirstFew(slices.Sorted(maps.Keys(descriptions)), most, "\n  and %d more", line), "")
}

// completeNamesAndDescriptions offers descriptions only for what starts no name.
func completeNamesAndDescriptions(_ *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	p := policyOn(args)
	all := slices.Concat(p.Rules, p.Groups)
	if names, directive := startingWith(typed, namesOf(all)); len(names) > 0 {
		return names, directive
	}
	var descriptions []string
	for i := range all {
		descriptions = append(descriptions, all[i].Description)
	}
	return startingWith(typed, descriptions)
}
