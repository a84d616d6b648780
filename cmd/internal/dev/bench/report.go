package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// report is the whole of a run.
type report struct {
	Machine machine  `json:"machine"`
	Rounds  int      `json:"rounds"`
	Results []result `json:"results"`
}

func newReport(rounds int) *report {
	r := &report{Machine: thisMachine(), Rounds: rounds}
	fmt.Println(r.Machine)
	return r
}

// add also prints the line, since a run takes minutes.
func (r *report) add(line result) {
	show := func(first string, cells [len(headings)]string) {
		fmt.Println(strings.TrimSpace(fmt.Sprintf("%-46s %-28s %-33s %-16s %s", first, cells[0], cells[1], cells[2], cells[3])))
	}
	if len(r.Results) == 0 || r.Results[len(r.Results)-1].Section != line.Section {
		fmt.Println()
		show(line.Section, headings)
	}
	r.Results = append(r.Results, line)
	show(line.Work, line.cells())
}

func (r *report) tally() string {
	var targets, met int
	for _, line := range r.Results {
		if line.Target == (target{}) {
			continue
		}
		if targets++; !line.Missed {
			met++
		}
	}
	return fmt.Sprintf("%d of %d targets met.", met, targets)
}

func (r *report) writeJSON(path string) error {
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, append(text, '\n'), 0o644)
}

func readReport(path string) (*report, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	r := &report{}
	if err := json.Unmarshal(text, r); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if len(r.Results) == 0 {
		return nil, fmt.Errorf("%s holds no results", path)
	}
	return r, nil
}
