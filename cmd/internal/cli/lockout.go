package cli

import (
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/xdp-policer/policer/cmd/internal/review"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

// What follows is only advice, so it passes over errors. The change itself meets them too, and reports them.

// entryWarnings are for entries that are about to go into a list.
func entryWarnings(device string, l *policy.List) []string {
	name, lifelines := lifelinesOf(device)
	lockouts := review.LockoutWarnings(l, name, lifelines)
	// A large policy takes long to read, so that waits until it matters.
	if len(lockouts) > 0 && !review.DropsListed(policyOn([]string{device}), l.Name) {
		lockouts = nil
	}
	return append(review.OverwideWarnings(*l), lockouts...)
}

// lockoutWarnings are for a policy that is about to be applied.
func lockoutWarnings(device string, p *policy.Policy) (warnings []string) {
	if len(p.Lists) == 0 {
		return nil
	}
	name, lifelines := lifelinesOf(device)
	for _, l := range p.Lists {
		if len(lifelines) == 0 || !review.DropsListed(p, l.Name) {
			continue
		}
		if l.Entries == nil {
			l.Entries = entriesThatBeginToDrop(device, l.Name)
		}
		warnings = append(warnings, review.LockoutWarnings(&l, name, lifelines)...)
	}
	return warnings
}

// entriesThatBeginToDrop are those of a list in force that drops nothing so far.
func entriesThatBeginToDrop(device, list string) (prefixes []netip.Prefix) {
	p, err := loader.Open(device)
	if err != nil {
		return nil
	}
	defer p.Close()
	if review.DropsListed(p.Policy, list) {
		return nil
	}
	entries, _ := p.ListEntries(list)
	for _, e := range entries {
		prefixes = append(prefixes, e.Prefix)
	}
	return prefixes
}

// lifelinesOf returns the name in DEV, and the subnets and gateways of all devices that share its policer.
func lifelinesOf(device string) (name string, all []review.Lifeline) {
	name, _ = loader.SplitHook(device)
	members, _ := loader.MembersOf(device)
	for _, m := range members {
		all = appendLifelines(all, m.Index)
	}
	return name, all
}

func appendLifelines(all []review.Lifeline, index int) []review.Lifeline {
	link, err := netlink.LinkByIndex(index)
	if err != nil {
		return all
	}
	add := func(what string, ip net.IP, hostBits int) {
		a, _ := netip.AddrFromSlice(ip)
		p, _ := a.Unmap().Prefix(a.Unmap().BitLen() - hostBits)
		if line := (review.Lifeline{Prefix: p, What: what}); p.IsValid() && !slices.Contains(all, line) {
			all = append(all, line)
		}
	}
	// Asking the way to an address that no network has spares reading a router's whole table.
	for _, faraway := range []string{"192.0.0.8", "3fff::1"} {
		routes, _ := netlink.RouteGetWithOptions(net.ParseIP(faraway), &netlink.RouteGetOptions{OifIndex: link.Attrs().Index})
		for _, r := range routes {
			add("gateway", r.Gw, 0)
		}
	}
	addresses, _ := netlink.AddrList(link, netlink.FAMILY_ALL)
	for _, a := range addresses {
		// Every device has a link-local subnet, and neighbour discovery goes on without it.
		if ones, bits := a.Mask.Size(); !a.IP.IsLinkLocalUnicast() {
			add("subnet", a.IP, bits-ones)
		}
	}
	return all
}
