package instance

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/compile"
	"github.com/xdp-policer/policer/loader/internal/record"
	"github.com/xdp-policer/policer/policy"
)

// ErrNeedsUpdate is for an edit that Retune cannot make.
var ErrNeedsUpdate = fmt.Errorf("%w: this edit needs Update", errors.ErrUnsupported)

// Retune edits one rule or group by a map update, and decodes only an excerpt of
// the record. It returns that before and after, and leaves the instance unread.
func (in *Instance) Retune(name string, edit func(*policy.Rule) error, linkSpeed uint64, s Setting) (before, after *record.Record, err error) {
	if !in.isOf(s) {
		return nil, nil, ErrNeedsUpdate
	}
	if err := in.mapPublished(); err != nil {
		return nil, nil, err
	}
	text, rules := in.Text(), in.Stamp.Rules(in.Published)
	// The excerpt is to be compiled as the whole was.
	s.Host.Features = abi.CFeature(in.Stamp.Usage.Features) & abi.CFeatureUSES_MANY_RULES
	e, found := excerptFor(name, text, rules)
	if !found {
		return nil, nil, ErrNeedsUpdate
	}
	if before, err = record.Parse(string(e.text)); err != nil {
		return nil, nil, ErrNeedsUpdate
	}
	after = new(*before)
	after.Policy = before.Policy.Clone()
	rule := record.Entries(after.Policy)[e.inExcerpt]
	if err := edit(rule); err != nil {
		return nil, nil, err
	}
	if rule.Name != name {
		return nil, nil, ErrNeedsUpdate
	}
	if err := after.Policy.SetLinkSpeed(linkSpeed); err != nil {
		return nil, nil, err
	}
	if err := after.Policy.Validate(); err != nil {
		return nil, nil, err
	}

	if abi.CFeature(in.Stamp.Usage.Features)&abi.CFeatureUSES_DELAYS != 0 && e.bearsOnOtherShapers(before, after) {
		return nil, nil, ErrNeedsUpdate
	}
	compiled, fits := e.recompile(before, after, s.Host)
	edited := slices.Concat(text[:e.start], lineOf(name, after.AppendText(nil)), text[e.end:])
	if !fits || !in.hasRoom(edited) {
		return nil, nil, ErrNeedsUpdate
	}
	if bytes.Equal(edited, text) {
		return before, after, nil
	}
	if was := &rules[e.inPolicy]; compiled.Edit != was.Edit {
		if err := in.sweep([]*abi.CRule{was}, s); err != nil {
			return nil, nil, err
		}
	}
	rules = slices.Clone(rules)
	rules[e.inPolicy] = compiled
	if err := in.publish(nil, edited, rules, len(in.Published), s.Now); err != nil {
		return nil, nil, err
	}
	return before, after, nil
}

// excerpt is the part of a stored record that bears on one entry.
type excerpt struct {
	text  []byte
	rules []abi.CRule
	// The entry's line is from start to end in the whole text.
	start, end          int
	inPolicy, inExcerpt int
}

// excerptFor reports false for an unknown name, and for a record that is on trial.
func excerptFor(name string, text []byte, rules []abi.CRule) (e excerpt, found bool) {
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
			if wanted || string(kind) == "group" || rules[index].Has(abi.CRuleFlagRULE_HAS_GUARANTEE) {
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
func (e *excerpt) recompile(before, after *record.Record, host compile.Host) (abi.CRule, bool) {
	stored := &compile.Previous{Policy: before.Policy, Rules: e.rules, FirstUnits: abi.PageUnits}
	old, errBefore := compile.New(before, host, stored)
	p, errAfter := compile.New(after, host, stored)
	if errBefore != nil || errAfter != nil || p.Usage != old.Usage || !p.PlaceInPlace() ||
		record.Entries(after.Policy)[e.inExcerpt].Parent != record.Entries(before.Policy)[e.inExcerpt].Parent {
		return abi.CRule{}, false
	}
	compiled := p.Rules[e.inExcerpt]
	// A fair group's shares follow from all its children, and theirs from it.
	if was, is := record.Entries(before.Policy)[e.inExcerpt], record.Entries(after.Policy)[e.inExcerpt]; was.Fair.Children || is.Fair.Children || was.Weight != is.Weight {
		return abi.CRule{}, false
	}
	// The plan has numbered the groups as they stand in the excerpt.
	compiled.Parent = e.rules[e.inExcerpt].Parent
	return compiled, true
}

// bearsOnOtherShapers tells whether the edit can change what a group and the rules that
// delay under it know of each other, which an excerpt has too little to work out.
func (e *excerpt) bearsOnOtherShapers(before, after *record.Record) bool {
	was, is := record.Entries(before.Policy)[e.inExcerpt], record.Entries(after.Policy)[e.inExcerpt]
	const largestHarmlessNum = 1 << 28
	return e.inExcerpt >= len(before.Policy.Rules) || is.Parent != "" &&
		(was.Exceed != is.Exceed || was.MaxDelay != is.MaxDelay || was.Weight != is.Weight ||
			max(was.Rate.Num, is.Rate.Num, was.Guarantee.Num, is.Guarantee.Num) > largestHarmlessNum)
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
