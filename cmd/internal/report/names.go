package report

import (
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

// MostNames is how many names [SomeOf] spells out.
const MostNames = 3

// SomeOf lists the first names of a total.
func SomeOf(names []string, total int) string {
	names = names[:min(len(names), MostNames)]
	if total > len(names) {
		names = append(slices.Clip(names), humanize.Comma(int64(total-len(names)))+" more")
	}
	last := len(names) - 1
	if last == 0 {
		return names[0]
	}
	return strings.Join(names[:last], ", ") + " and " + names[last]
}
