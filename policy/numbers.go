package policy

import (
	"math"
	"strconv"
	"strings"
)

// numbers are the values of a header field, some of which may have names.
type numbers struct {
	most  uint32
	named []namedNumber
}

type namedNumber struct {
	name   string
	number uint32
}

const (
	protoICMP    = 1
	protoTCP     = 6
	protoUDP     = 17
	protoICMPv6  = 58
	protoSCTP    = 132
	protoUDPLite = 136
)

// Where two names share a number, the first is printed.
var (
	ports     = numbers{most: math.MaxUint16}
	octets    = numbers{most: math.MaxUint8}
	twoOctets = numbers{most: math.MaxUint16}
	vlans     = numbers{most: 4095}
	lengths   = numbers{most: math.MaxUint32}
	protocols = numbers{math.MaxUint8, []namedNumber{
		{"tcp", protoTCP}, {"udp", protoUDP}, {"icmp", protoICMP}, {"icmpv6", protoICMPv6},
		{"sctp", protoSCTP}, {"udplite", protoUDPLite}, {"igmp", 2}, {"ipip", 4}, {"dccp", 33},
		{"gre", 47}, {"esp", 50}, {"ah", 51}, {"ospf", 89}, {"pim", 103}, {"vrrp", 112}, {"l2tp", 115},
		{"icmp6", protoICMPv6}, {"ipv6-icmp", protoICMPv6}, {"udp-lite", protoUDPLite},
	}}
	codePoints = numbers{63, []namedNumber{
		{"cs0", 0}, {"cs1", 8}, {"cs2", 16}, {"cs3", 24}, {"cs4", 32}, {"cs5", 40}, {"cs6", 48}, {"cs7", 56},
		{"af11", 10}, {"af12", 12}, {"af13", 14}, {"af21", 18}, {"af22", 20}, {"af23", 22},
		{"af31", 26}, {"af32", 28}, {"af33", 30}, {"af41", 34}, {"af42", 36}, {"af43", 38},
		{"ef", 46}, {"va", 44}, {"le", 1}, {"be", 0}, {"df", 0},
	}}
	priorities = numbers{most: 7}
)

func (n numbers) names() (names []string) {
	for _, v := range n.named {
		names = append(names, v.name)
	}
	return names
}

func startsWithLetter(text string) bool {
	return text != "" && 'a' <= text[0]|0x20 && text[0]|0x20 <= 'z'
}

func (n numbers) parse(text string) (uint32, *Error) {
	if n.named == nil || !startsWithLetter(text) {
		v, err := parseInteger(text, 0, int64(n.most))
		return uint32(v), err
	}
	for _, v := range n.named {
		if strings.EqualFold(v.name, text) {
			return v.number, nil
		}
	}
	return 0, errorf("%s is unknown: use a name, of which the nearest is %s, or a number from 0 to %d",
		quote(text), nearest(strings.ToLower(text), n.names()), n.most)
}

func (n numbers) format(number uint32) string {
	for _, v := range n.named {
		if v.number == number {
			return v.name
		}
	}
	return strconv.FormatUint(uint64(number), 10)
}

func (n numbers) parseRange(text string) (Range, *Error) {
	from, to, isRange := strings.Cut(text, "-")
	if !isRange || startsWithLetter(text) || from == "" || to == "" {
		v, err := n.parse(text)
		if err != nil && strings.Contains(text, ":") {
			err.Message += "; a range is written 10-20"
		}
		return Range{v, v}, err
	}
	first, err := n.parse(strings.TrimSpace(from))
	if err != nil {
		return Range{}, err
	}
	last, err := n.parse(strings.TrimSpace(to))
	if err == nil && first > last {
		err = errorf("%s runs backwards: write %d-%d", quote(text), last, first)
	}
	return Range{first, last}, err
}

func (n numbers) appendRange(text []byte, r Range) []byte {
	if r.First == r.Last {
		return append(text, n.format(r.First)...)
	}
	text = append(strconv.AppendUint(text, uint64(r.First), 10), '-')
	return strconv.AppendUint(text, uint64(r.Last), 10)
}

const numberPattern = `(0|[1-9][0-9]*|0x[0-9a-fA-F]+)`

func (n numbers) syntax() syntax[[]Range] {
	s := listOf(n.parseRange, n.appendRange, numberPattern+"( *- *"+numberPattern+")?")
	s.words, s.most = n.names(), int64(n.most)
	return s
}
