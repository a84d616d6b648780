package dump

import (
	"cmp"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strconv"

	"github.com/xdp-policer/policer/cmd/internal/heavy"
	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/loader"
)

const (
	// A value stands out if it has one packet in so many.
	standsOut = 20
	// tracked bounds the memory of each column.
	tracked = 1 << 14
)

// prefixBits are the networks that a source is counted in, narrowest first, for IPv4 and IPv6.
var prefixBits = [...][2]int{{32, 128}, {24, 64}, {16, 48}, {8, 32}}

var headings = [...]string{"RULE", "DESTINATION", "PROTOCOL", "SOURCE PORT", "DESTINATION PORT", "LENGTH"}

// Top sums samples up, each as the packets that it stands for.
type Top struct {
	packets uint64
	sources [len(prefixBits)]*heavy.Summary[netip.Prefix]
	columns [len(headings)]*heavy.Summary[string]
}

// NewTop has seen nothing.
func NewTop() *Top {
	t := &Top{}
	for i := range t.sources {
		t.sources[i] = heavy.New[netip.Prefix](tracked)
	}
	for i := range t.columns {
		t.columns[i] = heavy.New[string](tracked)
	}
	return t
}

// Add counts a merged frame as its segments, which have their mean length.
func (t *Top) Add(s *loader.Sample) error {
	h, packets := headersOf(s), uint64(s.OneIn)*uint64(s.Segments)
	t.packets += packets
	var destination, srcPort, dstPort string
	if source := h.src.Addr(); source.IsValid() {
		destination = h.dst.Addr().String()
		for i, bits := range prefixBits {
			t.sources[i].AddTimes(netip.PrefixFrom(source, bits[source.BitLen()/128]).Masked(), packets)
		}
	}
	if h.hasPorts() {
		srcPort, dstPort = strconv.Itoa(int(h.src.Port())), strconv.Itoa(int(h.dst.Port()))
	}
	for i, value := range [len(headings)]string{ruleOf(s) + " " + cause(s), destination, h.protocol, srcPort, dstPort, strconv.Itoa(s.WireBytes / s.Segments)} {
		if value != "" {
			t.columns[i].AddTimes(value, packets)
		}
	}
	return nil
}

// Flush has nothing to do: the sums come at the end.
func (*Top) Flush() error { return nil }

type share struct {
	value   string
	packets uint64
}

// Write prints, under each heading, the values that stand out.
func (t *Top) Write(w io.Writer) error {
	if t.packets == 0 {
		return nil
	}
	rows := t.rows("SOURCE", t.heavySources(), t.sources[0].Distinct)
	for i, column := range t.columns {
		var shares []share
		for _, e := range column.Top(standsOut) {
			if e.Count*standsOut >= t.packets {
				shares = append(shares, share{e.Key, e.Count})
			}
		}
		rows = append(rows, t.rows(headings[i], shares, column.Distinct)...)
	}
	return report.WriteTable(w, "lrr", slices.Values(rows[1:]))
}

func (t *Top) rows(heading string, shares []share, distinct func() (int, bool)) [][]string {
	seen, isAll := distinct()
	if seen == 0 {
		return nil
	}
	rows, rest := [][]string{nil, {heading, "PACKETS", "SHARE"}}, t.packets
	for _, s := range shares {
		rows, rest = append(rows, []string{s.value, report.Count(s.packets), report.Percent(s.packets, t.packets)}), rest-s.packets
	}
	if rest > 0 {
		others := fmt.Sprintf("others (%s seen in all)", report.Count(uint64(seen)))
		if !isAll {
			others = fmt.Sprintf("others (over %s seen in all)", report.Count(tracked))
		}
		rows = append(rows, []string{others, report.Count(rest), report.Percent(rest, t.packets)})
	}
	return rows
}

// heavySources names the narrowest networks that stand out. A wider one must do so
// without the packets of those named within it, so no packet counts twice.
func (t *Top) heavySources() []share {
	var named []netip.Prefix
	var shares []share
	for _, level := range t.sources {
		for _, e := range level.Top(standsOut) {
			packets := e.Count
			for i, narrower := range named {
				if e.Key.Overlaps(narrower) {
					packets -= min(packets, shares[i].packets)
				}
			}
			if packets*standsOut >= t.packets {
				named, shares = append(named, e.Key), append(shares, share{string(report.AppendPrefix(nil, e.Key)), packets})
			}
		}
	}
	slices.SortStableFunc(shares, func(a, b share) int { return cmp.Compare(b.packets, a.packets) })
	return shares
}
