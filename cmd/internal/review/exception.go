package review

import (
	"net/netip"
	"slices"

	"github.com/xdp-policer/policer/internal/packets"
	"github.com/xdp-policer/policer/policy"
)

// role is what a rule is for, as far as its place in the order goes.
type role uint8

const (
	// limits covers all that meters, marks or observes.
	limits role = iota
	// limitsHosts is a rule that limits, and names a single address.
	limitsHosts
	drops
	// exempts is a rule that does nothing but keep its packets from later ones.
	exempts
	roles
)

func roleOf(r *policy.Rule) role {
	switch conform := r.Action(policy.Conform).Do; {
	case conform == policy.Drop && !r.Observe:
		return drops
	case conform == policy.Pass && !r.Observe && r.Meter() == policy.Unmetered && r.Parent == "":
		return exempts
	case slices.ContainsFunc(r.Match.Src, netip.Prefix.IsSingleIP) || slices.ContainsFunc(r.Match.Dst, netip.Prefix.IsSingleIP) ||
		len(r.Match.SrcMAC)+len(r.Match.DstMAC) > 0:
		return limitsHosts
	}
	return limits
}

// treatsAlike reports whether a packet fares the same under either role.
func (a role) treatsAlike(b role) bool { return a == b && (a == drops || a == exempts) }

// yieldsTo tells, for a role that makes an exception, the roles that it should come before.
var yieldsTo = [roles][roles]bool{
	drops:       {limits: true, limitsHosts: true, exempts: true},
	exempts:     {limits: true, limitsHosts: true, drops: true},
	limitsHosts: {limits: true, exempts: true},
}

// exceptions finds bans, allow-lists and rules for single hosts that stand behind a wider rule.
type exceptions struct {
	*orderSearch
	// rivals are, for each role, the rules so far that it should come before.
	rivals [roles][]int32
	// mostScanned keeps the search linear. Past it, only rivals whose addresses
	// or ports hold the exception's are found.
	mostScanned [roles]int
}

func newExceptions(s *orderSearch) *exceptions {
	const scanBudget, leastScanned = 2_000_000, 8
	e := &exceptions{orderSearch: s}
	var counts [roles]int
	for _, r := range s.roles {
		counts[r]++
	}
	for r, count := range counts {
		e.mostScanned[r] = max(scanBudget/max(count, 1), leastScanned)
	}
	return e
}

// follow takes note of a rule that later ones stand behind.
func (e *exceptions) follow(i int) {
	for r := range roles {
		if yieldsTo[r][e.roles[i]] {
			e.rivals[r] = append(e.rivals[r], int32(i))
		}
	}
}

func (e *exceptions) check(i int) {
	r, own := &e.Rules[i], e.roles[i]
	rivals := e.rivals[own]
	j := -1
	for b := range e.regions[i] {
		box := &e.regions[i][b]
		takes := func(rule int32) bool {
			return yieldsTo[own][e.roles[rule]] && e.placed(int(rule)).overrides(e.placed(i), box)
		}
		j = e.earlier(j, rivals[:min(len(rivals), e.mostScanned[own])], takes)
		if j < 0 && len(rivals) > e.mostScanned[own] {
			j = e.first(box, takes)
		}
	}
	if j >= 0 {
		e.misplaced(r, &e.Rules[j])
	}
}

func (f *findings) misplaced(r, wider *policy.Rule) {
	purpose := [roles]string{limitsHosts: "is for single addresses", drops: "drops", exempts: "exempts addresses"}[roleOf(r)]
	f.add(r, wider, "rule %[1]s %[2]s, but the wider rule %[3]s comes earlier and takes some of its packets: move %[1]s before %[3]s, as 'policer set --first' does",
		r.Name, purpose, wider.Name)
}

// placed is a rule, as its place in the order is judged.
type placed struct {
	match  *policy.Match
	role   role
	region packets.Region
}

func (s *orderSearch) placed(i int) placed {
	return placed{&s.Rules[i].Match, s.roles[i], s.regions[i]}
}

// standsInTheWayOf reports whether a later rule should come first.
func (earlier placed) standsInTheWayOf(later placed) bool {
	return yieldsTo[later.role][earlier.role] && slices.ContainsFunc(later.region, func(b packets.Box) bool { return earlier.overrides(later, &b) })
}

// overrides reports whether an earlier rule takes packets that a box of a later one singles out.
func (earlier placed) overrides(later placed, box *packets.Box) bool {
	for b := range earlier.region {
		if wide := &earlier.region[b]; earlier.isWider(later, wide, box) && wide.Meets(box) {
			return true
		}
	}
	return false
}

// isWider tells a general rule from an exception that was put first on purpose.
// Who sends a packet counts for more than where it goes, and that for more than the rest.
func (earlier placed) isWider(later placed, a, b *packets.Box) bool {
	namesSrc, namesDst, isExempt := source.isNamedBy(a), target.isNamedBy(a), earlier.role == exempts
	switch {
	case source.isNamedBy(b):
		return source.isWider(a, b)
	case later.role == exempts:
		return target.isWider(a, b) && !namesSrc
	case later.role == limitsHosts:
		// Limits on services commonly stand before those on the hosts behind them.
		return target.isWider(a, b) && (namesDst || isExempt && !namesSrc)
	case isExempt && (namesSrc || namesDst && !target.isNamedBy(b)):
		return false
	}
	found := target.isWider(a, b) || !testsProtocol(earlier.match) && testsProtocol(later.match)
	for f := packets.Kind + 1; f < packets.Fields; f++ {
		switch wide, narrow := a.Sets[f], b.Sets[f]; {
		case narrow == nil || f == target.address || f == target.mac:
		case isNarrower(wide, narrow):
			return false
		case wide == nil || isNarrower(narrow, wide):
			found = true
		}
	}
	return found && !isNarrower(a.Sets[packets.Dst], b.Sets[packets.Dst])
}

// isNarrower compares two sets that both test something.
func isNarrower(a, b *packets.Set) bool { return a != nil && b != nil && a.Share < b.Share }

// end is the ways to name one end of a packet's path.
type end struct {
	address, mac packets.Field
	isListed     func(packets.Listing) bool
}

var (
	source = end{packets.Src, packets.SrcMAC, func(l packets.Listing) bool { return l.Src != 0 }}
	target = end{packets.Dst, packets.DstMAC, func(l packets.Listing) bool { return l.Dst != 0 }}
)

func (e *end) isNamedBy(b *packets.Box) bool {
	return b.Sets[e.address] != nil || b.Sets[e.mac] != nil || e.isListed(b.Lists)
}

// isWider is false for boxes that name the end in different ways, which cannot be compared.
func (e *end) isWider(a, b *packets.Box) bool {
	return e.isNamedBy(b) && (!e.isNamedBy(a) || isNarrower(b.Sets[e.address], a.Sets[e.address]))
}

func testsProtocol(m *policy.Match) bool {
	return len(m.Proto) > 0 || m.Fragment == policy.OnlyFragments || packets.ReadsTransport(m)
}
