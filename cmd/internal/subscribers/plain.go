// Package subscribers turns tables of subscribers into policies.
package subscribers

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/xdp-policer/policer/policy"
)

// Options apply to either kind of table.
type Options struct {
	// Base comes before the table's rules and groups.
	Base policy.Policy
	// Defaults has the keys that a rule gets where its row gives none.
	Defaults policy.Rule
	Decimal  Decimal
}

func (o *Options) newPolicy(rules int) *policy.Policy {
	p := o.Base
	p.Groups, p.Rules = slices.Clone(p.Groups), slices.Grow(slices.Clone(p.Rules), rules)
	return &p
}

// Plain reads a table whose columns are policy keys, by their headings or by
// mappings. It returns a valid policy and warnings, or a [*policy.Error].
func Plain(f File, mappings []Mapping, o Options) (*policy.Policy, []string, error) {
	t, err := openTable(f, func(heading string) bool { return slices.ContainsFunc(columnsHeaded(heading, mappings), isName) },
		"name, or one that --column maps to name. For a ShapedDevices.csv, add --libreqos")
	if err != nil {
		return nil, nil, err
	}
	names, columns, unused, err := t.columns(mappings)
	if err != nil {
		return nil, nil, err
	}
	s := newRoster(t)
	if err := t.eachRow(func(r row) error { return s.addPlainRow(r, names, columns, o.Decimal) }); err != nil {
		return nil, nil, err
	}
	p, warnings, err := s.plainPolicy(o)
	if unused != nil {
		warnings = append(warnings, fmt.Sprintf("%s: no key is named by %.40q: map a column with --column HEADING=KEY, or silence this with HEADING=-", f.Name, unused))
	}
	return p, warnings, err
}

func (s *roster) addPlainRow(r row, names int, columns []column, mark Decimal) error {
	if rest, marked := strings.CutPrefix(r.cells[0], "#"); marked && strings.IndexFunc(rest, unicode.IsDigit) != 0 {
		if !slices.ContainsFunc(r.cells[1:], isFilled) {
			return nil
		}
		return s.errorAt(r.number, 0, "%.80q may be a comment or a subscriber: remove the row, or its #", r.cells[0])
	}
	if err := s.checkWidth(r); err != nil {
		return err
	}
	e, err := s.entryFor(r, names)
	for _, c := range columns {
		if err == nil {
			err = s.add(e, r, c, mark)
		}
	}
	return err
}

func (s *roster) plainPolicy(o Options) (*policy.Policy, []string, error) {
	p := o.newPolicy(len(s.entries))
	parents := s.resolveParents(o.Base.Groups)
	var unlimited []int
	for _, e := range s.entries {
		isGroup, list, start := parents[e.name], &p.Rules, o.Defaults
		if isGroup {
			list, start = &p.Groups, policy.Rule{}
		}
		*list = append(*list, start)
		r := &(*list)[len(*list)-1]
		e.keepOriginal()
		if err := s.fill(r, e); err != nil {
			return nil, nil, err
		}
		if !isGroup && !e.hasMatch() {
			return nil, nil, s.errorAt(e.row, wholeRow, "%.80q has no address or other match, so its rule would take every packet: "+
				"fill in a column such as dst, map one with --column, or remove the row", e.original)
		}
		if r.Rate == (policy.Rate{}) && r.Conform == (policy.Action{}) {
			unlimited = append(unlimited, e.row)
		}
	}
	return p, s.warning(unlimited, "there is no rate, and so no limit of its own"), s.validate(p)
}

// resolveParents turns each parent into a group's name, and returns those names.
// A group of the base is also known by its description, which may have spaces.
func (s *roster) resolveParents(base []policy.Rule) map[string]bool {
	inBase := map[string]string{}
	for i := range base {
		inBase[base[i].Description] = base[i].Name
	}
	for i := range base {
		inBase[base[i].Name] = base[i].Name
	}
	names, parents := map[string]string{}, map[string]bool{}
	for _, e := range s.entries {
		for i := range e.values {
			v := &e.values[i]
			if v.key != "parent" {
				continue
			}
			if names[v.text] == "" {
				name := ruleName(v.text)
				if s.byName[name] == nil {
					name = cmp.Or(inBase[v.text], name)
				}
				names[v.text], parents[name] = name, true
			}
			v.text = names[v.text]
		}
	}
	return parents
}

// keepOriginal puts a name that had to change at the start of the description.
func (e *entry) keepOriginal() {
	if e.name == e.original {
		return
	}
	for i, v := range e.values {
		if v.key == "description" {
			if v.text != e.original {
				e.values[i].text = e.original + ": " + v.text
			}
			return
		}
	}
	e.values = append(e.values, value{"description", e.original, e.row, wholeRow})
}

var matchKeys = slices.DeleteFunc(policy.Keys(), func(k policy.Key) bool { return !k.Match })

func (e *entry) hasMatch() bool {
	return slices.ContainsFunc(matchKeys, func(k policy.Key) bool {
		_, found := e.find(k.Name)
		return found
	})
}
