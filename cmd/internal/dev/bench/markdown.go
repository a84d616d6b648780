package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

const (
	tablesBegin = "<!-- The benchmark writes from here -->\n"
	tablesEnd   = "<!-- to here. -->\n"
)

// writeMarkdown replaces the marked part of a page, or prints the tables for "-".
func (r *report) writeMarkdown(path string) error {
	if path == "-" {
		_, err := fmt.Print(r.markdown())
		return err
	}
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	head, rest, _ := strings.Cut(string(page), tablesBegin)
	_, tail, found := strings.Cut(rest, tablesEnd)
	if !found {
		return fmt.Errorf("%s needs the lines %q and %q", path, tablesBegin, tablesEnd)
	}
	return os.WriteFile(path, []byte(head+tablesBegin+"\n"+r.markdown()+"\n"+tablesEnd+tail), 0o644)
}

func (r *report) markdown() string {
	var text strings.Builder
	fmt.Fprintf(&text, "Measured on %v, in %d rounds. %s\n", r.Machine, r.Rounds, r.tally())
	// Memory is measured first, but readers come for speed.
	speed := max(slices.IndexFunc(r.Results, func(line result) bool { return line.Section != memorySection }), 0)
	lines := slices.Concat(r.Results[speed:], r.Results[:speed])
	for i, line := range lines {
		if i == 0 || lines[i-1].Section != line.Section {
			fmt.Fprintf(&text, "\n### %s\n\n| work | %s |\n|%s\n", line.Section, strings.Join(headings[:], " | "), strings.Repeat("---|", 1+len(headings)))
		}
		cells := line.cells()
		fmt.Fprintf(&text, "| %s | %s |\n", line.Work, strings.Replace(strings.Join(cells[:], " | "), "MISSED", "**missed**", 1))
	}
	return text.String()
}
