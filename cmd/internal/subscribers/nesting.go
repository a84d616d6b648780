package subscribers

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/xdp-policer/policer/policy"
)

// claim is one prefix of a circuit.
type claim struct {
	netip.Prefix
	// rule is the circuit's index, and item the prefix's in that rule.
	rule, item int
	// outer is the narrowest other claim that holds this one.
	outer *claim
	// depth counts how often the circuit changes from the outermost claim to this one.
	depth int
	// holes are what must be cut out of it, in order.
	holes []netip.Prefix
}

func addressesOf(r *policy.Rule) *[]netip.Prefix {
	if len(r.Match.Src) > 0 {
		return &r.Match.Src
	}
	return &r.Match.Dst
}

// byLongestPrefix rearranges circuits, so that the first rule that matches an address is
// the one with the longest prefix for it, which LibreQoS goes by. Inner circuits go first.
// Where circuits lie inside each other, no order will do, and the earlier one's prefix gets a hole.
func (c *circuits) byLongestPrefix(rules []policy.Rule) []policy.Rule {
	claims := c.nestedClaims(rules)
	depths := make([]int, len(rules))
	for _, each := range claims {
		depths[each.rule] = max(depths[each.rule], each.depth)
	}
	order := func(a, b int) int { return cmp.Or(depths[b]-depths[a], a-b) }
	room := mostPrefixes
	for _, inner := range claims {
		for outer := inner.outer; outer != nil && room >= 0; outer = outer.outer {
			if order(outer.rule, inner.rule) < 0 {
				outer.holes, room = append(outer.holes, inner.Prefix), room-1
			}
		}
	}
	slices.SortFunc(claims, func(a, b *claim) int { return cmp.Or(order(a.rule, b.rule), a.item-b.item) })
	var kept []policy.Rule
	for i := 0; i < len(claims) && room >= 0; {
		rule := claims[i].rule
		var prefixes []netip.Prefix
		for ; i < len(claims) && claims[i].rule == rule; i++ {
			prefixes = appendWithout(prefixes, claims[i].Prefix, claims[i].holes)
		}
		kept, room = append(slices.Grow(kept, len(rules)-len(kept)), rules[rule]), room-len(prefixes)
		*addressesOf(&kept[len(kept)-1]) = prefixes
	}
	if room < 0 {
		c.fail(c.errorf("too many prefixes once the circuits that lie inside each other are told apart: the limit is 1,000,000 in one policy"))
	}
	return rules[:copy(rules, kept)]
}

// nestedClaims lists the prefixes by address, each before those inside it. One that several
// circuits have stays with the first.
func (c *circuits) nestedClaims(rules []policy.Rule) (claims []*claim) {
	for i := range rules {
		for item, prefix := range *addressesOf(&rules[i]) {
			claims = append(claims, &claim{Prefix: prefix, rule: i, item: item})
		}
	}
	slices.SortFunc(claims, func(a, b *claim) int {
		return cmp.Or(a.Addr().Compare(b.Addr()), a.Bits()-b.Bits(), a.rule-b.rule, a.item-b.item)
	})
	var last *claim
	distinct := claims[:0]
	for _, each := range claims {
		for last != nil && !last.Contains(each.Addr()) {
			last = last.outer
		}
		switch {
		case last == nil:
		case last.Prefix == each.Prefix:
			if keeper, loser := c.byName[rules[last.rule].Name], c.byName[rules[each.rule].Name]; keeper != loser {
				c.warn(loser.row, "circuit %.80q does not get %s, because circuit %.80q in row %d has it too", loser.original, each.Prefix, keeper.original, keeper.row)
			}
			continue
		case last.rule == each.rule:
			each.depth = last.depth
		default:
			each.depth = last.depth + 1
		}
		each.outer, last, distinct = last, each, append(distinct, each)
	}
	return distinct
}

// appendWithout adds the fewest prefixes that hold p but for the holes. It gives up past what a policy holds.
func appendWithout(to []netip.Prefix, p netip.Prefix, holes []netip.Prefix) []netip.Prefix {
	switch {
	case len(holes) == 0:
		return append(to, p)
	case holes[0] == p || len(to) > mostPrefixes:
		return to
	}
	raw := p.Addr().AsSlice()
	raw[p.Bits()/8] |= 0x80 >> (p.Bits() % 8)
	middle, _ := netip.AddrFromSlice(raw)
	lower, _ := slices.BinarySearchFunc(holes, middle, func(hole netip.Prefix, a netip.Addr) int { return hole.Addr().Compare(a) })
	to = appendWithout(to, netip.PrefixFrom(p.Addr(), p.Bits()+1), holes[:lower])
	return appendWithout(to, netip.PrefixFrom(middle, p.Bits()+1), holes[lower:])
}
