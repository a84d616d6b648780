package policy

import (
	"bytes"
	"cmp"
)

// The YAML library builds a whole document before it can be looked at, at about
// 200 bytes and a microsecond a value: 64 MiB of "1,1,1" would take 6 GB. A census
// counts the marks that can start a value, and so refuses such a file first.
type census struct {
	// names counts the "name" keys under the latest heading, and under the other one.
	heading           string
	names, otherNames int
	// Each name brings an allowance for one rule's keys; long lists draw on spare.
	allowance, spare int
	// decorations counts the quotes, anchors and tags since the latest mark.
	decorations int
	// values counts keys and values. afterKey tells that the latest mark ended a key.
	values   int
	afterKey bool

	// size is at most what the decoder will find. Under a key that it counts,
	// list is that count, and itemDue is set between a mark and the item after it.
	size    tally
	list    *int
	itemDue bool
}

const (
	marksInRule = 64
	spareMarks  = 1_200_000
	maxValues   = 8_000_000
	// A key and its value have no more than this many decorations.
	decorationsOnValue = 16
)

func takeCensus(text []byte) *Error {
	c := census{heading: "rules", spare: spareMarks}
	number := 0
	for line := range bytes.Lines(text) {
		number++
		c.count(line)
		if err := cmp.Or(checkCount(c.heading, c.names), c.size.check(), c.checkValues()); err != nil {
			err.Line = number
			return err
		}
	}
	return nil
}

func (c *census) checkValues() *Error {
	switch {
	case c.spare < 0:
		return errorf("the lists are too long: the limit is 1,000,000 prefixes, and 1,200,000 list items of all kinds")
	case c.values > maxValues:
		return errorf("too many keys and values: the limit is 8,000,000 in one file; share the common ones with anchors")
	}
	return nil
}

func (c *census) count(line []byte) {
	inComment := false
	for i := 0; i < len(line) && c.spare >= 0 && c.names <= maxRules; i++ {
		switch line[i] {
		case '#':
			if inComment || i > 0 && line[i-1] != ' ' {
				continue
			}
			// After a closing quote or a rare kind of line break, values could follow.
			if !bytes.ContainsAny(bytes.TrimSpace(line[i:]), "\"'\r\x00\u0085\u2028\u2029") {
				return
			}
			inComment, c.list = true, nil
		case ',', '[', '{', '?':
			c.mark(false)
		case '"', '\'', '&', '*', '!', '|', '>':
			c.decorate(line[i], inComment)
		case '-':
			if endsToken(line, i) {
				c.mark(false)
			}
		case ':':
			if endsKey(line, i) {
				c.mark(true)
				if !inComment {
					c.noteKey(bytes.TrimRight(line[:i], `"' `))
				}
			}
		case '0', '1', '2', '3', '4', '5', '6', '7', '8', '9':
			c.noteDigit()
		}
	}
}

func endsToken(line []byte, i int) bool {
	return i+1 == len(line) || line[i+1] <= ' ' || line[i+1] > '~' || line[i+1] == ',' || line[i+1] == ']' || line[i+1] == '}'
}

func endsKey(line []byte, colon int) bool {
	return endsToken(line, colon) || colon > 0 && (line[colon-1] == '"' || line[colon-1] == '\'')
}

func (c *census) mark(endsKey bool) {
	// No other mark has announced the second of two keys in a row.
	if c.values++; endsKey && c.afterKey {
		c.values++
	}
	c.decorations, c.afterKey, c.itemDue = 0, endsKey, true
	if c.allowance > 0 {
		c.allowance--
	} else {
		c.spare--
	}
}

func (c *census) decorate(with byte, inComment bool) {
	if c.decorations++; c.decorations > decorationsOnValue && !inComment {
		c.spare--
	}
	// The digits in an anchor's name are no item.
	c.itemDue = c.itemDue && with != '&'
}

// noteDigit counts items by their first digit, since no key has one.
func (c *census) noteDigit() {
	if c.itemDue && c.list != nil {
		*c.list++
	}
	c.itemDue = false
}

// noteKey looks at the key with which text ends.
func (c *census) noteKey(text []byte) {
	is := func(key string) bool {
		return len(text) >= len(key) && bytes.EqualFold(text[len(text)-len(key):], []byte(key))
	}
	c.list = nil
	switch {
	case is("name"):
		c.names++
		c.allowance = marksInRule
	case is("src") || is("dst"):
		c.list = &c.size.prefixes
	case is("port") || is("vlan") || is("length"):
		c.list = &c.size.ranges
	case c.heading != "rules" && is("rules"):
		c.heading, c.names, c.otherNames = "rules", c.otherNames, c.names
	case c.heading != "groups" && is("groups"):
		c.heading, c.names, c.otherNames = "groups", c.otherNames, c.names
	}
}
