package report

import (
	"bufio"
	"io"
	"iter"
	"strings"
	"unicode/utf8"
)

// WriteTable lines rows up in columns. Align has an 'l' or an 'r' for each
// column, or a '-' to leave it out. The rows are read twice and never stored,
// so a table may be very long.
func WriteTable(w io.Writer, align string, rows iter.Seq[[]string]) error {
	const gap = 2
	widths := make([]int, len(align))
	for row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	out := bufio.NewWriterSize(w, 64<<10)
	for row := range rows {
		// Spaces are owed until text follows them, so no line ends in any.
		line, owed := out.AvailableBuffer(), 0
		for i, cell := range row {
			if align[i] == '-' {
				continue
			}
			padding := widths[i] - utf8.RuneCountInString(cell)
			if align[i] == 'r' {
				owed, padding = owed+padding, 0
			}
			if cell != "" {
				line = append(append(line, strings.Repeat(" ", owed)...), cell...)
				owed = 0
			}
			owed += padding + gap
		}
		if _, err := out.Write(append(line, '\n')); err != nil {
			return err
		}
	}
	return out.Flush()
}
