// Package subscribers turns tables of subscribers into policies.
package subscribers

import (
	"bytes"
	"errors"
	"reflect"
	"slices"

	"golang.org/x/text/encoding"

	"github.com/xdp-policer/policer/policy"
)

// Options apply to either kind of table.
type Options struct {
	// The rules of Base come before the table's, and those of After come last.
	Base, After policy.Policy
	// Defaults has the keys that a rule gets where its row gives none.
	Defaults policy.Rule
	Decimal  Decimal
	// Encoding is the table's, or nil for UTF-8.
	Encoding encoding.Encoding
	// SkipBad leaves bad rows out, with a warning.
	SkipBad bool
}

// draft is a policy that has yet to get the rules of After.
type draft struct {
	policy.Policy
	// The table's own groups and rules start at these.
	firstGroup, firstRule int
}

// newDraft lets Base and After declare the same group or list, since each must be valid alone.
func (s *roster) newDraft() *draft {
	d := &draft{Policy: s.Base, firstRule: len(s.Base.Rules)}
	d.Rules = slices.Grow(slices.Clone(d.Rules), len(s.entries)+len(s.After.Rules))
	d.Groups, d.Lists = slices.Clone(d.Groups), slices.Clone(d.Lists)
	d.PassMalformed = d.PassMalformed || s.After.PassMalformed
	inBase := byName(s.Base.Groups)
	for _, g := range s.After.Groups {
		if !reflect.DeepEqual(&g, inBase[g.Name]) {
			d.Groups = append(d.Groups, g)
		}
	}
	for _, l := range s.After.Lists {
		if !slices.ContainsFunc(s.Base.Lists, func(other policy.List) bool { return other.Name == l.Name && other.File == l.File }) {
			d.Lists = append(d.Lists, l)
		}
	}
	d.firstGroup = len(d.Groups)
	return d
}

func byName(groups []policy.Rule) map[string]*policy.Rule {
	named := make(map[string]*policy.Rule, len(groups))
	for i := range groups {
		named[groups[i].Name] = &groups[i]
	}
	return named
}

// finish returns a valid policy and warnings, or the reasons why the table gives none.
func (s *roster) finish(d *draft) (*policy.Policy, []string, error) {
	d.Rules = append(d.Rules, s.After.Rules...)
	d.makeGroupsFair()
	if !s.isHopeless() {
		s.validate(d)
	}
	rules := d.Rules[d.firstRule : len(d.Rules)-len(s.After.Rules)]
	if len(rules) == 0 && (s.SkipBad || s.badRows == 0) {
		s.fail(s.errorf("the table has no row that gives a rule, and applying its policy would lift every limit"))
	}
	if err := s.refusal(); err != nil {
		return nil, nil, err
	}
	d.weighGroups(rules)
	scaled := d.fitGuarantees(rules)
	if scaled != nil { // a guarantee-burst may be too deep for its new rate
		if s.validate(d); s.refusal() != nil {
			return nil, nil, s.refusal()
		}
	}
	return &d.Policy, append(s.warningLines(), scaled...), nil
}

// validate lays each fault of the policy at the cell that caused it, and takes out the rules that have one.
func (s *roster) validate(d *draft) {
	err := d.Validate()
	if first, ok := errors.AsType[*policy.Error](err); ok && s.byName[first.Rule] != nil {
		s.dropInvalidRules(d, first)
		if err = d.Validate(); s.isHopeless() {
			return
		}
	}
	if invalid, ok := errors.AsType[*policy.Error](err); ok && s.byName[invalid.Rule] != nil {
		v, message := s.blame(invalid)
		err = s.errorAt(v.row, v.column, "%s", message)
	}
	s.fail(err)
}

// dropInvalidRules tries each of the table's rules alone with the groups above it, since
// a policy tells only its first fault.
func (s *roster) dropInvalidRules(d *draft, first *policy.Error) {
	groups, alone := byName(d.Groups), policy.Policy{}
	for _, l := range d.Lists {
		alone.Lists = append(alone.Lists, policy.List{Name: l.Name})
	}
	d.Rules = slices.DeleteFunc(d.Rules, func(r policy.Rule) bool {
		if s.byName[r.Name] == nil || s.isHopeless() {
			return false
		}
		alone.Rules, alone.Groups = append(alone.Rules[:0], r), alone.Groups[:0]
		for g := groups[r.Parent]; g != nil && len(alone.Groups) < mostLevels; g = groups[g.Parent] {
			alone.Groups = append(alone.Groups, *g)
		}
		invalid, ok := errors.AsType[*policy.Error](alone.Validate())
		if !ok || invalid.Rule != r.Name {
			return false
		}
		if first.Rule == r.Name { // with all the groups at hand, it names the nearest to a mistyped one
			invalid = first
		}
		v, message := s.blame(invalid)
		s.reject(v.row, v.column, "%s", message)
		return true
	})
}

// blame finds the cell behind a fault of an entry's rule or group.
func (s *roster) blame(invalid *policy.Error) (value, string) {
	e := s.byName[invalid.Rule]
	if v, found := find(slices.Concat(e.settings, e.items), invalid.Key); found {
		return v, invalid.Message
	}
	return value{row: e.row, column: wholeRow}, (&policy.Error{Key: invalid.Key, Message: invalid.Message}).Error()
}

// Print returns a policy as a file, unless that would be past the limits on files.
func Print(p *policy.Policy) ([]byte, error) {
	var text bytes.Buffer
	if _, err := p.WriteTo(&text); err != nil {
		return nil, err
	}
	// Reading it back takes longer than making it, so that is kept for a file that may be too large.
	// A mark of YAML stands for two of the 8,000,000 keys and values at most.
	const surelyFewMarks = 4_000_000
	marks := 0
	for _, mark := range []byte(":,-?[{") {
		marks += bytes.Count(text.Bytes(), []byte{mark})
	}
	if text.Len() <= maxFileSize && marks <= surelyFewMarks {
		return text.Bytes(), nil
	}
	if _, err := policy.Parse("", bytes.NewReader(text.Bytes())); err != nil {
		return nil, &policy.Error{Message: "the policy could not be applied, so shorten the descriptions or split the table: " + messageOf(err)}
	}
	return text.Bytes(), nil
}
