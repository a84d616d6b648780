package report

import (
	"fmt"

	"github.com/dustin/go-humanize/english"

	"github.com/xdp-policer/policer/loader"
)

// Restored is one line on what a restore has put in place, and then a few on what it has not.
func Restored(r *loader.Restored) (summary string, leftOut []string) {
	const mostLines = 20
	leftOut = FirstFew(r.LeftOut, mostLines, "and %d more like these", func(line string) string { return "left out " + line })
	return fmt.Sprintf("restored %s, %s, %s, %s and the counters of %s",
		english.Plural(r.Entries, "list entry", ""), english.Plural(r.Bans, "ban", ""), english.Plural(r.Regulars, "regular", ""),
		english.Plural(r.Buckets, "bucket", ""), english.Plural(r.Counters, "rule or group", "rules and groups")), leftOut
}
