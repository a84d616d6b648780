package policy

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
	"go.yaml.in/yaml/v4/plugin/loaderlimits"
)

const (
	maxFileSize = 64 << 20
	maxNesting  = 32
)

// Parse reads a policy in YAML or JSON and validates it. An invalid one gives an
// [*Error] with name as its File. Parse reads at most 64 MiB.
func Parse(name string, r io.Reader) (*Policy, error) {
	text, err := io.ReadAll(io.LimitReader(r, maxFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("reading the policy: %w", err)
	}
	p, invalid := parseText(text)
	if invalid != nil {
		invalid.File = name
		return nil, invalid
	}
	return p, nil
}

func parseText(text []byte) (*Policy, *Error) {
	if len(text) > maxFileSize {
		return nil, errorf("the file is too large: the limit is 64 MiB")
	}
	if err := takeCensus(text); err != nil {
		return nil, err
	}
	root, err := loadDocument(text)
	if err != nil {
		return nil, err
	}
	return decode(root)
}

// loadDocument returns the top of the only YAML document in text.
func loadDocument(text []byte) (*yaml.Node, *Error) {
	loader, err := yaml.NewLoader(withDocumentStart(text), yaml.WithPlugin(loaderlimits.New(loaderlimits.DepthValue(maxNesting))))
	if err != nil {
		return nil, syntaxError(err, text)
	}
	var document, next yaml.Node
	err = loader.Load(&document)
	if errors.Is(err, io.EOF) || err == nil && isNull(document.Content[0]) {
		return nil, &Error{Line: 1, Message: `the file holds no policy: for one with no rules, write "rules: []"`}
	}
	if err == nil {
		err = loader.Load(&next)
	}
	// A closing "---" starts a document with nothing in it.
	if err == nil && isNull(next.Content[0]) {
		err = loader.Load(&next)
	}
	switch {
	case err == nil:
		return nil, errorf(`a second YAML document starts here: remove the "---" and join the two`).at(&next)
	case !errors.Is(err, io.EOF):
		return nil, syntaxError(err, text)
	}
	return document.Content[0], nil
}

// withDocumentStart puts "---" before JSON. Without it the opening bracket could
// begin a key, and the scanner holds every token in memory until it knows.
func withDocumentStart(text []byte) io.Reader {
	body := bytes.TrimLeft(text, "\ufeff \t\r\n")
	if len(body) == 0 || body[0] != '{' && body[0] != '[' {
		return bytes.NewReader(text)
	}
	blankLines := bytes.Count(text[:len(text)-len(body)], []byte("\n"))
	return io.MultiReader(strings.NewReader(strings.Repeat("\n", blankLines)+"--- "), bytes.NewReader(body))
}

func syntaxError(err error, text []byte) *Error {
	load, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return errorf("not valid YAML: %v", err)
	}
	e := errorf("not valid YAML: %.200s", load.Message)
	e.Line = load.Mark.Line
	if e.Line == 0 {
		e.Line = 1 + bytes.Count(text[:min(load.Mark.Index, len(text))], []byte("\n"))
	}
	if start := load.ContextMark.Line; start != 0 && start != e.Line {
		e.Message += fmt.Sprintf(" (%s from line %d)", load.ContextMsg, start)
	}
	// Stray text often shows only a line or two later.
	line := lineOf(text, e.Line)
	e.Message += ": " + syntaxRemedy(load, slices.Concat(lineOf(text, e.Line-2), lineOf(text, e.Line-1), line), line)
	return e
}

func lineOf(text []byte, number int) []byte {
	for line := range bytes.Lines(text) {
		if number--; number == 0 {
			return line
		}
	}
	return nil
}

const (
	quoteFlags   = `YAML gives "!" a meaning of its own, so put flags in quotes, as in "syn,!ack"`
	quoteAddress = `put an IPv6 address or a name that ends in ":" in quotes`
)

func syntaxRemedy(load *yaml.LoadError, nearby, line []byte) string {
	switch {
	case load.Stage == yaml.ReaderStage:
		return "save the file as plain UTF-8 text"
	case strings.Contains(load.Message, "max depth"):
		return "the nesting is past the limit; a policy needs five levels"
	case bytes.ContainsRune(line, '\t'):
		return "indent with spaces, not tabs"
	case bytes.ContainsRune(nearby, '\u00a0'):
		return "replace the no-break spaces with plain ones"
	case bytes.Contains(nearby, []byte("```")):
		return "remove the lines of backticks around the policy"
	case bytes.Contains(nearby, []byte("//")):
		return `start a comment with "#", not "//"`
	case bytes.ContainsRune(line, '!'):
		return quoteFlags
	case bytes.Contains(line, []byte("::")):
		return quoteAddress
	}
	return "check the indentation, brackets and quotes"
}
