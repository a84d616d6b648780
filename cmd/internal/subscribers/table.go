package subscribers

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/xdp-policer/policer/policy"
)

const (
	maxFileSize = 64 << 20
	mostLines   = 2_000_000
	// The CSV reader takes 40 bytes for each cell of a row, even an empty one.
	longestRow, longestHeader = 1 << 20, 64 << 10
	// A title or comments may fill this many lines above the header.
	mostTitleLines = 100

	encodingRemedy = "name the table's encoding, as in --encoding windows-1252, or save it as CSV UTF-8"
)

// File is an input, with the name that messages call it by.
type File struct {
	Name string
	io.Reader
}

// text reads the file as UTF-8. A byte order mark overrules the encoding.
func (f File) text(e encoding.Encoding) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(e.NewDecoder())), maxFileSize+1))
	switch {
	case err != nil:
		return nil, fmt.Errorf("reading %s: %w", f.Name, err)
	case len(text) > maxFileSize:
		return nil, f.errorf("the file is too large: the limit is 64 MiB")
	}
	return text, nil
}

func (f File) errorf(format string, args ...any) error {
	return &policy.Error{File: f.Name, Message: fmt.Sprintf(format, args...)}
}

// table is a CSV file, read up to the end of its header.
type table struct {
	File
	findings
	header []string
	// body is the text from the header on, which reader gets one row's allowance at a time.
	body      []byte
	allowance io.LimitedReader
	reader    *csv.Reader
	// breaks counts the line breaks inside cells so far, which start no row of a spreadsheet.
	breaks int
}

// row has its number as a spreadsheet shows it, and cells without the spaces around them.
// The cells are good until the next row is read.
type row struct {
	number int
	cells  []string
}

// cell is empty for a column that the row or the table lacks.
func (r row) cell(column int) string {
	if column < 0 || column >= len(r.cells) {
		return ""
	}
	return r.cells[column]
}

// openTable takes for the header the first line that, split at some separator,
// has a cell that isNameColumn accepts. nameColumn describes that cell.
func openTable(f File, o *Options, isNameColumn func(heading string) bool, nameColumn string) (*table, error) {
	text, err := f.text(cmp.Or(o.Encoding, encoding.Nop))
	if err != nil {
		return nil, err
	}
	// Excel's "CSV (Macintosh)" ends its lines with CR alone.
	if !bytes.Contains(text, []byte("\n")) {
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	if bytes.Count(text, []byte("\n")) > mostLines {
		return nil, f.errorf("the table is too long: the limit is 2,000,000 lines")
	}
	above, start := 0, 0
	for line := range bytes.Lines(text) {
		if above > mostTitleLines || len(line) > longestHeader {
			break
		}
		for _, separator := range ",;\t|" {
			header, err := newReader(bytes.NewReader(line), separator).Read()
			if err != nil || len(header) < 2 || !slices.ContainsFunc(header, isNameColumn) {
				continue
			}
			t := &table{File: f, body: text[start:], breaks: -above, findings: findings{skipsBad: o.SkipBad}}
			t.allowance.R = bytes.NewReader(t.body)
			t.reader = newReader(&t.allowance, separator)
			first, _ := t.read()
			t.header = slices.Clone(first.cells)
			return t, nil
		}
		above, start = above+1, start+len(line)
	}
	return nil, f.errorf("found no header: the file must be CSV, with a line of at most 64 KiB that names its columns, among them %s%s",
		nameColumn, encodingHint(text))
}

// encodingHint is for a heading that was not found, perhaps for its accents.
func encodingHint(text []byte) string {
	if utf8.Valid(text) {
		return ""
	}
	return "; the file is not UTF-8: " + encodingRemedy
}

func newReader(text io.Reader, separator rune) *csv.Reader {
	r := csv.NewReader(text)
	// To the reader a tab is leading space too, so it would swallow empty cells.
	r.Comma, r.FieldsPerRecord, r.TrimLeadingSpace, r.ReuseRecord = separator, -1, separator != '\t', true
	return r
}

// read returns the next row, which has no cells if it is bad, and whether there was one.
func (t *table) read() (row, bool) {
	start := t.reader.InputOffset()
	t.allowance.N = longestRow
	cells, err := t.reader.Read()
	if errors.Is(err, io.EOF) && t.allowance.N > 0 {
		return row{}, false
	}
	r := row{cells: cells}
	syntax, isBad := errors.AsType[*csv.ParseError](err)
	if isBad {
		r.number = syntax.StartLine - t.breaks
	} else if err == nil {
		line, _ := t.reader.FieldPos(0)
		r.number = line - t.breaks
	}
	switch {
	case t.allowance.N == 0:
		t.fail(t.errorAt(r.number, wholeRow, "the row is too long: the limit is 1 MiB; close its quotes, or split it into rows with one name"))
		return row{}, false
	case errors.Is(err, csv.ErrBareQuote):
		// Only this row is read leniently, so that a quote that is left open swallows no other.
		lenient := newReader(bytes.NewReader(t.body[start:t.reader.InputOffset()]), t.reader.Comma)
		lenient.LazyQuotes, lenient.Comment = true, t.reader.Comment
		r.cells, _ = lenient.Read() // it finds fault with nothing
		t.warn(r.number, "a cell that is not in quotes holds one, which is taken as text")
	case isBad:
		t.reject(r.number, len(cells), `%v: put quotes around the whole cell, and write a quote inside it as ""`, syntax.Err)
		if syntax.Line > syntax.StartLine {
			t.fail(t.errorAt(r.number, wholeRow, "its quote runs on into later rows, so the rest cannot be read"))
		}
		return row{}, true
	}
	for i, cell := range r.cells {
		t.breaks += strings.Count(cell, "\n")
		r.cells[i] = strings.Trim(strings.TrimSpace(cell), "\ufeff\u200b")
	}
	if isBad {
		t.breaks = syntax.Line - r.number
	}
	return r, true
}

// eachRow visits the rows that hold anything, until it is clear that the table is refused.
func (t *table) eachRow(visit func(row)) {
	for !t.isHopeless() {
		r, more := t.read()
		if !more {
			return
		}
		// Exports that were joined end to end repeat their header.
		if slices.ContainsFunc(r.cells, isFilled) && !slices.Equal(r.cells, t.header) {
			visit(r)
		}
	}
}

func isFilled(cell string) bool { return cell != "" }

// checkWidth refuses even an empty extra cell: a bare 2,5 moves every cell after it to the right.
func (t *table) checkWidth(r row) bool {
	if len(r.cells) > len(t.header) {
		t.reject(r.number, len(t.header), "the row has %d cells and the header has %d: put quotes around a cell that holds %q",
			len(r.cells), len(t.header), t.reader.Comma)
	}
	return len(r.cells) <= len(t.header)
}

// fold makes "Peak Rate", "peak_rate" and "peak-rate" one heading.
func fold(heading string) string {
	return strings.Join(strings.Fields(headingPunctuation.Replace(strings.ToLower(heading))), "-")
}

var headingPunctuation = strings.NewReplacer("_", " ", "-", " ", "\ufeff", "")
