package policy

import (
	"bytes"
	"cmp"
	"encoding/json"
	"strings"
)

const (
	maxFileSize = 64 << 20
	maxNesting  = 32
	maxValues   = 8_000_000
)

// checkSize refuses text that would cost too much to load. The YAML library limits
// depth but not breadth, and takes 200 bytes a value: 64 MiB of "1,1,1" would need 6 GB.
// So this counts the marks that can start a value.
func checkSize(text []byte) *Error {
	if len(text) > maxFileSize {
		return errorf("the file is too large: the limit is 64 MiB")
	}
	var m marks
	for line := range bytes.Lines(text) {
		// After a closing quote or a rare kind of line break, what looked like a comment could hold values.
		if code, comment, _ := bytes.Cut(line, []byte(" #")); !bytes.ContainsAny(bytes.TrimSpace(comment), "\"'\r\u0085\u2028\u2029") {
			line = code
		}
		for i := range line {
			m.count(line, i)
			if err := checkListLength(max(m.sinceKey-maxNesting, m.sinceValue)); err != nil {
				return err
			}
		}
	}
	if m.values > maxValues {
		return errorf("too many keys and values: the limit is 8,000,000 in one file; share the common ones with anchors")
	}
	if err := m.items.check(); err != nil {
		return err
	}
	return checkEntries(text)
}

// checkEntries refuses too many rules or groups before they are loaded, in JSON and in
// YAML as it is commonly laid out. The decoder counts the rest.
func checkEntries(text []byte) *Error {
	if bytes.Count(text, []byte("name")) <= maxRules {
		return nil
	}
	var top struct{ Rules, Groups []struct{} }
	if json.Unmarshal(text, &top) == nil {
		return cmp.Or(checkCount("rules", len(top.Rules)), checkCount("groups", len(top.Groups)))
	}
	heading, number, names := "", 0, 0
	for line := range bytes.Lines(text) {
		number++
		if isTopKey := !strings.ContainsRune(" \t\r\n#-", rune(line[0])); isTopKey {
			key, _, _ := bytes.Cut(line, []byte(":"))
			heading, names = string(key), 0
		} else if (heading == "rules" || heading == "groups") && bytes.HasPrefix(bytes.TrimLeft(line, " -{"), []byte("name:")) {
			names++
		}
		if err := checkCount(heading, names); err != nil {
			err.Line = number
			return err
		}
	}
	return nil
}

type marks struct {
	// sinceKey is the length of the list in hand. The scanner also holds on to a run of quotes or anchors.
	values, sinceKey, sinceValue int
	// braces has a bit for each open bracket, the innermost lowest, which is set for a mapping.
	braces uint64
	items  tally
}

func (m *marks) count(line []byte, i int) {
	endsWord := i+1 == len(line) || line[i+1] <= ' ' || line[i+1] > '~'
	switch line[i] {
	case ':':
		if endsWord || i > 0 && (line[i-1] == '"' || line[i-1] == '\'') {
			// Where no other mark has announced the key, it counts here.
			m.values, m.sinceKey, m.sinceValue = m.values+2-min(m.sinceKey, 1), 0, 0
		}
		return
	case '"', '\'', '&', '*', '!':
		m.sinceValue++
		return
	case ']', '}':
		m.braces, m.sinceKey = m.braces>>1, 0
		return
	case '[':
		m.braces <<= 1
	case '{':
		m.braces = m.braces<<1 | 1
	case ',':
		// A key without a colon gets a value all the same.
		m.values += min(m.sinceKey, int(m.braces&1))
	case '?':
		m.values++
	case '-':
		if !endsWord {
			return
		}
	default:
		return
	}
	m.values, m.sinceKey, m.sinceValue = m.values+1, m.sinceKey+1, 0
	m.items.addIfPlain(line[i+1:])
}

// addIfPlain counts the item that text starts with if it is plainly a number or an IPv4
// address, so that most policies with too many of those are refused before they are loaded.
func (t *tally) addIfPlain(text []byte) {
	text = bytes.TrimLeft(text, ` "`)
	rest := bytes.TrimLeft(text, "0123456789")
	switch digits := len(text) - len(rest); {
	case digits == 0 || len(rest) == 0:
	case rest[0] == '.' && digits <= 3:
		t.prefixes++
	case rest[0] == ',' || rest[0] == ']' || rest[0] < ' ':
		t.ranges++
	}
}
