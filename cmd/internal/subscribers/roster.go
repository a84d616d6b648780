package subscribers

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/xdp-policer/policer/policy"
)

const (
	// mostEntries is as many rules and groups as a policy can hold.
	mostEntries = 400_000
	usualValues = 6
)

// roster gathers the rows of a table under their names.
type roster struct {
	*table
	entries []*entry
	byName  map[string]*entry
}

// entry is all that the rows with one name say.
type entry struct {
	// name is the rule's, and original is the table's.
	name, original string
	row            int
	values         []value
}

// value is a cell, or one item of a list in a cell, as a policy spells it.
type value struct {
	key, text   string
	row, column int
}

func newRoster(t *table) *roster { return &roster{table: t, byName: map[string]*entry{}} }

// entryFor finds or starts the entry that a row names in a column.
func (s *roster) entryFor(r row, column int) (*entry, error) {
	original, err := nameIn(r.cells[column])
	if err != nil {
		return nil, s.errorAt(r.number, column, "%v", err)
	}
	name := ruleName(original)
	e := s.byName[name]
	switch {
	case e == nil && len(s.entries) == mostEntries:
		return nil, s.errorAt(r.number, wholeRow, "too many names: the limit is 200,000 rules on one device")
	case e == nil:
		e = &entry{name: name, original: original, row: r.number, values: make([]value, 0, min(len(r.cells), usualValues))}
		s.entries, s.byName[name] = append(s.entries, e), e
	case e.original != original:
		return nil, s.errorAt(r.number, column, "%.80q and the name in row %d both become %s: rename one", original, e.row, name)
	}
	return e, nil
}

// add gives an entry a row's cell, unless that is empty.
func (s *roster) add(e *entry, r row, c column, mark Decimal) error {
	cell := r.cells[c.index]
	if cell == "" {
		return nil
	}
	var err error
	items := []string{""}
	switch kindOf[c.key] {
	case joined:
		items, err = listItems(cell)
	case measured:
		items[0], err = quantity(cell, c.unit, mark)
	default:
		items[0], err = oneLine(cell)
	}
	if err != nil {
		return s.errorAt(r.number, c.index, "%v", err)
	}
	for _, item := range items {
		e.values = append(e.values, value{c.key, item, r.number, c.index})
	}
	return nil
}

// kind is how a key's cells are read.
type kind uint8

const (
	verbatim kind = iota + 1
	// A joined key has the items of all its cells.
	joined
	measured
)

var kindOf = func() map[string]kind {
	kinds := map[string]kind{}
	for _, k := range policy.Keys() {
		takes := func(text string) bool { return new(policy.Rule).Set(k.Name, text) == nil }
		switch {
		// All TCP flags must hold, so joining them would narrow the match.
		case k.Match && k.List && k.Name != "tcp-flags":
			kinds[k.Name] = joined
		case !takes("a") && (takes("1mbit") || takes("1s") || takes("1")):
			kinds[k.Name] = measured
		default:
			kinds[k.Name] = verbatim
		}
	}
	return kinds
}()

func (e *entry) find(key string) (value, bool) {
	i := slices.IndexFunc(e.values, func(v value) bool { return v.key == key })
	if i < 0 {
		return value{row: e.row, column: wholeRow}, false
	}
	return e.values[i], true
}

// fill sets a rule's keys from an entry's values, key by key.
func (s *roster) fill(r *policy.Rule, e *entry) error {
	r.Name = e.name
	slices.SortStableFunc(e.values, func(a, b value) int { return strings.Compare(a.key, b.key) })
	for rest := e.values; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].key == rest[0].key {
			n++
		}
		if err := s.setKey(r, rest[:n]); err != nil {
			return err
		}
		rest = rest[n:]
	}
	return nil
}

// setKey joins the values of one key, or else wants them to agree.
func (s *roster) setKey(r *policy.Rule, values []value) error {
	first := values[0]
	for _, v := range slices.Backward(values) {
		if err := r.Set(v.key, v.text); err != nil {
			return s.errorAt(v.row, v.column, "%s", messageOf(err))
		}
	}
	if len(values) == 1 || first.key == "description" {
		return nil
	}
	if kindOf[first.key] == joined {
		if err := r.Set(first.key, strings.Join(distinctTexts(values), ",")); err != nil {
			return s.errorAt(first.row, first.column, "%s", messageOf(err))
		}
		return nil
	}
	for _, v := range values[1:] {
		if v.text != first.text && v.meaning() != first.meaning() {
			return s.errorAt(v.row, v.column, "%.80q differs from %.80q in %s, which has the same name: make them agree, or rename one",
				v.text, first.text, s.place(first.row, first.column))
		}
	}
	return nil
}

func distinctTexts(values []value) (texts []string) {
	seen := map[string]bool{}
	for _, v := range values {
		if !seen[v.text] {
			texts, seen[v.text] = append(texts, v.text), true
		}
	}
	return texts
}

// meaning is the same for 1gbit and 1000mbit.
func (v value) meaning() string {
	var r policy.Rule
	_ = r.Set(v.key, v.text) // setKey has tried it
	return maps.Collect(r.Settings())[v.key]
}

func messageOf(err error) string {
	if invalid, ok := errors.AsType[*policy.Error](err); ok {
		return invalid.Message
	}
	return err.Error()
}

// validate lays the policy's first fault at the cell that caused it.
func (s *roster) validate(p *policy.Policy) error {
	if len(s.entries) == 0 {
		return s.errorf("the table has no rows under its header, and applying its policy would lift every limit")
	}
	err := p.Validate()
	invalid, ok := errors.AsType[*policy.Error](err)
	if !ok {
		return err
	}
	e := s.byName[invalid.Rule]
	if e == nil {
		return err
	}
	v, found := e.find(invalid.Key)
	if !found && invalid.Key != "" {
		return s.errorAt(v.row, v.column, "%s: %s", invalid.Key, invalid.Message)
	}
	return s.errorAt(v.row, v.column, "%s", invalid.Message)
}

// warning is said once, of the first row and the number of others.
func (s *roster) warning(rows []int, text string) []string {
	if len(rows) == 0 {
		return nil
	}
	place := s.place(rows[0], wholeRow)
	if len(rows) > 1 {
		place += fmt.Sprintf(" and %d more", len(rows)-1)
	}
	return []string{fmt.Sprintf("%s: %s: %s", s.Name, place, text)}
}
