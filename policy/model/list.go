package model

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/xdp-policer/policer/policy"
)

// lists holds the entries of each list, by its name.
type lists map[string]map[netip.Prefix]bool

// newLists gives a list without Entries those that it had before.
func newLists(declared []policy.List, before lists) (lists, error) {
	all := lists{}
	for _, l := range declared {
		entries, known := before[l.Name]
		if l.Entries != nil {
			entries = make(map[netip.Prefix]bool, len(l.Entries))
		} else if l.File != "" && !known {
			return nil, fmt.Errorf("the file of the list %s has not been read: call ReadLists first", l.Name)
		}
		for _, p := range l.Entries {
			entries[p] = true
		}
		all[l.Name] = entries
	}
	return all, nil
}

// allow reports whether an address meets src or dst, which it does if the key was not given.
func (all lists) allow(prefixes []netip.Prefix, names []string, a netip.Addr) bool {
	return len(prefixes)+len(names) == 0 ||
		slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(a) }) ||
		slices.ContainsFunc(names, func(name string) bool { return all.covers(name, a) })
}

func (all lists) covers(name string, a netip.Addr) bool {
	entries := all[name]
	for bits := range a.BitLen() + 1 {
		if entries[netip.PrefixFrom(a, bits).Masked()] {
			return true
		}
	}
	return false
}
