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

// markdown leaves the targets out: they are for those who run the benchmark, and the page is for users.
func (r *report) markdown() string {
	var text strings.Builder
	fmt.Fprintf(&text, "Measured on %v, in %d rounds.\n", r.Machine, r.Rounds)
	// Memory is measured first, but readers come for speed.
	speed := max(slices.IndexFunc(r.Results, func(line result) bool { return line.Section != memorySection }), 0)
	lines := slices.Concat(r.Results[speed:], r.Results[:speed])
	for len(lines) > 0 {
		section := lines[0].Section
		own := slices.DeleteFunc(slices.Clone(lines), func(line result) bool { return line.Section != section })
		fmt.Fprintf(&text, "\n### %s\n\n%s", section, markdownTable(own))
		lines = slices.DeleteFunc(lines, func(line result) bool { return line.Section == section })
	}
	return text.String()
}

// markdownTable has only the columns that some line fills.
func markdownTable(lines []result) string {
	rows := [][]string{{"work", "policer (range)", "ratio (range)", "yardsticks"}}
	for _, line := range lines {
		cells := line.cells()
		own, ratio, yardsticks := cells[0], cells[1], cells[3]
		rows = append(rows, []string{line.Work, own, ratio, yardsticks})
	}
	texts, rule := make([]string, len(rows)), ""
	for column := range rows[0] {
		if !slices.ContainsFunc(rows[1:], func(row []string) bool { return row[column] != "" }) {
			continue
		}
		rule += "|---"
		for i, row := range rows {
			texts[i] += "| " + row[column] + " "
		}
	}
	return strings.Join(slices.Insert(texts, 1, rule), "|\n") + "|\n"
}
