package subscribers

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/xdp-policer/policer/policy"
)

// plainTable reads a table whose rows are rules and groups.
type plainTable struct {
	*roster
	names   int
	columns []column
	// parents gives each text in a parent column, of a bad row too, the name of its group.
	parents map[string]string
}

// Plain reads a table whose columns are policy keys, by their headings or by
// mappings. It returns a valid policy and warnings, or one [*policy.Error] or several joined.
func Plain(f File, mappings []Mapping, o Options) (*policy.Policy, []string, error) {
	t, err := openTable(f, &o, func(heading string) bool { return slices.ContainsFunc(columnsHeaded(heading, mappings), isName) },
		"name, or one that --column maps to name. For a ShapedDevices.csv, add --libreqos")
	if err != nil {
		return nil, nil, err
	}
	s := &plainTable{roster: newRoster(t, o), parents: map[string]string{}}
	var unused []string
	if s.names, s.columns, unused, err = t.columns(mappings); err != nil {
		return nil, nil, err
	}
	t.eachRow(s.addRow)
	p, warnings, err := s.finish(s.draft())
	if unused != nil {
		warnings = append(warnings, fmt.Sprintf("%s: no key is named by %.40q: map a column with --column HEADING=KEY, or silence this with HEADING=-", f.Name, unused))
	}
	return p, warnings, err
}

func (s *plainTable) addRow(r row) {
	if rest, marked := strings.CutPrefix(r.cells[0], "#"); marked && strings.IndexFunc(rest, unicode.IsDigit) != 0 {
		if slices.ContainsFunc(r.cells[1:], isFilled) {
			s.reject(r.number, 0, "%.80q may be a comment or a subscriber: remove the row, or its #", r.cells[0])
		}
		return
	}
	var values []value
	e := s.entryFor(r, s.names)
	if s.checkWidth(r) {
		values = s.valuesIn(r, s.columns)
	}
	if parent, found := find(values, parentKey); found {
		s.parents[parent.text] = ""
	}
	s.merge(e, r, values)
}

func (s *plainTable) draft() *draft {
	d := s.newDraft()
	isGroup := s.resolveParents(d.Groups)
	for _, e := range s.entries {
		if s.isHopeless() {
			break
		}
		for i := range e.settings {
			if v := &e.settings[i]; v.key == parentKey {
				v.text = s.parents[v.text]
			}
		}
		if isGroup[e.name] {
			s.addGroup(d, e)
		} else if s.isUsable(e) {
			s.addRule(d, e)
		}
	}
	return d
}

func (s *plainTable) addGroup(d *draft, e *entry) {
	var g policy.Rule
	if e.hasBadRow || !s.fill(&g, e) {
		s.fail(s.errorf("%.80q is the parent of other rows, so it must be corrected before they can be used", e.original))
	}
	d.Groups = append(d.Groups, g)
}

func (s *plainTable) addRule(d *draft, e *entry) {
	if !e.hasMatch() {
		s.reject(e.row, wholeRow, "%.80q has no address or other match, so its rule would take every packet: "+
			"fill in a column such as dst, map one with --column, or remove the row", e.original)
		return
	}
	d.Rules = append(d.Rules, s.Defaults)
	switch r := &d.Rules[len(d.Rules)-1]; {
	case !s.fill(r, e):
		d.Rules = d.Rules[:len(d.Rules)-1]
	case r.Rate == policy.Rate{} && r.Conform == policy.Action{}:
		s.warn(e.row, "there is no rate, and so no limit of its own")
	}
}

// resolveParents finds the group that each parent stands for, and returns their names.
// A group of another file is also known by its description, which may have spaces.
func (s *plainTable) resolveParents(given []policy.Rule) map[string]bool {
	known := map[string]string{}
	for i := range given {
		known[given[i].Description] = given[i].Name
	}
	for i := range given {
		known[given[i].Name] = given[i].Name
	}
	isGroup := map[string]bool{}
	for text := range s.parents {
		name := ruleName(text)
		if s.byName[name] == nil {
			name = cmp.Or(known[text], name)
		}
		s.parents[text], isGroup[name] = name, true
	}
	return isGroup
}

var matchKeys = slices.DeleteFunc(policy.Keys(), func(k policy.Key) bool { return !k.Match })

func (e *entry) hasMatch() bool {
	return len(e.items) > 0 || slices.ContainsFunc(matchKeys, func(k policy.Key) bool {
		_, found := find(e.settings, k.Name)
		return found
	})
}
