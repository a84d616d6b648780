package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// MostNames is how many names [SomeOf] spells out.
const MostNames = 3

// SomeOf lists the first names of a total.
func SomeOf(names []string, total int) string {
	names = names[:min(len(names), MostNames)]
	if total > len(names) {
		names = append(slices.Clip(names), humanize.Comma(int64(total-len(names)))+" more")
	}
	return english.WordSeries(names, "and")
}

// FirstFew describes the first items, and counts the rest in a format such as "and %d more".
func FirstFew[T any](items []T, most int, rest string, describe func(T) string) (lines []string) {
	for _, item := range items[:min(len(items), most)] {
		lines = append(lines, describe(item))
	}
	if len(items) > most {
		lines = append(lines, fmt.Sprintf(rest, len(items)-most))
	}
	return lines
}

// ShortList is the first items of a key's value, with a count of the rest.
func ShortList(items []string, most int) string {
	if len(items) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ","), len(items)-most)
	}
	return strings.Join(items, ",")
}
