package capture

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/xdp-policer/policer/cmd/internal/report"
)

// origin is the interface on which a packet was captured. A pcapng file numbers
// and may name them, and a cooked v2 header has the kernel's index.
type origin struct {
	name   string
	number int
}

func (o origin) is(chosen string) bool { return chosen == o.name || chosen == strconv.Itoa(o.number) }

func (o origin) String() string {
	if o.name == "" {
		return strconv.Itoa(o.number)
	}
	return report.Text(o.name)
}

// origins counts the packets of the first few interfaces.
type origins struct {
	seen    []origin
	packets []int
	more    bool
}

func (o *origins) add(from origin) {
	const few = 8
	switch i := slices.Index(o.seen, from); {
	case i >= 0:
		o.packets[i]++
	case len(o.seen) < few:
		o.seen, o.packets = append(o.seen, from), append(o.packets, 1)
	default:
		o.more = true
	}
}

func (o *origins) String() string {
	var parts []string
	for i, from := range o.seen {
		parts = append(parts, fmt.Sprintf("%s (%s)", from, english.Plural(o.packets[i], "packet", "")))
	}
	if o.more {
		parts = append(parts, "and more")
	}
	return strings.Join(parts, ", ")
}
