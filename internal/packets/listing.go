package packets

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/xdp-policer/policer/policy"
)

// Listing asks that each address be in one of a set of lists, which have a bit each.
// An empty set asks nothing.
type Listing struct{ Src, Dst uint32 }

// FollowsFrom reports whether every packet that meets other meets l.
func (l Listing) FollowsFrom(other Listing) bool {
	follows := func(set, from uint32) bool { return set == 0 || from != 0 && from&^set == 0 }
	return follows(l.Src, other.Src) && follows(l.Dst, other.Dst)
}

// NamesList reports whether m has a list in its src or dst.
func NamesList(m *policy.Match, list string) bool {
	return slices.Contains(m.SrcLists, list) || slices.Contains(m.DstLists, list)
}

// AnyNamesList reports whether some rule has a list in its src or dst.
func AnyNamesList(rules []policy.Rule, list string) bool {
	for i := range rules {
		if NamesList(&rules[i].Match, list) {
			return true
		}
	}
	return false
}

// choice is one of the ways to meet src or dst.
type choice struct {
	prefixes []netip.Prefix
	lists    uint32
}

func (mk *Maker) choices(prefixes []netip.Prefix, lists []string) (all []choice) {
	var set uint32
	for _, name := range lists {
		if !slices.Contains(mk.Lists, name) {
			mk.Lists = append(mk.Lists, name)
		}
		set |= 1 << slices.Index(mk.Lists, name)
	}
	if len(prefixes) > 0 || set == 0 {
		all = append(all, choice{prefixes: prefixes})
	}
	if set != 0 {
		all = append(all, choice{lists: set})
	}
	return all
}

func (mk *Maker) appendListed(r Region, m *policy.Match) Region {
	part := *m
	part.SrcLists, part.DstLists = nil, nil
	if part.Family = cmp.Or(m.Family, policy.IPv4|policy.IPv6) &^ policy.Other; part.Family == 0 {
		return r
	}
	for _, src := range mk.choices(m.Src, m.SrcLists) {
		for _, dst := range mk.choices(m.Dst, m.DstLists) {
			start := len(r)
			part.Src, part.Dst = src.prefixes, dst.prefixes
			r = mk.Append(r, &part)
			for i := start; i < len(r); i++ {
				r[i].Lists = Listing{src.lists, dst.lists}
			}
		}
	}
	return r
}
