package review

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"syscall"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/internal/packets"
	"github.com/xdp-policer/policer/policy"
)

// contents says what the packets of a match may hold.
type contents uint8

const (
	hasIP contents = 1 << iota
	hasPorts
	// hasTCPData is for the segments that carry a connection's data.
	hasTCPData
	// namesTCP is for a match that lists TCP.
	namesTCP
	anything = hasIP | hasPorts
)

const (
	fin, syn, rst, ack = 0x01, 0x02, 0x04, 0x10
	// leastFullSegment is the frame of TCP's default segment size.
	leastFullSegment = 576
)

func allows(ranges []policy.Range, numbers ...uint32) bool {
	return len(ranges) == 0 || slices.ContainsFunc(ranges, func(r policy.Range) bool {
		return slices.ContainsFunc(numbers, func(n uint32) bool { return r.First <= n && n <= r.Last })
	})
}

func allowsPorts(protos []policy.Range) bool {
	return allows(protos, syscall.IPPROTO_TCP, syscall.IPPROTO_UDP, syscall.IPPROTO_SCTP, syscall.IPPROTO_UDPLITE)
}

func contentsOf(m *policy.Match) contents {
	switch {
	case m.Family == policy.Other:
		return 0
	case packets.ReadsICMP(m) || !allowsPorts(m.Proto):
		return hasIP
	case !allows(m.Proto, syscall.IPPROTO_TCP) || m.Fragment == policy.OnlyFragments || packets.ReadsDNS(m) ||
		m.TCPFlags.Set&(fin|syn|rst) != 0 || m.TCPFlags.Clear&ack != 0 ||
		isAlwaysShort(m.Length) || isAlwaysShort(m.IPLength):
		return hasIP | hasPorts
	case len(m.Proto) > 0 || m.TCPFlags != policy.TCPFlags{}:
		return hasIP | hasPorts | hasTCPData | namesTCP
	}
	return hasIP | hasPorts | hasTCPData
}

func isAlwaysShort(lengths []policy.Range) bool {
	return len(lengths) > 0 && !slices.ContainsFunc(lengths, func(r policy.Range) bool { return r.Last >= leastFullSegment })
}

// lacking lists the fields of a flow key that no packet has.
func lacking(k policy.FlowKey, has contents) (names []string) {
	// A 5-tuple still tells the flows of ICMP or ESP apart.
	isTuple := k.Src.Used && k.Dst.Used && k.Proto && has&hasIP != 0
	for _, f := range [...]struct {
		name  string
		used  bool
		needs contents
	}{
		{"src", k.Src.Used, hasIP}, {"dst", k.Dst.Used, hasIP}, {"proto", k.Proto, hasIP}, {"ttl", k.TTL, hasIP}, {"ip-length", k.IPLength, hasIP},
		{"sport", k.SrcPort && !isTuple, hasPorts}, {"dport", k.DstPort && !isTuple, hasPorts},
	} {
		if f.used && has&f.needs == 0 {
			names = append(names, f.name)
		}
	}
	return names
}

func (v *reviewer) checkKeys(r *policy.Rule, has contents) {
	if has&anything == anything {
		return
	}
	key, names := "per", lacking(r.Per, has)
	if names == nil {
		if key, names = "fair", lacking(r.Fair.Fields, has); r.Fair.Flow && has&hasIP == 0 {
			names = append(names, "flow")
		}
	}
	if names != nil {
		v.add(r, nil, "%s: %s names %s, which none of its packets has, so that tells no senders apart: take it out of %[2]s, or match packets that have it",
			r.Name, key, strings.Join(names, ", "))
	}
}

// checkUnmatchable warns of an item that the other keys of its match rule out.
func (v *reviewer) checkUnmatchable(r *policy.Rule) {
	m := &r.Match
	possible := ipFamiliesOf(m)
	for i, prefixes := range [...][]netip.Prefix{m.Src, m.Dst} {
		if odd := slices.IndexFunc(prefixes, func(p netip.Prefix) bool { return familyOf(p)&possible == 0 }); odd >= 0 {
			v.add(r, nil, "%s %s of rule %s never matches, because the rule's other keys leave out its family: add that family to them, or remove it",
				listKeys[i].name, prefixes[odd], r.Name)
			return
		}
	}
	if len(m.Proto) < 2 || !packets.ReadsTransport(m) {
		return
	}
	for i := range m.Proto {
		alone := *m
		alone.Proto = m.Proto[i : i+1]
		if len(packets.Kind.Items(nil, &alone, policy.IPv4|policy.IPv6)) == 0 {
			v.add(r, nil, "proto %s of rule %s never matches, because it lacks the ports, flags, type or payload that the rule asks for: give it a rule of its own",
				report.Setting(&policy.Rule{Match: alone}, "proto"), r.Name)
			return
		}
	}
}

func (v *reviewer) checkLists() {
	for _, l := range v.Lists {
		if !packets.AnyNamesList(v.Rules, l.Name) {
			v.add(&policy.Rule{Name: l.Name}, nil, `list %s has no effect, because no rule names it: match it with src: "@%[1]s", or remove it`, l.Name)
		}
	}
}

func familyOf(p netip.Prefix) policy.Family {
	if p.Addr().Is4() {
		return policy.IPv4
	}
	return policy.IPv6
}

// familiesOf returns those that src or dst allows. A list may come to hold either.
func familiesOf(prefixes []netip.Prefix, lists []string) (f policy.Family) {
	if len(prefixes) == 0 || len(lists) > 0 {
		return policy.IPv4 | policy.IPv6
	}
	for _, p := range prefixes {
		f |= familyOf(p)
	}
	return f
}

// ipFamiliesOf returns those that a match leaves possible.
func ipFamiliesOf(m *policy.Match) policy.Family {
	return familiesOf(m.Src, m.SrcLists) & familiesOf(m.Dst, m.DstLists) & cmp.Or(m.Family, policy.IPv4|policy.IPv6)
}
