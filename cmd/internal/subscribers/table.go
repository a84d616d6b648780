package subscribers

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/xdp-policer/policer/policy"
)

const (
	maxFileSize = 64 << 20
	// A title or comments may fill this many lines above the header.
	mostTitleLines = 100
)

// File is an input, with the name that messages call it by.
type File struct {
	Name string
	io.Reader
}

func (f File) text() ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)), maxFileSize+1))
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
	header []string
	reader *csv.Reader
	// breaks counts the line breaks inside cells so far, which start no row of a spreadsheet.
	breaks int
}

// row has its number as a spreadsheet shows it, and cells without the spaces around them.
type row struct {
	number int
	cells  []string
}

// openTable takes for the header the first line that, split at some separator,
// has a cell that isNameColumn accepts. nameColumn describes that cell.
func openTable(f File, isNameColumn func(heading string) bool, nameColumn string) (*table, error) {
	text, err := f.text()
	if err != nil {
		return nil, err
	}
	// Excel's "CSV (Macintosh)" ends its lines with CR alone.
	if !bytes.Contains(text, []byte("\n")) {
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	above, start := 0, 0
	for line := range bytes.Lines(text) {
		for _, separator := range ",;\t|" {
			header, err := newReader(line, separator).Read()
			if err != nil || len(header) < 2 || !slices.ContainsFunc(header, isNameColumn) {
				continue
			}
			t := &table{File: f, reader: newReader(text[start:], separator), breaks: -above}
			first, err := t.read()
			t.header = first.cells
			return t, err
		}
		if above, start = above+1, start+len(line); above > mostTitleLines {
			break
		}
	}
	return nil, f.errorf("found no header: the file must be CSV, with a line that names its columns, among them %s", nameColumn)
}

func newReader(text []byte, separator rune) *csv.Reader {
	r := csv.NewReader(bytes.NewReader(text))
	// To the reader a tab is leading space too, so it would swallow empty cells.
	r.Comma, r.FieldsPerRecord, r.TrimLeadingSpace = separator, -1, separator != '\t'
	return r
}

func (t *table) read() (row, error) {
	cells, err := t.reader.Read()
	if syntax, ok := errors.AsType[*csv.ParseError](err); ok {
		return row{}, t.errorAt(syntax.StartLine-t.breaks, len(cells),
			`%v: put quotes around the whole cell, and write a quote inside it as ""`, syntax.Err)
	}
	if err != nil {
		return row{}, err
	}
	line, _ := t.reader.FieldPos(0)
	r := row{line - t.breaks, cells}
	for i, cell := range cells {
		t.breaks += strings.Count(cell, "\n")
		cells[i] = strings.Trim(strings.TrimSpace(cell), "\ufeff\u200b")
	}
	return r, nil
}

// eachRow visits the rows that hold anything, padded to the header's length.
func (t *table) eachRow(visit func(row) error) error {
	for {
		r, err := t.read()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		// Exports that were joined end to end repeat their header.
		if !slices.ContainsFunc(r.cells, isFilled) || slices.Equal(r.cells, t.header) {
			continue
		}
		for len(r.cells) < len(t.header) {
			r.cells = append(r.cells, "")
		}
		if err := visit(r); err != nil {
			return err
		}
	}
}

func isFilled(cell string) bool { return cell != "" }

// checkWidth refuses even an empty extra cell: a bare 2,5 moves every cell after it to the right.
func (t *table) checkWidth(r row) error {
	if len(r.cells) <= len(t.header) {
		return nil
	}
	return t.errorAt(r.number, len(t.header), "the row has %d cells and the header has %d: put quotes around a cell that holds %q",
		len(r.cells), len(t.header), t.reader.Comma)
}

// wholeRow stands for the column in a fault that is no one cell's.
const wholeRow = -1

func (t *table) errorAt(row, column int, format string, args ...any) error {
	return t.errorf("%s: %s", t.place(row, column), fmt.Sprintf(format, args...))
}

func (t *table) place(row, column int) string {
	switch {
	case column == wholeRow:
		return fmt.Sprintf("row %d", row)
	case column < len(t.header):
		return fmt.Sprintf("row %d, column %d (%.40s)", row, column+1, t.header[column])
	}
	return fmt.Sprintf("row %d, column %d", row, column+1)
}

// fold makes "Peak Rate", "peak_rate" and "peak-rate" one heading.
func fold(heading string) string {
	return strings.Join(strings.Fields(headingPunctuation.Replace(strings.ToLower(heading))), "-")
}

var headingPunctuation = strings.NewReplacer("_", " ", "-", " ", "\ufeff", "")
