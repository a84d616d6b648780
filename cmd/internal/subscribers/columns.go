package subscribers

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/xdp-policer/policer/policy"
)

const (
	nameKey, parentKey, descriptionKey = "name", "parent", "description"
	// ignoredKey maps a column to nothing.
	ignoredKey = "-"
)

// Mapping feeds the column with a heading to a key.
type Mapping struct{ heading, key, unit string }

// ParseMapping reads HEADING=KEY or HEADING=KEY:UNIT.
func ParseMapping(text string) (Mapping, error) {
	i := strings.LastIndex(text, "=")
	if i <= 0 {
		return Mapping{}, errors.New("write it as HEADING=KEY or HEADING=KEY:UNIT, such as 'Down Mbps=rate:mbit'")
	}
	key, unit, _ := strings.Cut(text[i+1:], ":")
	m := Mapping{text[:i], strings.ToLower(strings.TrimSpace(key)), strings.TrimSpace(unit)}
	switch {
	case m.unit != "" && kindOf[m.key] == measured:
		return m, new(policy.Rule).Set(m.key, "8"+m.unit)
	case kindOf[m.key] == 0 && m.key != nameKey && m.key != ignoredKey:
		return m, new(policy.Rule).Unset(m.key)
	case m.unit != "":
		return m, fmt.Errorf("%s takes no unit: leave out :%s", m.key, m.unit)
	}
	return m, nil
}

// column is one of a table's, with the key that it feeds.
type column struct {
	index     int
	key, unit string
}

// columnsHeaded returns what feeds on a heading: its mappings, or else the key of that name.
// A key that is mapped to takes no column by its own name, so that "Name" can be a person's.
func columnsHeaded(heading string, mappings []Mapping) (found []column) {
	heading = fold(heading)
	// In a table of subscribers, that is their own equipment.
	taken := heading == "device"
	for _, m := range mappings {
		if fold(m.heading) == heading {
			found = append(found, column{key: m.key, unit: m.unit})
		}
		taken = taken || m.key == heading && kindOf[heading] != joined
	}
	if found == nil && !taken && (heading == nameKey || kindOf[heading] != 0) {
		return []column{{key: heading}}
	}
	return found
}

func isName(c column) bool { return c.key == nameKey }

// columns matches the header to keys. It returns the column of names apart, and the headings that feed nothing.
func (t *table) columns(mappings []Mapping) (names int, others []column, unused []string, err error) {
	for _, m := range mappings {
		if !slices.ContainsFunc(t.header, func(heading string) bool { return fold(heading) == fold(m.heading) }) {
			return 0, nil, nil, t.errorf("there is no column %q: the header has %.40q%s", m.heading, t.header, encodingHint(t.body))
		}
	}
	names = -1
	for i, heading := range t.header {
		found := columnsHeaded(heading, mappings)
		if found == nil && heading != "" {
			unused = append(unused, heading)
		}
		for _, c := range found {
			switch c.index = i; {
			case isName(c) && names >= 0:
				return 0, nil, nil, t.errorf("columns %d and %d both give the name: keep one", names+1, i+1)
			case isName(c):
				names = i
			case c.key != ignoredKey:
				others = append(others, c)
			}
		}
	}
	return names, others, unused, nil
}
