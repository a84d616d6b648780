package subscribers

import (
	"errors"
	"net/netip"
	"slices"
	"strings"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/policy"
)

// These are as much as a policy can hold.
const (
	mostEntries  = 400_000
	mostPrefixes = 1_000_000
	mostItems    = 5_000_000
	mostLevels   = 8
)

// roster gathers the rows of a table under their names.
type roster struct {
	*table
	Options
	entries []*entry
	byName  map[string]*entry
	// reserved are the names of the rules and groups that come from other files.
	reserved map[string]bool
	// isLenient takes what LibreQoS does: rows that disagree, and prefixes with host bits.
	isLenient bool

	prefixes, items int
	quantities      map[cellOfColumn]string
	// values and trial are reused for each row.
	values []value
	trial  policy.Rule
}

type cellOfColumn struct {
	cell string
	column
}

// entry is all that the good rows with one name say.
type entry struct {
	// name is the rule's, and original is the table's.
	name, original string
	// row is the first good one, or 0.
	row       int
	hasBadRow bool
	// settings has one value for a key, and items has those of the keys that are joined.
	settings, items []value
}

// value is a cell, or one item of a list in a cell, as a policy spells it.
type value struct {
	key, text   string
	row, column int
}

func newRoster(t *table, o Options) *roster {
	s := &roster{table: t, Options: o, byName: map[string]*entry{}, reserved: map[string]bool{}, quantities: map[cellOfColumn]string{}}
	for _, list := range [][]policy.Rule{o.Base.Groups, o.Base.Rules, o.After.Groups, o.After.Rules} {
		for i := range list {
			s.reserved[list[i].Name] = true
		}
	}
	return s
}

// entryFor finds or starts the entry that a row names in a column. For a bad name, it is one that belongs to no table.
func (s *roster) entryFor(r row, column int) *entry {
	original, err := nameIn(r.cell(column))
	name := ruleName(original)
	e := s.byName[name]
	switch {
	case err != nil:
		s.reject(r.number, column, "%v", err)
	case s.reserved[name]:
		s.reject(r.number, column, "the policy of --base or --after also has a rule or group %s: rename one", name)
	case e == nil && len(s.entries) == mostEntries:
		s.fail(s.errorAt(r.number, wholeRow, "too many names: the limit is 200,000 rules on one device"))
	case e == nil:
		e = &entry{name: name, original: original, settings: make([]value, 0, 3), items: make([]value, 0, 2)}
		s.entries, s.byName[name] = append(s.entries, e), e
		return e
	case e.original == original:
		return e
	default:
		s.reject(r.number, column, "%.80q and the name in row %d both become %s: rename one", original, e.row, name)
	}
	return &entry{}
}

// valuesIn returns what the good cells of a row hold, until the next call. The columns are in order.
func (s *roster) valuesIn(r row, columns []column) []value {
	s.values = s.values[:0]
	for _, c := range columns {
		if c.index >= len(r.cells) {
			break
		}
		if cell := r.cells[c.index]; cell != "" {
			if err := s.readCell(cell, c, r.number); err != nil {
				s.reject(r.number, c.index, "%s", messageOf(err))
			}
		}
	}
	return s.values
}

func (s *roster) readCell(cell string, c column, row int) (err error) {
	texts := []string{""}
	switch kindOf[c.key] {
	case joined:
		texts, err = listItems(cell)
		s.items += len(texts)
	case measured:
		return s.readQuantity(cell, c, row)
	default:
		texts[0], err = oneLine(cell)
	}
	for i := 0; err == nil && i < len(texts) && s.fatal == nil; i++ {
		v := value{c.key, texts[i], row, c.index}
		if s.isLenient && kindOf[c.key] == joined {
			s.clearHostBits(&v)
		}
		if err = s.try(v); err == nil {
			s.values = append(s.values, v)
		}
	}
	return err
}

// readQuantity remembers the good cells, since thousands of rows have the same few plans.
func (s *roster) readQuantity(cell string, c column, row int) (err error) {
	const mostRemembered = 4096
	v, where := value{key: c.key, row: row, column: c.index}, cellOfColumn{cell, c}
	if v.text = s.quantities[where]; v.text == "" {
		if v.text, err = quantity(cell, c.unit, s.Decimal); err == nil {
			err = s.try(v)
		}
		if err != nil {
			return err
		}
		if len(s.quantities) < mostRemembered {
			s.quantities[where] = v.text
		}
	}
	s.values = append(s.values, v)
	return nil
}

func (s *roster) clearHostBits(v *value) {
	if !strings.Contains(v.text, "/") {
		return
	}
	if p, err := netip.ParsePrefix(v.text); err == nil && p != p.Masked() {
		s.warn(v.row, "%s has bits set after its prefix, and is taken for %s", p, p.Masked())
		v.text = p.Masked().String()
	}
}

// try checks a value by itself, and that the table has not outgrown a policy.
func (s *roster) try(v value) error {
	if v.key == parentKey { // it has yet to become a name
		return nil
	}
	m := &s.trial.Match
	m.Src, m.Dst = nil, nil
	err := s.trial.Set(v.key, v.text)
	if s.prefixes += len(m.Src) + len(m.Dst); s.prefixes > mostPrefixes || s.items > mostItems {
		s.fail(s.errorAt(v.row, v.column, "too much to match on: the limit is 1,000,000 prefixes and 4,000,000 other values in one policy"))
	}
	return err
}

// merge gives an entry the values of a row, and reports whether the row was good.
func (s *roster) merge(e *entry, r row, values []value) bool {
	settings, items := e.settings, e.items
	for _, v := range values {
		if kindOf[v.key] == joined {
			items = append(items, v)
			continue
		}
		switch first, found := find(settings, v.key); {
		case !found:
			settings = append(settings, v)
		case v.key == descriptionKey || v.text == first.text || v.key != parentKey && v.meaning() == first.meaning():
		case s.isLenient:
			s.warn(v.row, "%s differs from %s in row %d of the same circuit, and the earlier one is used", v.text, first.text, first.row)
		default:
			s.reject(v.row, v.column, "%.80q differs from %.80q in %s, which has the same name: make them agree, or rename one",
				v.text, first.text, s.place(first.row, first.column))
		}
	}
	if s.lastBadRow == r.number {
		e.hasBadRow = true
		return false
	}
	if e.settings, e.items = settings, items; e.row == 0 {
		e.row = r.number
	}
	return true
}

// isUsable is false where what is left of an entry would only draw false complaints.
func (s *roster) isUsable(e *entry) bool { return e.row != 0 && (s.SkipBad || !e.hasBadRow) }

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

func find(values []value, key string) (value, bool) {
	i := slices.IndexFunc(values, func(v value) bool { return v.key == key })
	if i < 0 {
		return value{}, false
	}
	return values[i], true
}

// fill sets a rule's name and keys from an entry, and reports whether it could.
func (s *roster) fill(r *policy.Rule, e *entry) bool {
	r.Name = e.name
	e.keepOriginal()
	set := func(v value) bool {
		err := r.Set(v.key, v.text)
		if err != nil {
			s.reject(v.row, v.column, "%s", messageOf(err))
		}
		return err == nil
	}
	for _, v := range e.settings {
		if !set(v) {
			return false
		}
	}
	slices.SortStableFunc(e.items, func(a, b value) int { return strings.Compare(a.key, b.key) })
	for rest := e.items; len(rest) > 0; {
		all, n := rest[0], 1
		for n < len(rest) && rest[n].key == all.key {
			n++
		}
		if all.text = strings.Join(distinctTexts(rest[:n]), ","); !set(all) {
			return false
		}
		rest = rest[n:]
	}
	return true
}

// keepOriginal puts a name that had to change at the start of the description.
func (e *entry) keepOriginal() {
	if e.name == e.original {
		return
	}
	for i, v := range e.settings {
		if v.key == descriptionKey {
			if v.text != e.original {
				e.settings[i].text = e.original + ": " + v.text
			}
			return
		}
	}
	e.settings = append(e.settings, value{descriptionKey, e.original, e.row, wholeRow})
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
	_ = r.Set(v.key, v.text) // it has been tried
	return report.Setting(&r, v.key)
}

func messageOf(err error) string {
	if invalid, ok := errors.AsType[*policy.Error](err); ok {
		return invalid.Message
	}
	return err.Error()
}
