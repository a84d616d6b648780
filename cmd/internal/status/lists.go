package status

import (
	"github.com/dustin/go-humanize"

	"github.com/xdp-policer/policer/cmd/internal/report"
)

// listLines is a paragraph with the size of each list, or nothing.
func (s *Status) listLines() string {
	text := ""
	for _, l := range s.Lists {
		text += "\nlist " + l.Name + ": " + report.Entries(l.Entries)
		if l.Timed > 0 {
			text += ", " + humanize.Comma(int64(l.Timed)) + " of them timed"
		}
	}
	if text == "" {
		return ""
	}
	return text + "\n"
}
