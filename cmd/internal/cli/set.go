package cli

import (
	"errors"
	"reflect"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/cmd/internal/review"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

// ruleEdit is what one set command asks for.
type ruleEdit struct {
	device, name, before   string
	group, first, existing bool
	flags                  ruleFlags
	unset                  []string
	values                 valueEdits
	// reordered records that the edit could change which rule a packet meets.
	reordered bool
	// catchAll records a new rule without a match beside other rules, as a mistyped name makes.
	catchAll bool
}

func newSetCommand() *cobra.Command {
	var (
		edit    ruleEdit
		options loader.Options
	)
	cmd := &cobra.Command{
		Use:   "set DEV NAME",
		Short: "Create or change one rule or group",
		Long: `Set creates a rule, or changes only the keys that are given, and prints the rule
as understood. It attaches the policer first if need be.

The first rule that matches decides. A new rule goes before the first rule that
would hide it completely, or else last; set says so if earlier rules take some of
its packets. A change of rate or burst reaches existing flows on their next packet.
A LIST is one value or several with commas between.`,
		Example: `  # Limit each source's DNS queries, then raise the limit
  policer set eth0 dns --proto udp --dport 53 --per src --rate 100pps
  policer set eth0 dns --rate 500pps --burst 1000

  # Block one source, whatever the other rules pass
  policer set eth0 block --src 198.51.100.7 --conform drop --first

  # Try a limit without dropping anything, then enforce it
  policer set eth0 syn --tcp-flags 'syn,!ack' --per src --rate 20pps --observe
  policer set eth0 syn --unset observe

  # Follow a subscriber's new lease
  policer set eth1:egress alice --add dst=198.51.100.9 --remove dst=198.51.100.7

  # Put a ceiling over all sources together
  policer set eth0 total --group --rate 50kpps
  policer set eth0 dns --parent total`,
		Args:              operands("DEV", "NAME"),
		ValidArgsFunction: completeDeviceThen(completeNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			edit.device, edit.name = args[0], args[1]
			if err := edit.check(); err != nil {
				return err
			}
			change, err := edit.enforce(options)
			if err != nil {
				return err
			}
			announceAttach(cmd, change)
			announceNewLists(cmd, change)
			return edit.report(cmd, change.After, change.Device)
		},
	}
	edit.addFlags(cmd)
	addModeFlag(cmd, &options)
	return cmd
}

func (e *ruleEdit) addFlags(cmd *cobra.Command) {
	e.flags = addRuleFlags(cmd, everyKey)
	cmd.Flags().StringSliceVar(&e.unset, "unset", nil, "return `KEY` to its default")
	e.values.addFlags(cmd)
	cmd.Flags().BoolVar(&e.group, "group", false, "make NAME a group: a bucket that rules share through --parent")
	cmd.Flags().StringVar(&e.before, "before", "", "put the rule before the rule `OTHER`")
	cmd.Flags().BoolVar(&e.first, "first", false, "put the rule before all others")
	cmd.Flags().BoolVar(&e.existing, "existing", false, "fail if there is no rule or group NAME, instead of creating it")
	completeFlag(cmd, "unset", e.flags.names()...)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("before", completeRules))
}

// check finds the mistakes that need no look at the device.
func (e *ruleEdit) check() error {
	if err := (&policy.Policy{Rules: []policy.Rule{{Name: e.name}}}).Validate(); err != nil {
		return err
	}
	if e.first && e.before != "" {
		return usagef("--first and --before contradict each other: keep one")
	}
	for _, f := range e.flags {
		unset := slices.ContainsFunc(e.unset, func(key string) bool { return strings.EqualFold(strings.TrimSpace(key), f.key.Name) })
		if unset && f.values != nil {
			return usagef("--%[1]s and --unset %[1]s contradict each other: keep one", f.key.Name)
		}
		// A rule that comes to drop may be out of place where it stands.
		if (f.key.Match || f.key.Name == "conform") && (unset || f.values != nil) {
			e.reordered = true
		}
	}
	e.reordered = e.reordered || e.values.edits != nil
	return e.change(&policy.Rule{})
}

// enforce spares a large policy the decoding of its other rules, where only limits are given.
func (e *ruleEdit) enforce(o loader.Options) (*loader.Change, error) {
	isOther := func(f *keyFlag) bool {
		return f.values != nil && !strings.HasSuffix(f.key.Name, "rate") && !strings.HasSuffix(f.key.Name, "burst")
	}
	if !slices.ContainsFunc(e.flags, isOther) && !e.reordered && !e.group && !e.moves() && o == (loader.Options{}) {
		if change, err := loader.Retune(e.device, e.name, e.change); !errors.Is(err, errors.ErrUnsupported) {
			return change, err
		}
	}
	return loader.Update(e.device, o, e.applyTo)
}

func (e *ruleEdit) moves() bool { return e.first || e.before != "" }

func (e *ruleEdit) change(r *policy.Rule) error {
	for _, key := range e.unset {
		if err := r.Unset(key); err != nil {
			return usagef("--unset: %w", err)
		}
	}
	return e.flags.applyTo(r)
}

func (e *ruleEdit) changeRule(r *policy.Rule, isNew bool) error {
	if err := e.change(r); err != nil {
		return err
	}
	return e.values.applyTo(r, isNew)
}

func (e *ruleEdit) applyTo(p *policy.Policy) error {
	group, rule := indexOfName(p.Groups, e.name), indexOfName(p.Rules, e.name)
	switch {
	case (e.existing || e.values.removes()) && group < 0 && rule < 0:
		return unknownName(e.device, e.name)
	case group < 0 && !e.group:
		defer declareLists(p)
		return e.applyToRule(p, rule)
	case rule >= 0:
		return usagef("%s is a rule, so it cannot become a group: delete it first, or choose another name", e.name)
	case e.values.edits != nil:
		return usagef("%s is a group, and groups have no match: leave out --add and --remove", e.name)
	case e.moves():
		return usagef("%s is a group, and groups have no order: leave out --before and --first", e.name)
	case group < 0:
		group, p.Groups = len(p.Groups), append(p.Groups, policy.Rule{Name: e.name})
	}
	return e.change(&p.Groups[group])
}

// applyToRule edits the rule at an index, or creates it for -1.
func (e *ruleEdit) applyToRule(p *policy.Policy, at int) error {
	if at >= 0 && (!e.moves() || e.before == e.name) {
		return e.changeRule(&p.Rules[at], false)
	}
	r := policy.Rule{Name: e.name}
	if at >= 0 {
		r = p.Rules[at]
		p.Rules = slices.Delete(p.Rules, at, at+1)
	}
	if err := e.changeRule(&r, at < 0); err != nil {
		return err
	}
	e.catchAll = at < 0 && len(p.Rules) > 0 && reflect.ValueOf(r.Match).IsZero()
	if e.first {
		at = 0
	} else if e.before != "" {
		if at = indexOfName(p.Rules, e.before); at < 0 {
			return usagef("--before: there is no rule %q: name one that 'policer show' lists", e.before)
		}
	} else if at = review.FirstHider(p.Rules, &r.Match); at < 0 {
		at = len(p.Rules)
	}
	p.Rules, e.reordered = slices.Insert(p.Rules, at, r), true
	return nil
}

func (e *ruleEdit) report(cmd *cobra.Command, p *policy.Policy, link loader.Device) error {
	var r *policy.Rule
	if i := indexOfName(p.Rules, e.name); i < 0 {
		r = &p.Groups[indexOfName(p.Groups, e.name)]
	} else if r = &p.Rules[i]; e.reordered {
		warnings, note := review.OrderOf(p.Rules, i)
		if warn(cmd, warnings); note != "" {
			remark(cmd, "note: %s", note)
		}
	}
	for _, text := range e.values.remarks {
		remark(cmd, "%s", text)
	}
	warn(cmd, review.RuleWarnings(p, r.Name, link))
	if r.Ban != 0 && cmd.Flags().Changed("ban") {
		remark(cmd, "note: %s", review.BanNote([]policy.Rule{*r}))
	}
	if e.catchAll {
		remark(cmd, "note: %s is a new rule with no match, so it takes every IP packet that the rules before it leave", e.name)
	}

	var text strings.Builder
	if _, err := (&policy.Policy{Rules: []policy.Rule{*r}}).WriteTo(&text); err != nil {
		return err
	}
	_, entry, _ := strings.Cut(text.String(), "\n  ")
	return printLines(cmd, strings.TrimSpace(strings.ReplaceAll(entry, "\n  ", "\n")))
}
