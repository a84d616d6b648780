package review

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/xdp-policer/policer/policy"
)

const (
	changesOfAKind = 50
	itemsOfAList   = 6
)

// Diff returns a line for each change from one policy to another: + added,
// - removed, ~ changed and > moved. Of each kind, it spells out the first 50.
func Diff(before, after *policy.Policy) []string {
	var lines []string
	if before.PassMalformed != after.PassMalformed {
		fate := map[bool]string{false: "drop", true: "pass"}
		lines = append(lines, "~ malformed: "+fate[before.PassMalformed]+" -> "+fate[after.PassMalformed])
	}
	groups, rules := pair(before.Groups, after.Groups), pair(before.Rules, after.Rules)
	return slices.Concat(lines, listEdits(before.Lists, after.Lists), groups.edits("group"), rules.edits("rule"), rules.moves())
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

func (p pairing) edits(noun string) []string {
	return slices.Concat(
		firstFew(p.removed, changesOfAKind, "- and %d more "+noun+"s", func(i int) string {
			return "- " + noun + " " + p.before[i].Name
		}),
		firstFew(p.added, changesOfAKind, "+ and %d more "+noun+"s", func(i int) string {
			return "+ " + noun + " " + p.after[i].Name + settings(&p.after[i])
		}),
		firstFew(p.changed, changesOfAKind, "~ and %d more "+noun+"s", func(i int) string {
			return "~ " + noun + " " + p.after[i].Name + ": " + changedKeys(&p.before[p.origin[i]], &p.after[i])
		}),
	)
}

func settings(r *policy.Rule) string {
	text, separator := "", ": "
	for key, value := range r.Settings() {
		text, separator = text+separator+key+" "+shortList(strings.Split(value, ",")), ", "
	}
	return text
}

func shortList(items []string) string {
	if len(items) > itemsOfAList {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:itemsOfAList], ","), len(items)-itemsOfAList)
	}
	return strings.Join(items, ",")
}

func changedKeys(before, after *policy.Rule) string {
	was, is := maps.Collect(before.Settings()), maps.Collect(after.Settings())
	var changes []string
	for _, k := range policy.Keys() {
		if was[k.Name] != is[k.Name] {
			changes = append(changes, k.Name+" "+changedValue(cmp.Or(was[k.Name], "(unset)"), cmp.Or(is[k.Name], "(unset)")))
		}
	}
	return strings.Join(changes, ", ")
}

// changedValue gives both values or, between long lists, the items that came and went.
func changedValue(was, is string) string {
	old, now := strings.Split(was, ","), strings.Split(is, ",")
	if min(len(old), len(now)) < itemsOfAList {
		return shortList(old) + " -> " + shortList(now)
	}
	var changes []string
	if gained := without(now, old); len(gained) > 0 {
		changes = append(changes, "gains "+shortList(gained))
	}
	if lost := without(old, now); len(lost) > 0 {
		changes = append(changes, "loses "+shortList(lost))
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

func (p pairing) moves() []string {
	return firstFew(moved(p.origin), changesOfAKind, "> and %d more rules", func(i int) string {
		if i == 0 {
			return "> rule " + p.after[i].Name + ": now first"
		}
		return "> rule " + p.after[i].Name + ": now after " + p.after[i-1].Name
	})
}

// moved returns the fewest rules whose moving explains the new order: those
// outside a longest run, gaps allowed, of rising origins.
func moved(origin []int) (indexes []int) {
	var ends []int // ends[n] is the lowest origin that ends a run of n+1
	runBefore := make([]int, len(origin))
	for i, old := range origin {
		if old < 0 {
			continue
		}
		n, _ := slices.BinarySearch(ends, old)
		if runBefore[i] = n; n == len(ends) {
			ends = append(ends, old)
		}
		ends[n] = old
	}
	wanted := len(ends) - 1
	for i, old := range slices.Backward(origin) {
		switch {
		case old < 0:
		case runBefore[i] == wanted:
			wanted--
		default:
			indexes = append(indexes, i)
		}
	}
	slices.Reverse(indexes)
	return indexes
}

// firstFew describes the first items, and counts the rest.
func firstFew[T any](items []T, most int, rest string, describe func(T) string) (lines []string) {
	for _, item := range items[:min(len(items), most)] {
		lines = append(lines, describe(item))
	}
	if len(items) > most {
		lines = append(lines, fmt.Sprintf(rest, len(items)-most))
	}
	return lines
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
	for _, i := range removed[:min(len(removed), mostNames)] {
		names = append(names, before.Rules[i].Name)
	}
	return fmt.Errorf("the file would remove %s (%s), and --max-removed allows %d: see that the file is whole, or allow more",
		english.Plural(len(removed), "rule", ""), someOf(names, len(removed)), most)
}
