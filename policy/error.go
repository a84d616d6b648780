package policy

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Error says why a policy or a value is invalid. Functions return it as *Error.
type Error struct {
	// File and Line are set for an error that [Parse] found.
	File string
	Line int
	// Rule and Key name the rule or group, and its key, where one is at fault.
	Rule, Key string
	// Message gives the value, the cause and the remedy.
	Message string

	// culprit tells apart rules that share a name, so that Parse finds the right line.
	culprit *Rule
}

func (e *Error) Error() string {
	place := e.File
	if e.Line > 0 {
		place += ":" + strconv.Itoa(e.Line)
	}
	parts := []string{place, e.Rule, e.Key, e.Message}
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), ": ")
}

func errorf(format string, args ...any) *Error {
	return &Error{Message: fmt.Sprintf(format, args...)}
}

func keyErrorf(key, format string, args ...any) *Error {
	return &Error{Key: key, Message: fmt.Sprintf(format, args...)}
}

// under lays an error, which may be nil, at a key.
func (e *Error) under(key string) *Error {
	if e != nil {
		e.Key = key
	}
	return e
}

// orNil keeps a nil *Error from becoming an error that is not nil.
func (e *Error) orNil() error {
	if e == nil {
		return nil
	}
	return e
}

const longestQuote = 80

// quote makes a user's text safe and short enough for a terminal.
func quote(s string) string {
	if len(s) > longestQuote {
		return strconv.QuoteToASCII(s[:longestQuote]) + "..."
	}
	return strconv.QuoteToASCII(s)
}

// nearest returns the candidate that is spelled most like word. The first letter
// settles a tie, since it is seldom the one mistyped: dprot is dport, not proto.
func nearest(word string, candidates []string) string {
	word = word[:min(len(word), longestQuote)]
	best, least := "", 0
	for _, c := range candidates {
		d := 2 * levenshtein.ComputeDistance(word, c)
		if !strings.HasPrefix(word, c[:1]) {
			d++
		}
		if best == "" || d < least {
			best, least = c, d
		}
	}
	return best
}
