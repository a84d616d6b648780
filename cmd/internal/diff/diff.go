// Package diff tells how one policy differs from another.
package diff

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/policy"
)

const itemsOfAList = 6

// Detail is how many changes of a kind, and items of a list, a diff spells out.
type Detail struct{ changes, items int }

// A diff is either short enough to read on a terminal, or whole.
var (
	Brief = Detail{50, itemsOfAList}
	Full  = Detail{math.MaxInt, math.MaxInt}
)

// Lines returns a line for each change from one policy to another: + added,
// - removed, ~ changed and > moved.
func Lines(before, after *policy.Policy, d Detail) []string {
	var lines []string
	if before.Observe != after.Observe {
		state := map[bool]string{false: "enforced", true: "only observed"}
		lines = append(lines, "~ policy: "+state[before.Observe]+" -> "+state[after.Observe])
	}
	if before.PassMalformed != after.PassMalformed {
		fate := map[bool]string{false: "drop", true: "pass"}
		lines = append(lines, "~ malformed: "+fate[before.PassMalformed]+" -> "+fate[after.PassMalformed])
	}
	groups, rules := pair(before.Groups, after.Groups), pair(before.Rules, after.Rules)
	return slices.Concat(lines, listEdits(before.Lists, after.Lists), d.edits(groups, "group"), d.edits(rules, "rule"), d.moves(rules))
}

// listEdits compares the declarations, since the entries are no part of a policy in force.
func listEdits(before, after []policy.List) (lines []string) {
	find := func(lists []policy.List, name string) int {
		return slices.IndexFunc(lists, func(l policy.List) bool { return l.Name == name })
	}
	for _, l := range before {
		if find(after, l.Name) < 0 {
			lines = append(lines, "- list "+l.Name)
		}
	}
	for _, l := range after {
		if i := find(before, l.Name); i < 0 {
			lines = append(lines, "+ list "+l.Name)
		} else if was := before[i].File; was != l.File {
			lines = append(lines, "~ list "+l.Name+": file "+cmp.Or(was, "(unset)")+" -> "+cmp.Or(l.File, "(unset)"))
		}
	}
	return lines
}

// pairing relates two lists of rules by name.
type pairing struct {
	before, after []policy.Rule
	// origin gives each rule of after its index in before, or -1.
	origin []int
	// removed indexes before; the others index after.
	removed, added, changed []int
}

func pair(before, after []policy.Rule) pairing {
	p := pairing{before: before, after: after, origin: make([]int, len(after))}
	unclaimed := make(map[string]int, len(before))
	for i := range before {
		unclaimed[before[i].Name] = i
	}
	for i := range after {
		old, ok := unclaimed[after[i].Name]
		delete(unclaimed, after[i].Name)
		if !ok {
			old, p.added = -1, append(p.added, i)
		} else if !reflect.DeepEqual(&before[old], &after[i]) {
			p.changed = append(p.changed, i)
		}
		p.origin[i] = old
	}
	p.removed = slices.Sorted(maps.Values(unclaimed))
	return p
}

func (d Detail) edits(p pairing, noun string) []string {
	return slices.Concat(
		report.FirstFew(p.removed, d.changes, "- and %d more "+noun+"s", func(i int) string {
			return "- " + noun + " " + p.before[i].Name
		}),
		report.FirstFew(p.added, d.changes, "+ and %d more "+noun+"s", func(i int) string {
			return "+ " + noun + " " + p.after[i].Name + d.settings(&p.after[i])
		}),
		report.FirstFew(p.changed, d.changes, "~ and %d more "+noun+"s", func(i int) string {
			return "~ " + noun + " " + p.after[i].Name + ": " + d.changedKeys(&p.before[p.origin[i]], &p.after[i])
		}),
	)
}

func (d Detail) settings(r *policy.Rule) string {
	text, separator := "", ": "
	for key, value := range r.Settings() {
		text, separator = text+separator+key+" "+report.ShortList(strings.Split(value, ","), d.items), ", "
	}
	return text
}

func (d Detail) changedKeys(before, after *policy.Rule) string {
	was, is := maps.Collect(before.Settings()), maps.Collect(after.Settings())
	var changes []string
	for _, k := range policy.Keys() {
		if was[k.Name] != is[k.Name] {
			changes = append(changes, k.Name+" "+d.changedValue(cmp.Or(was[k.Name], "(unset)"), cmp.Or(is[k.Name], "(unset)")))
		}
	}
	return strings.Join(changes, ", ")
}

// changedValue gives both values or, between long lists, the items that came and went.
func (d Detail) changedValue(was, is string) string {
	old, now := strings.Split(was, ","), strings.Split(is, ",")
	if min(len(old), len(now)) < itemsOfAList {
		return report.ShortList(old, d.items) + " -> " + report.ShortList(now, d.items)
	}
	var changes []string
	if gained := without(now, old); len(gained) > 0 {
		changes = append(changes, "gains "+report.ShortList(gained, d.items))
	}
	if lost := without(old, now); len(lost) > 0 {
		changes = append(changes, "loses "+report.ShortList(lost, d.items))
	}
	return cmp.Or(strings.Join(changes, " and "), "lists the same values differently")
}

func without(items, unwanted []string) (rest []string) {
	skip := make(map[string]bool, len(unwanted))
	for _, item := range unwanted {
		skip[item] = true
	}
	for _, item := range items {
		if !skip[item] {
			rest = append(rest, item)
		}
	}
	return rest
}

// moves puts last the rules that passed only rules with which they have no packet in common.
func (d Detail) moves(p pairing) []string {
	var weighty, idle []int
	if weighty = moved(p.origin); weighty == nil {
		return nil
	}
	if crossed := p.crossed(); crossed != nil {
		idle = slices.DeleteFunc(slices.Clone(weighty), func(i int) bool { return crossed[i] })
		weighty = slices.DeleteFunc(weighty, func(i int) bool { return !crossed[i] })
	}
	describe := func(i int) string {
		if i == 0 {
			return "> rule " + p.after[i].Name + ": now first"
		}
		return "> rule " + p.after[i].Name + ": now after " + p.after[i-1].Name
	}
	return slices.Concat(
		report.FirstFew(weighty, d.changes, "> and %d more rules", describe),
		report.FirstFew(idle, d.changes, "> and %d more rules, which changes no verdict", func(i int) string { return describe(i) + ", which changes no verdict" }),
	)
}

// CheckRemoved refuses a change that removes more than some number of rules.
func CheckRemoved(before, after *policy.Policy, most int) error {
	if len(before.Rules) <= most {
		return nil
	}
	removed := pair(before.Rules, after.Rules).removed
	if len(removed) <= most {
		return nil
	}
	var names []string
	for _, i := range removed[:min(len(removed), report.MostNames)] {
		names = append(names, before.Rules[i].Name)
	}
	return fmt.Errorf("the file would remove %s (%s), and --max-removed allows %d: see that the file is whole, or allow more",
		english.Plural(len(removed), "rule", ""), report.SomeOf(names, len(removed)), most)
}
