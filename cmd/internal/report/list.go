package report

import (
	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// Entries counts those of a list: "1 entry", "1,500 entries".
func Entries(n int) string {
	return humanize.Comma(int64(n)) + " " + english.PluralWord(n, "entry", "entries")
}
