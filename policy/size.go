package policy

import "bytes"

const (
	maxFileSize = 64 << 20
	maxNesting  = 32
	maxValues   = 8_000_000
)

// checkSize refuses text that would cost too much to load. The YAML library limits
// depth but not breadth, and takes 200 bytes a value: 64 MiB of "1,1,1" would need 6 GB.
// So this counts the marks that can start a value, which is never too few by more than half.
func checkSize(text []byte) *Error {
	if len(text) > maxFileSize {
		return errorf("the file is too large: the limit is 64 MiB")
	}
	// sinceKey is the length of the list in hand. The scanner also holds on to a run of quotes or anchors.
	values, sinceKey, sinceValue := 0, 0, 0
	var items tally
	for line := range bytes.Lines(text) {
		// After a closing quote or a rare kind of line break, what looked like a comment could hold values.
		if code, comment, _ := bytes.Cut(line, []byte(" #")); !bytes.ContainsAny(bytes.TrimSpace(comment), "\"'\r\u0085\u2028\u2029") {
			line = code
		}
		for i, c := range line {
			endsWord := i+1 == len(line) || line[i+1] <= ' ' || line[i+1] > '~'
			switch {
			case c == ':' && (endsWord || i > 0 && (line[i-1] == '"' || line[i-1] == '\'')):
				// Where no other mark has announced the key, it counts here.
				values, sinceKey, sinceValue = values+2-min(sinceKey, 1), 0, 0
			case c == ',' || c == '[' || c == '{' || c == '?' || c == '-' && endsWord:
				values, sinceKey, sinceValue = values+1, sinceKey+1, 0
				items.addIfPlain(line[i+1:])
			case c == '"' || c == '\'' || c == '&' || c == '*' || c == '!':
				sinceValue++
			}
			if err := checkListLength(max(sinceKey-maxNesting, sinceValue)); err != nil {
				return err
			}
		}
	}
	if values > maxValues {
		return errorf("too many keys and values: the limit is 8,000,000 in one file; share the common ones with anchors")
	}
	return items.check()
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
