package traits

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/internal/cidr"
	"github.com/xdp-policer/policer/policy"
)

// Field gives a packet's value as a policy would write it, or "" if it has none.
type Field func(*Packet) string

// The fields that need no more than a packet.
var (
	Destination Field = func(p *Packet) string { return textIf(p.Dst.IsValid(), p.Dst.String()) }
	SourcePort  Field = func(p *Packet) string { return numberIf(p.HasPorts, p.SrcPort) }
	Port        Field = func(p *Packet) string { return numberIf(p.HasPorts, p.DstPort) }
	TTL         Field = func(p *Packet) string { return numberIf(p.Src.IsValid(), uint16(p.TTL)) }
	TCPWindow   Field = func(p *Packet) string { return numberIf(p.HasTCPFlags, p.TCPWindow) }
)

// keyed lists the fields with their keys. Of those with one key, the narrowest comes first.
var keyed = []struct {
	key   string
	field Field
}{
	{"proto", func(p *Packet) string { return textIf(p.Src.IsValid(), report.Proto(p.Proto)) }},
	{"dport", Port}, {"dst", Destination},
	{"src", Source(0)}, {"src", Source(1)}, {"src", Source(2)}, {"sport", SourcePort},
	{"tcp-flags", TCPFlags}, {"tcp-window", TCPWindow},
	{"icmp-type", func(p *Packet) string { return numberIf(p.HasICMPType, uint16(p.ICMPType)) }},
	{"fragment", func(p *Packet) string { return textIf(p.IsFragment, "true") }},
	{"ttl", TTL},
	{"ip-length", func(p *Packet) string { return numberIf(p.Src.IsValid() && !p.isMerged, p.IPLength) }},
	{"dns-type", func(p *Packet) string { return numberIf(p.HasDNS, p.DNSType) }},
	{"dns-zone", Zone(0)}, {"dns-zone", Zone(1)}, {"dns-zone", Zone(2)}, {"dns-zone", Zone(3)}, {"dns-zone", Zone(4)},
}

func textIf(has bool, text string) string {
	if !has {
		return ""
	}
	return text
}

func numberIf(has bool, n uint16) string {
	if !has {
		return ""
	}
	return strconv.Itoa(int(n))
}

// SourceWidths and ZoneWidths are how many ways [Source] and [Zone] have to group packets.
const (
	SourceWidths = len(sourceBits)
	ZoneWidths   = 5
)

// sourceBits are for IPv4 and IPv6. No rule is offered for the widest.
var sourceBits = [...][2]int{{32, 128}, {24, 64}, {16, 48}, {8, 32}}

// Source is the address at width 0, and beyond that its ever wider networks.
func Source(width int) Field {
	return func(p *Packet) string {
		if !p.Src.IsValid() {
			return ""
		}
		return string(cidr.Append(nil, netip.PrefixFrom(p.Src, sourceBits[width][p.Src.BitLen()/128]).Masked()))
	}
}

// Zone is the last five labels of a DNS question at width 0, and one fewer with each width.
// Strange bytes are written as in a zone file, which no policy takes.
func Zone(width int) Field {
	return func(p *Packet) string {
		first := len(p.DNSName) - (ZoneWidths - width)
		if first < 0 {
			return ""
		}
		var text []byte
		for _, label := range p.DNSName[first:] {
			text = append(text, '.')
			for _, c := range []byte(label) {
				if 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c == '-' || c == '_' {
					text = append(text, c)
				} else {
					text = fmt.Appendf(text, `\%03d`, c)
				}
			}
		}
		return string(text[1:])
	}
}

// TCPFlags names those that are set, and SYN and ACK also if they are clear.
func TCPFlags(p *Packet) string { return textIf(p.HasTCPFlags, flagNames()[p.TCPFlags]) }

var flagNames = sync.OnceValue(func() (names [256]string) {
	const synAndACK = 0x12
	for flags := range names {
		match := policy.Match{TCPFlags: policy.TCPFlags{Set: uint8(flags), Clear: synAndACK &^ uint8(flags)}}
		names[flags] = report.Setting(&policy.Rule{Match: match}, "tcp-flags")
	}
	return names
})

// commonest returns the fewest values that a part of the packets have, and then the
// same with each next value up to a number of them.
func (ps packets) commonest(field Field, part float64, mostValues int) (lists []string) {
	weights := map[string]float64{}
	var values []string
	for _, p := range ps {
		if value := field(p); value != "" {
			if weights[value] == 0 {
				values = append(values, value)
			}
			weights[value] += float64(p.Weight)
		}
	}
	const rarest = 0.01
	all, sum := ps.weight(), 0.0
	values = slices.DeleteFunc(values, func(value string) bool { return weights[value] < rarest*all })
	slices.SortStableFunc(values, func(a, b string) int { return int(weights[b] - weights[a]) })
	for i, value := range values[:min(len(values), mostValues)] {
		// One that is far rarer than the first is more likely good traffic than the flood's.
		if weights[value]*10 < weights[values[0]] {
			break
		}
		if sum += weights[value]; sum >= part*all {
			lists = append(lists, strings.Join(values[:i+1], ","))
		}
	}
	return lists
}
