package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestVerdicts(t *testing.T) {
	for _, c := range []struct {
		own, other samples
		target     target
		want       string
	}{
		// The ratio of the medians would be 1.
		{samples{30, 20, 10}, samples{20, 10, 40}, target{AtMost: 1.4}, "20 ns (10 to 30)|1.50 × other (0.25 to 2.00)|≤ 1.4: MISSED|other 20"},
		{samples{10, 20}, samples{60, 60}, target{AtMost: 1.0 / 3}, "15 ns (10 to 20)|0.25 × other (0.17 to 0.33)|≤ 0.33: met|other 60"},
		{samples{1}, samples{-5}, target{AtMost: 1}, "1 ns|1000.00 × other|≤ 1: MISSED|other -5"},
		{samples{97.94}, nil, target{AtLeast: 98, AtMost: 100}, "97.9 ns||98 to 100: MISSED|"},
		{samples{12345.6}, nil, target{}, "12346 ns|||"},
	} {
		all, against := map[string]samples{thePolicer: c.own}, ""
		if c.other != nil {
			all["other"], against = c.other, "other"
		}
		r := compare("work", "ns", all, against, c.target)
		if cells := r.cells(); strings.Join(cells[:], "|") != c.want {
			t.Errorf("got %q, want %s", cells, c.want)
		}
	}
}

func TestOnlyTheTablesOfThePageAreReplaced(t *testing.T) {
	page, err := os.ReadFile("../../../../docs/performance.md")
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "page.md")
	if err := os.WriteFile(path, page, 0o600); err != nil {
		t.Fatal(err)
	}
	r := report{Results: []result{alone("slow work", "ms", samples{2}, 1)}}
	if err := r.writeMarkdown(path); err != nil {
		t.Fatal(err)
	}
	got, err := os.ReadFile(path)
	head, _, _ := strings.Cut(string(page), tablesBegin)
	_, tail, _ := strings.Cut(string(page), tablesEnd)
	if err != nil || !strings.HasPrefix(string(got), head) || !strings.HasSuffix(string(got), "| slow work | 2 ms |\n\n"+tablesEnd+tail) {
		t.Errorf("got %v and\n%s", err, got)
	}
}

func TestPageGetsFiguresAndYardsticksButNoTargets(t *testing.T) {
	r := report{Rounds: 1, Results: []result{
		compare("a packet", "ns", map[string]samples{thePolicer: {30}, "clock": {20}}, "clock", target{AtMost: 1}),
		alone("apply", "ms", samples{2}, 1),
		alone("another", "ns", samples{5}, 9),
	}}
	r.Results[0].Section, r.Results[1].Section, r.Results[2].Section = "Packets", "Commands", "Packets"
	const want = `

### Packets

| work | policer (range) | ratio (range) | yardsticks |
|---|---|---|---|
| a packet | 30 ns | 1.50 × clock | clock 20 |
| another | 5 ns |  |  |

### Commands

| work | policer (range) |
|---|---|
| apply | 2 ms |
`
	if _, got, _ := strings.Cut(r.markdown(), "in 1 rounds."); got != want {
		t.Errorf("got%s", got)
	}
}
