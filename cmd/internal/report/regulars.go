package report

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/xdp-policer/policer/policy"
)

// regulars has a line for each rule and group that remembers its sources.
func regulars(p *policy.Policy, c policy.Counters) string {
	var text strings.Builder
	add := func(levels []policy.Rule, counters []policy.RuleCounters) {
		for i := range counters {
			if n := int(counters[i].Regulars); levels[i].Remember != 0 {
				fmt.Fprintf(&text, "\n%s remembers %s %s", levels[i].Name, humanize.Comma(int64(n)), english.PluralWord(n, "regular", ""))
			}
			if counters[i].RegularsFull {
				text.WriteString(", which fill its table: raise max-flows to keep more")
			}
		}
	}
	add(p.Rules, c.Rules)
	if add(p.Groups, c.Groups); text.Len() == 0 {
		return ""
	}
	return text.String() + "\n"
}
