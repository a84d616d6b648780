package policy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
	"go.yaml.in/yaml/v4/plugin/loaderlimits"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Parse reads a policy in YAML or JSON and validates it. An invalid one gives an
// [*Error] with name as its File. Parse reads at most 64 MiB, and leaves the
// files of lists to [Policy.ReadLists].
func Parse(name string, r io.Reader) (*Policy, error) {
	text, err := io.ReadAll(io.LimitReader(asUTF8(r), maxFileSize+1))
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

// asUTF8 follows a byte order mark, and drops it.
func asUTF8(r io.Reader) io.Reader { return transform.NewReader(r, unicode.BOMOverride(transform.Nop)) }

// Values are read as typed, so YAML 1.2 means the same as 1.1, the one version that the library takes.
var version12 = regexp.MustCompile(`\A(\s*(#|%TAG).*\n)*\s*%YAML[ \t]+1\.2\b`)

func parseText(text []byte) (*Policy, *Error) {
	if err := checkSize(text); err != nil {
		return nil, err
	}
	if header := version12.Find(text[:min(len(text), 64<<10)]); header != nil {
		header[len(header)-1] = '1'
	}
	root, err := loadDocument(withoutSurrogates(text))
	if err != nil {
		return nil, err
	}
	return decode(root)
}

var escape = regexp.MustCompile(`(?i)\\(\\|ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})`)

// withoutSurrogates writes out the pairs of escapes by which JSON spells an emoji, and which YAML lacks.
func withoutSurrogates(text []byte) []byte {
	if !bytes.Contains(text, []byte(`\u`)) || !json.Valid(text) {
		return text
	}
	return escape.ReplaceAllFunc(text, func(found []byte) []byte {
		var character string
		if len(found) == 2 || json.Unmarshal([]byte(`"`+string(found)+`"`), &character) != nil {
			return found
		}
		return []byte(character)
	})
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
	body := bytes.TrimLeft(text, " \t\r\n")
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
