package report

import (
	"bufio"
	"bytes"
	"io"
	"iter"
	"slices"
	"strings"
	"unicode/utf8"
)

// WriteTable lines rows up in columns. Align has an 'l' or an 'r' for each
// column, or a '-' to leave it out. No cell may hold a tab or a line break.
func WriteTable(w io.Writer, align string, rows iter.Seq[[]string]) error {
	// One buffer holds a million rows in a fraction of the memory that their strings would take.
	var text bytes.Buffer
	widths := make([]int, len(align))
	for row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
			text.WriteString(cell)
			text.WriteByte('\t')
		}
		text.WriteByte('\n')
	}
	out := bufio.NewWriterSize(w, 64<<10)
	for row := range bytes.Lines(text.Bytes()) {
		if _, err := out.Write(appendRow(out.AvailableBuffer(), row, align, widths)); err != nil {
			return err
		}
	}
	return out.Flush()
}

// Table is [WriteTable] for rows that are all at hand.
func Table(align string, rows [][]string) string {
	var text strings.Builder
	_ = WriteTable(&text, align, slices.Values(rows)) // a Builder takes all
	return text.String()
}

func appendRow(line, row []byte, align string, widths []int) []byte {
	const gap = 2
	// Spaces are owed until text follows them, so no line ends in any.
	owed := 0
	for i := 0; len(row) > len("\n"); i++ {
		end := bytes.IndexByte(row, '\t')
		cell := row[:end]
		if row = row[end+1:]; align[i] == '-' {
			continue
		}
		padding := widths[i] - utf8.RuneCount(cell)
		if align[i] == 'r' {
			owed, padding = owed+padding, 0
		}
		for ; owed > 0 && len(cell) > 0; owed-- {
			line = append(line, ' ')
		}
		line, owed = append(line, cell...), owed+padding+gap
	}
	return append(line, '\n')
}
