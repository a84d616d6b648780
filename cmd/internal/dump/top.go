package dump

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/xdp-policer/policer/cmd/internal/heavy"
	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/cmd/internal/traits"
	"github.com/xdp-policer/policer/loader"
)

const (
	// A value stands out if it has one packet in so many.
	standsOut = 20
	// tracked bounds the memory of each count.
	tracked = 1 << 14
)

type value func(*loader.Sample, *traits.Packet) string

// table counts the values under one heading. Where they can be grouped, it does so at each width.
type table struct {
	heading string
	widths  []value
	counts  []*heavy.Summary[string]
	// contains tells whether a value lies within a wider one.
	contains func(wide, narrow string) bool
}

func newTable(heading string, widths ...value) *table {
	t := &table{heading: heading, widths: widths, contains: func(_, _ string) bool { return false }}
	for range widths {
		t.counts = append(t.counts, heavy.New[string](tracked))
	}
	return t
}

func of(field traits.Field) value {
	return func(_ *loader.Sample, p *traits.Packet) string { return field(p) }
}

func newNestedTable(heading string, widths int, field func(int) traits.Field, contains func(wide, narrow string) bool) *table {
	var values []value
	for width := range widths {
		values = append(values, of(field(width)))
	}
	t := newTable(heading, values...)
	t.contains = contains
	return t
}

func networkContains(wide, narrow string) bool {
	address, _, _ := strings.Cut(narrow, "/")
	return netip.MustParsePrefix(wide).Contains(netip.MustParseAddr(address))
}

func zoneContains(wide, narrow string) bool { return strings.HasSuffix(narrow, "."+wide) }

// Top sums samples up, each as the packets that it stands for.
type Top struct {
	hook     *loader.Device
	packets  uint64
	tables   []*table
	zones    *table
	payloads traits.Pool
	survey   traits.Survey
}

// NewTop has seen nothing.
func NewTop(hook *loader.Device) *Top {
	return &Top{
		hook: hook,
		tables: []*table{
			newNestedTable("SOURCE", traits.SourceWidths, traits.Source, networkContains),
			newTable("RULE", func(s *loader.Sample, _ *traits.Packet) string { return ruleOf(s) + " " + cause(s, hook) }),
			newTable("DESTINATION", of(traits.Destination)),
			newTable("PROTOCOL", of(protocolOf)),
			newTable("SOURCE PORT", of(traits.SourcePort)),
			newTable("DESTINATION PORT", of(traits.Port)),
			newTable("LENGTH", func(s *loader.Sample, _ *traits.Packet) string { return strconv.Itoa(s.WireBytes / s.Segments) }),
			newTable("TTL", of(traits.TTL)),
			newTable("TCP FLAGS", of(traits.TCPFlags)),
			newTable("TCP WINDOW", of(traits.TCPWindow)),
		},
		zones: newNestedTable("DNS ZONE", traits.ZoneWidths, traits.Zone, zoneContains),
	}
}

// Add counts a merged frame as its segments, which have their mean length.
func (t *Top) Add(s *loader.Sample) error {
	p := traits.Read(s)
	t.packets += p.Weight
	for _, table := range t.tables {
		table.add(s, p)
	}
	t.zones.add(s, p)
	t.payloads.Add(s)
	t.survey.Add(s)
	return nil
}

// Compare takes a packet that passed. It is in no table, but shows what an offered rule would cost.
func (t *Top) Compare(s *loader.Sample) { t.survey.Add(s) }

func (t *table) add(s *loader.Sample, p *traits.Packet) {
	for i, value := range t.widths {
		if text := value(s, p); text != "" {
			t.counts[i].AddTimes(text, p.Weight)
		}
	}
}

// Flush has nothing to do: the sums come at the end.
func (*Top) Flush() error { return nil }

type share struct {
	value   string
	packets uint64
}

// Tables has, under each heading, the values that stand out.
func (t *Top) Tables() string {
	if t.packets == 0 {
		return ""
	}
	var rows [][]string
	for _, table := range t.tables {
		switch seen, isAll := table.counts[0].Distinct(); {
		case !isAll:
			rows = t.appendRows(rows, table.heading, table.shares(t.packets), fmt.Sprintf("others (over %s seen in all)", report.Count(tracked)))
		case seen > 0:
			rows = t.appendRows(rows, table.heading, table.shares(t.packets), fmt.Sprintf("others (%s seen in all)", report.Count(uint64(seen))))
		}
	}
	if bytes, part := t.payloads.CommonPayload(); bytes != "" {
		rows = t.appendRows(rows, "PAYLOAD", []share{{bytes, uint64(part * float64(t.packets))}}, "others")
	}
	// Any payload may happen to read as DNS, so there is a table only if a zone stands out.
	if shares := t.zones.shares(t.packets); len(shares) > 0 {
		rows = t.appendRows(rows, t.zones.heading, shares, "others")
	}
	return report.Table("lrr", rows[1:])
}

func (t *Top) appendRows(rows [][]string, heading string, shares []share, others string) [][]string {
	rows = append(rows, nil, []string{heading, "PACKETS", "SHARE"})
	rest := t.packets
	for _, s := range shares {
		rows, rest = append(rows, []string{s.value, report.Count(s.packets), report.Percent(s.packets, t.packets)}), rest-s.packets
	}
	if rest > 0 {
		rows = append(rows, []string{others, report.Count(rest), report.Percent(rest, t.packets)})
	}
	return rows
}

// shares names the narrowest values that stand out. A wider one must do so
// without the packets of those named within it, so no packet counts twice.
func (t *table) shares(all uint64) (named []share) {
	for _, counts := range t.counts {
		narrower := named
		for _, e := range counts.Top(standsOut) {
			packets := e.Count
			for _, s := range narrower {
				if t.contains(e.Key, s.value) {
					packets -= min(packets, s.packets)
				}
			}
			if packets*standsOut >= all {
				named = append(named, share{e.Key, packets})
			}
		}
	}
	slices.SortStableFunc(named, func(a, b share) int { return cmp.Compare(b.packets, a.packets) })
	return named
}
