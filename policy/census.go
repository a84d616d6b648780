package policy

import "bytes"

// The YAML library builds a whole document before it can be looked at, at about
// 200 bytes and a microsecond a value: 64 MiB of "1,1,1" would take 6 GB. A census
// counts the punctuation that can start a value, and so refuses such a file first.
type census struct {
	// names counts the "name" keys under the latest heading, and under the other one.
	heading           string
	names, otherNames int
	// Each name brings an allowance for one rule's keys; long lists draw on spare.
	allowance, spare int
	// decorations counts the quotes, anchors and tags since the latest mark.
	decorations int
}

const (
	marksInRule = 64
	spareMarks  = 1_200_000
	// A key and its value have no more than this many decorations.
	decorationsOnValue = 16
)

func takeCensus(text []byte) *Error {
	c := census{heading: "rules", spare: spareMarks}
	number := 0
	for line := range bytes.Lines(text) {
		number++
		c.count(line)
		err := checkCount(c.heading, c.names)
		if c.spare < 0 {
			err = errorf("the lists are too long: the limit is 1,000,000 prefixes, and 1,200,000 list items of all kinds")
		}
		if err != nil {
			err.Line = number
			return err
		}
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
			inComment = true
		case ',', '[', '{', '?':
			c.spend()
		case '"', '\'', '&', '*', '!', '|', '>':
			if c.decorations++; c.decorations > decorationsOnValue && !inComment {
				c.spare--
			}
		case '-':
			if endsToken(line, i) {
				c.spend()
			}
		case ':':
			if endsToken(line, i) || i > 0 && (line[i-1] == '"' || line[i-1] == '\'') {
				c.spend()
				if !inComment {
					c.noteKey(bytes.TrimRight(line[:i], `"' `))
				}
			}
		}
	}
}

func endsToken(line []byte, i int) bool {
	return i+1 == len(line) || line[i+1] <= ' ' || line[i+1] > '~' || bytes.IndexByte([]byte(",]}"), line[i+1]) >= 0
}

func (c *census) spend() {
	c.decorations = 0
	if c.allowance > 0 {
		c.allowance--
	} else {
		c.spare--
	}
}

// noteKey looks at the key with which text ends.
func (c *census) noteKey(text []byte) {
	is := func(key string) bool {
		return len(text) >= len(key) && bytes.EqualFold(text[len(text)-len(key):], []byte(key))
	}
	switch {
	case is("name"):
		c.names++
		c.allowance = marksInRule
	case c.heading != "rules" && is("rules"):
		c.heading, c.names, c.otherNames = "rules", c.otherNames, c.names
	case c.heading != "groups" && is("groups"):
		c.heading, c.names, c.otherNames = "groups", c.otherNames, c.names
	}
}
