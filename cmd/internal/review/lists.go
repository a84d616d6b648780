package review

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/xdp-policer/policer/internal/cidr"
	"github.com/xdp-policer/policer/internal/packets"
	"github.com/xdp-policer/policer/policy"
)

// OverwideWarnings names the lines of a list's file that look like the end of a download that was cut off.
func OverwideWarnings(lists ...policy.List) (lines []string) {
	for _, l := range lists {
		for _, p := range l.Overwide {
			lines = append(lines, fmt.Sprintf("list %s gets all of %s from the line %s, which looks cut off: check that its file is complete", l.Name, p.Masked(), p))
		}
	}
	return lines
}

// Lifeline is a subnet or a gateway, without which a device's host is out of reach.
type Lifeline struct {
	Prefix netip.Prefix
	// What is "subnet" or "gateway".
	What string
}

// LockoutWarnings names, for each lifeline, an entry of a list that covers it. They apply if the list drops.
func LockoutWarnings(l *policy.List, device string, lifelines []Lifeline) (lines []string) {
	for _, line := range lifelines {
		covers := func(p netip.Prefix) bool { return p.Bits() <= line.Prefix.Bits() && p.Contains(line.Prefix.Addr()) }
		var entry netip.Prefix
		if i := slices.IndexFunc(l.Entries, covers); i >= 0 {
			entry = l.Entries[i]
		} else if i := slices.IndexFunc(l.Timed, func(e policy.TimedEntry) bool { return covers(e.Prefix) }); i >= 0 {
			entry = l.Timed[i].Prefix
		} else {
			continue
		}
		lines = append(lines, fmt.Sprintf("list %s drops packets, and its entry %s covers the %s of %s, %s, which can cut this host off: "+
			"leave that entry out, or pass those addresses in an earlier rule",
			l.Name, cidr.Append(nil, entry), line.What, device, cidr.Append(nil, line.Prefix)))
	}
	return lines[:min(len(lines), mostCauses)]
}

// DropsListed reports whether a rule that names a list drops all that it matches.
func DropsListed(p *policy.Policy, list string) bool {
	for i := range p.Rules {
		r := &p.Rules[i]
		if r.Conform.Do == policy.Drop && !r.Observe && packets.NamesList(&r.Match, list) {
			return true
		}
	}
	return false
}
