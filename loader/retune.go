package loader

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/policy"
)

var errNeedsUpdate = fmt.Errorf("%w: this edit needs Update", errors.ErrUnsupported)

// Retune edits the limits of one rule or group, with the result that [Update]
// gives, but without decoding the rest of a large policy. So the change's
// policies are excerpts: that rule, the groups, and the rules with a guarantee.
//
// If the name is new, or the edit takes more than a map update, nothing changes
// and the error matches [errors.ErrUnsupported]: use Update then.
func Retune(device, name string, edit func(*policy.Rule) error) (*Change, error) {
	w, err := beginWriting(byName(device))
	if err != nil {
		return nil, err
	}
	defer w.close()
	in := w.current
	if in == nil || in.stamp.Layout != layoutVersion || in.stamp.Object != thisObject() {
		return nil, errNeedsUpdate
	}
	if in.published, err = mapInner(in.maps[bpfMapPolicerRules], 0, unix.PROT_READ); err != nil {
		return nil, explain(err)
	}
	in.capacity = len(in.published)
	before, after, err := in.retune(name, edit, w.hook.Speed(), kernelNow)
	if err != nil {
		return nil, err
	}
	return &Change{Before: before.policy, After: after.policy, Device: w.describe(after)}, nil
}

// retune returns the excerpts, and leaves the instance's record unread.
func (in *instance) retune(name string, edit func(*policy.Rule) error, linkSpeed uint64, now func() uint64) (before, after *record, err error) {
	text := in.text()
	rules := overlay[bpfRule](in.published, int(in.stamp.TextOffset)/sizeOf[bpfRule]())
	e, found := excerptFor(name, text, rules)
	if !found {
		return nil, nil, errNeedsUpdate
	}
	if before, err = parseRecord(string(e.text)); err != nil {
		return nil, nil, errNeedsUpdate
	}
	after = new(*before)
	after.policy = clone(before.policy)
	rule := entries(after.policy)[e.inExcerpt]
	if err := edit(rule); err != nil {
		return nil, nil, err
	}
	if rule.Name != name {
		return nil, nil, errNeedsUpdate
	}
	if err := after.policy.SetLinkSpeed(linkSpeed); err != nil {
		return nil, nil, err
	}
	if err := after.policy.Validate(); err != nil {
		return nil, nil, err
	}

	compiled, fits := e.recompile(before, after)
	edited := slices.Concat(text[:e.start], lineOf(name, after.appendText(nil)), text[e.end:])
	if !fits || int(in.stamp.TextOffset)+len(edited) > in.capacity {
		return nil, nil, errNeedsUpdate
	}
	if bytes.Equal(edited, text) {
		return before, after, nil
	}
	rules = slices.Clone(rules)
	rules[e.inPolicy] = compiled
	if err := in.publish(nil, edited, rules, now); err != nil {
		return nil, nil, explain(err)
	}
	return before, after, nil
}

// excerpt is the part of a stored record that bears on one entry.
type excerpt struct {
	text  []byte
	rules []bpfRule
	// The entry's line is from start to end in the whole text.
	start, end          int
	inPolicy, inExcerpt int
}

// excerptFor reports false for an unknown name, and for a record that is on trial.
func excerptFor(name string, text []byte, rules []bpfRule) (e excerpt, found bool) {
	offset, index := 0, 0
	for line := range bytes.Lines(text) {
		offset += len(line)
		switch kind, named := headOf(line); string(kind) {
		case "trial":
			return e, false
		case "rule", "group":
			wanted := string(named) == name
			if wanted {
				e.start, e.end, e.inPolicy, e.inExcerpt, found = offset-len(line), offset, index, len(e.rules), true
			}
			if wanted || string(kind) == "group" || rules[index].has(bpfRuleFlagRULE_HAS_GUARANTEE) {
				e.text, e.rules = append(e.text, line...), append(e.rules, rules[index])
			}
			index++
		default:
			e.text = append(e.text, line...)
		}
	}
	return e, found
}

// recompile reports false unless the loaded program can enforce the edited entry.
func (e *excerpt) recompile(before, after *record) (bpfRule, bool) {
	old, errBefore := newPlan(before)
	p, errAfter := newPlan(after)
	if errBefore != nil || errAfter != nil || p.features != old.features ||
		p.entries[e.inExcerpt].Parent != old.entries[e.inExcerpt].Parent ||
		!p.placeInPlace(&instance{record: before, rules: e.rules}) {
		return bpfRule{}, false
	}
	compiled := p.rules[e.inExcerpt]
	// The plan has numbered the groups as they stand in the excerpt.
	compiled.Parent = e.rules[e.inExcerpt].Parent
	return compiled, true
}

// headOf returns the first two words of a record's line.
func headOf(line []byte) (kind, name []byte) {
	kind, line, _ = bytes.Cut(line, []byte{'\t'})
	return kind, line[:max(bytes.IndexAny(line, "\t\n"), 0)]
}

func lineOf(name string, text []byte) []byte {
	for line := range bytes.Lines(text) {
		if kind, named := headOf(line); string(named) == name && (string(kind) == "rule" || string(kind) == "group") {
			return line
		}
	}
	return nil
}
