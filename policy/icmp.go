package policy

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
)

// noType stands for a message that one family does not have.
const noType = math.MaxUint32

// icmpNames gives each name its type in ICMP and in ICMPv6. It has the spellings of iptables and of nftables.
var icmpNames = map[string][2]uint32{
	"echo-request": {8, 128}, "echo-reply": {0, 129},
	"destination-unreachable": {3, 1}, "packet-too-big": {noType, 2}, "time-exceeded": {11, 3}, "parameter-problem": {12, 4},
	"redirect": {5, 137}, "router-solicitation": {10, 133}, "router-advertisement": {9, 134},
	"source-quench": {4, noType}, "timestamp-request": {13, noType}, "timestamp-reply": {14, noType},
	"info-request": {15, noType}, "info-reply": {16, noType}, "address-mask-request": {17, noType}, "address-mask-reply": {18, noType},
	"mld-listener-query": {noType, 130}, "mld-listener-report": {noType, 131}, "mld-listener-done": {noType, 132}, "mld2-listener-report": {noType, 143},
	"neighbour-solicitation": {noType, 135}, "neighbour-advertisement": {noType, 136},
	"neighbor-solicitation": {noType, 135}, "neighbor-advertisement": {noType, 136},
	"nd-router-solicit": {noType, 133}, "nd-router-advert": {noType, 134},
	"nd-neighbor-solicit": {noType, 135}, "nd-neighbor-advert": {noType, 136}, "nd-redirect": {noType, 137},
}

// ICMPTypes returns the types that the match accepts in IPv4 or in IPv6, by number or by name.
func (m *Match) ICMPTypes(family Family) []Range {
	types := slices.Clip(m.ICMPType)
	for _, name := range m.ICMPNames {
		if n := icmpNames[name][min(family/IPv6, 1)]; n != noType {
			types = append(types, Range{n, n})
		}
	}
	return types
}

func checkICMPName(name string) *Error {
	if _, known := icmpNames[name]; !known {
		return errorf("%s is unknown: use a name, of which the nearest is %s, or a number from 0 to 255",
			quote(name), nearest(name, slices.Sorted(maps.Keys(icmpNames))))
	}
	return nil
}

// icmpTypes are the two fields of the key icmp-type.
type icmpTypes struct {
	numbers []Range
	names   []string
}

func parseICMPTypes(text string) (t icmpTypes, err *Error) {
	err = eachItem(text, func(item string) *Error {
		if startsWithLetter(item) {
			t.names = append(t.names, strings.ToLower(item))
			return checkICMPName(strings.ToLower(item))
		}
		r, err := octets.parseRange(item)
		t.numbers = append(t.numbers, r)
		return err
	})
	return t, err
}

func icmpTypeKey(name, help string) *key {
	numeric := octets.syntax()
	s := syntax[icmpTypes]{
		list: true, words: slices.Sorted(maps.Keys(icmpNames)), pattern: numeric.pattern, most: numeric.most, parse: parseICMPTypes,
		format: func(t icmpTypes) string {
			return strings.Trim(strings.Join(t.names, ",")+","+numeric.format(t.numbers), ",")
		},
	}
	k := keyFor(name, inMatch, s, func(r *Rule) icmpTypes { return icmpTypes{r.Match.ICMPType, r.Match.ICMPNames} },
		func(r *Rule, t icmpTypes) { r.Match.ICMPType, r.Match.ICMPNames = t.numbers, t.names }, help)
	byNumber := numberKey(name, octets, func(m *Match) *[]Range { return &m.ICMPType }, help)
	byName := listKey(name, syntax[[]string]{}, func(m *Match) *[]string { return &m.ICMPNames }, help,
		func(name string, _ *tally) *Error { return checkICMPName(name) })
	k.same = func(a, b *Match) bool { return byNumber.same(a, b) && byName.same(a, b) }
	k.unshare = func(m *Match) {
		byNumber.unshare(m)
		byName.unshare(m)
	}
	k.count = func(m *Match, t *tally) *Error { return cmp.Or(byNumber.count(m, t), byName.count(m, t)) }
	return k
}
