package report

import (
	"fmt"

	"github.com/dustin/go-humanize/english"

	"github.com/xdp-policer/policer/loader"
)

// Restored is one line on what a restore has put in place, and then a few on what it has not.
func Restored(r *loader.Restored) (summary string, leftOut []string) {
	const mostLines = 20
	for _, line := range r.LeftOut[:min(len(r.LeftOut), mostLines)] {
		leftOut = append(leftOut, "left out "+line)
	}
	if more := len(r.LeftOut) - mostLines; more > 0 {
		leftOut = append(leftOut, fmt.Sprintf("and %d more like these", more))
	}
	return fmt.Sprintf("restored %s, %s, %s, %s and the counters of %s",
		english.Plural(r.Entries, "list entry", ""), english.Plural(r.Bans, "ban", ""), english.Plural(r.Regulars, "regular", ""),
		english.Plural(r.Buckets, "bucket", ""), english.Plural(r.Counters, "rule or group", "rules and groups")), leftOut
}
