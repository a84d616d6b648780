package policy

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize/english"
)

// syntax reads and writes one kind of value. format gives "" for the zero value.
type syntax[T any] struct {
	parse  func(text string) (T, *Error)
	format func(T) string
	// words are the values that have names.
	words []string
	list  bool
	// pattern, least and most are those of a [Key].
	pattern     string
	least, most int64
}

func checkListLength(items int) *Error {
	if items > maxPrefixes {
		return errorf("the list is too long: the limit is 1,000,000 prefixes or other values")
	}
	return nil
}

// eachItem visits the comma-separated items of a list.
func eachItem(text string, visit func(item string) *Error) *Error {
	if err := checkListLength(strings.Count(text, ",") + 1); err != nil {
		return err
	}
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item == "" {
			return errorf("%s has an empty item: remove the stray comma", quote(text))
		}
		if err := visit(item); err != nil {
			return err
		}
	}
	return nil
}

func listOf[T any](parse func(string) (T, *Error), appendTo func([]byte, T) []byte, pattern string) syntax[[]T] {
	return syntax[[]T]{
		list:    true,
		pattern: pattern,
		parse: func(text string) ([]T, *Error) {
			items := make([]T, 0, min(strings.Count(text, ",")+1, maxPrefixes))
			err := eachItem(text, func(item string) *Error {
				v, err := parse(item)
				items = append(items, v)
				return err
			})
			return items, err
		},
		format: func(items []T) string {
			if len(items) == 0 {
				return ""
			}
			text := make([]byte, 0, 16*len(items))
			for _, v := range items {
				text = append(appendTo(text, v), ',')
			}
			return string(text[:len(text)-1])
		},
	}
}

func indexOfWord(text string, words []string) (int, *Error) {
	i := slices.Index(words, strings.ToLower(text))
	if i < 0 {
		return 0, errorf("%s is unknown: use %s", quote(text), english.WordSeries(words, "or"))
	}
	return i, nil
}

// oneOf is an enumeration whose words stand for first, first+1 and so on.
func oneOf[T ~uint8](first T, words ...string) syntax[T] {
	return syntax[T]{
		words: words,
		parse: func(text string) (T, *Error) {
			i, err := indexOfWord(text, words)
			return first + T(i), err
		},
		format: func(v T) string {
			if v == 0 {
				return ""
			}
			return words[v-first]
		},
	}
}

var boolSyntax = syntax[bool]{
	words: []string{"true", "false"},
	parse: func(text string) (bool, *Error) {
		i, err := indexOfWord(text, []string{"true", "false"})
		return i == 0, err
	},
	format: func(v bool) string {
		if v {
			return "true"
		}
		return ""
	},
}

func parseInteger(text string, least, most int64) (int64, *Error) {
	digits, base := text, 10
	if len(text) > 2 && strings.EqualFold(text[:2], "0x") {
		digits, base = text[2:], 16
	}
	n, err := strconv.ParseInt(digits, base, 64)
	switch unsigned := strings.TrimLeft(text, "+-"); {
	case errors.Is(err, strconv.ErrSyntax):
		return 0, errorf("%s is not a whole number: use one from %d to %d", quote(text), least, most)
	case base == 10 && len(unsigned) > 1 && unsigned[0] == '0':
		return 0, errorf("%s has a leading zero, which some programs read as octal: write %d if that is what you mean", quote(text), n)
	case err != nil || n < least || n > most:
		return 0, errorf("%s is out of range: use %d to %d", quote(text), least, most)
	}
	return n, nil
}

func integer[T int16 | uint16 | uint32](least, most int64) syntax[T] {
	return syntax[T]{
		least: least, most: most,
		parse: func(text string) (T, *Error) {
			n, err := parseInteger(text, least, most)
			return T(n), err
		},
		format: func(v T) string {
			if v == 0 {
				return ""
			}
			return strconv.FormatInt(int64(v), 10)
		},
	}
}

const (
	longestName = 63
	namePattern = `[0-9a-zA-Z._:-]{1,63}`
)

func checkName(name string) *Error {
	foreign := func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && !strings.ContainsRune("._-:", c)
	}
	if name == "" || len(name) > longestName || strings.ContainsFunc(name, foreign) {
		return errorf("%s is not a name: use 1 to 63 ASCII letters, digits, '.', '_', '-' or ':'", quote(name))
	}
	return nil
}

var nameSyntax = syntax[string]{
	pattern: namePattern, least: math.MinInt64, most: math.MaxInt64,
	parse:  func(text string) (string, *Error) { return text, checkName(text) },
	format: func(name string) string { return name },
}

const longestText = 255

func checkText(text string) *Error {
	breaksLine := func(c rune) bool { return unicode.In(c, unicode.Cc, unicode.Zl, unicode.Zp) }
	switch {
	case !utf8.ValidString(text):
		return errorf("%s is not UTF-8: convert it", quote(text))
	case strings.ContainsFunc(text, breaksLine) || text != strings.TrimSpace(text):
		return errorf("%s is not one plain line: remove line breaks, tabs, control characters and spaces at its ends", quote(text))
	case utf8.RuneCountInString(text) > longestText:
		return errorf("%s is too long: the limit is %d characters", quote(text), longestText)
	}
	return nil
}

var textSyntax = syntax[string]{
	pattern: `.+`, least: math.MinInt64, most: math.MaxInt64,
	parse:  func(text string) (string, *Error) { return text, checkText(text) },
	format: func(text string) string { return text },
}
