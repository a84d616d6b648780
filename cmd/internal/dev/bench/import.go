package main

import (
	"fmt"
	"os/exec"
	"strings"
	"time"
)

func importExperiments(binary string, rounds int) []experiment {
	return []experiment{{"Tables of subscribers", "import", func() ([]result, error) { return timeImports(binary, min(rounds, slowRounds)) }}}
}

func timeImports(binary string, rounds int) ([]result, error) {
	const small, large = 10_000, 100_000
	times := map[int]samples{}
	for range rounds {
		for _, rows := range []int{small, large} {
			cmd := exec.Command(binary, "import", "-", "--column", "Down Mbps=rate:mbit", "--column", "IPv6=dst")
			cmd.Stdin = strings.NewReader(subscriberTable(rows))
			start := time.Now()
			printed, err := cmd.Output()
			times[rows] = append(times[rows], 1000*time.Since(start).Seconds())
			if rules := strings.Count(string(printed), "match:"); err != nil || rules != rows {
				return nil, fmt.Errorf("%v printed %d rules for %d rows: %s", cmd, rules, rows, fmt.Sprint(err))
			}
		}
	}
	perRow := func(rows int) (micros samples) {
		for _, millis := range times[rows] {
			micros = append(micros, 1000*millis/float64(rows))
		}
		return micros
	}
	return []result{
		alone("100,000 rows: import", "ms", times[large], 3000),
		linearity("100,000 rows: import, for each row", "µs", perRow(large), perRow(small)),
	}, nil
}

// subscriberTable has names that must be changed, two addresses a row, and a hundred towers.
func subscriberTable(rows int) string {
	const towers = 100
	var text strings.Builder
	text.WriteString("name;dst;IPv6;Down Mbps;parent\n")
	for i := range towers {
		fmt.Fprintf(&text, "Tower %d;;;10000;\n", i)
	}
	for i := range rows {
		fmt.Fprintf(&text, "Café %d;100.%d.%d.%d;2001:db8:%x:%x::/64;%d,5;Tower %d\n", i, 64+i>>16, byte(i>>8), byte(i), i>>16, uint16(i), 10+i%500, i%towers)
	}
	return text.String()
}
