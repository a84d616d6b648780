package subscribers

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"
)

const (
	mostFaults = 20
	// wholeRow stands for the column in a fault that is no one cell's.
	wholeRow = -1
)

// findings are what is wrong with a table.
type findings struct {
	skipsBad bool
	// faults are the first bad cells, and one more to show that there are others.
	faults              []fault
	badRows, lastBadRow int
	// fatal is a fault that leaving out rows does not cure.
	fatal    error
	warnings []warning
}

type fault struct {
	row int
	err error
}

// warning is said once, of the first row and the number of others.
type warning struct {
	format, text    string
	first, last, in int
}

// reject records a bad cell.
func (t *table) reject(row, column int, format string, args ...any) {
	if row != t.lastBadRow {
		t.badRows, t.lastBadRow = t.badRows+1, row
	}
	if len(t.faults) <= mostFaults {
		t.faults = append(t.faults, fault{row, t.errorAt(row, column, format, args...)})
	}
}

func (f *findings) fail(err error) { f.fatal = cmp.Or(f.fatal, err) }

func (f *findings) warn(row int, format string, args ...any) {
	i := slices.IndexFunc(f.warnings, func(w warning) bool { return w.format == format })
	if i < 0 {
		f.warnings = append(f.warnings, warning{format, fmt.Sprintf(format, args...), row, row, 1})
	} else if w := &f.warnings[i]; w.last != row {
		w.last, w.in = row, w.in+1
	}
}

// isHopeless reports whether the table is refused, with no more to be said.
func (f *findings) isHopeless() bool {
	return f.fatal != nil || !f.skipsBad && len(f.faults) > mostFaults
}

// firstFaults are in the order of their rows.
func (f *findings) firstFaults() (errs []error) {
	slices.SortStableFunc(f.faults, func(a, b fault) int { return a.row - b.row })
	for _, each := range f.faults[:min(len(f.faults), mostFaults)] {
		errs = append(errs, each.err)
	}
	return errs
}

// refusal is nil if the table gives a policy.
func (t *table) refusal() error {
	if t.fatal == nil && t.skipsBad {
		return nil
	}
	errs := t.firstFaults()
	if len(t.faults) > mostFaults && !t.skipsBad {
		errs = append(errs, t.errorf("more cells are bad: correct these first, or leave their rows out with --skip-bad"))
	}
	return errors.Join(append(errs, t.fatal)...)
}

func (t *table) warningLines() (lines []string) {
	for _, err := range t.firstFaults() {
		lines = append(lines, err.Error())
	}
	if t.badRows > 0 {
		lines = append(lines, fmt.Sprintf("%s: left out %s", t.Name, english.Plural(t.badRows, "bad row", "")))
	}
	for _, w := range t.warnings {
		place := t.place(w.first, wholeRow)
		if w.in > 1 {
			place += fmt.Sprintf(" and %d more", w.in-1)
		}
		lines = append(lines, fmt.Sprintf("%s: %s: %s", t.Name, place, w.text))
	}
	return lines
}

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
