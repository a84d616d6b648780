package status

import (
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/xdp-policer/policer/cmd/internal/report"
)

// listLines is a paragraph with the size of each list, or nothing.
func (s *Status) listLines() string {
	if len(s.Lists) == 0 {
		return ""
	}
	var text strings.Builder
	for _, l := range s.Lists {
		text.WriteString("\nlist " + l.Name + ": " + report.Entries(l.Entries))
		if l.Timed > 0 {
			text.WriteString(", " + humanize.Comma(int64(l.Timed)) + " of them timed")
		}
		if l.UnlistedBans > 0 {
			text.WriteString("; bans that found no room: " + humanize.Comma(int64(l.UnlistedBans)) + ", so raise max-flows")
		}
	}
	return text.String() + "\n"
}
