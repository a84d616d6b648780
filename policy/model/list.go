package model

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/xdp-policer/policer/policy"
)

// lists are a policy's, at one time.
type lists struct {
	named map[string]list
	now   uint64
}

type list struct {
	lasting map[netip.Prefix]bool
	ends    map[netip.Prefix]uint64
}

func (all lists) at(now uint64) lists { return lists{all.named, now} }

// newLists keeps the timed entries that a list had before and, without Entries, the lasting ones.
func newLists(declared []policy.List, before lists) (lists, error) {
	all := lists{named: map[string]list{}}
	for _, l := range declared {
		was, known := before.named[l.Name]
		next := list{was.lasting, map[netip.Prefix]uint64{}}
		if l.Entries != nil {
			next.lasting = make(map[netip.Prefix]bool, len(l.Entries))
		} else if l.File != "" && !known {
			return lists{}, fmt.Errorf("the file of the list %s has not been read: call ReadLists first", l.Name)
		}
		for _, p := range l.Entries {
			next.lasting[p] = true
		}
		maps.Copy(next.ends, was.ends)
		for _, e := range l.Timed {
			next.extend(e.Prefix, before.now+uint64(e.ExpiresIn))
		}
		all.named[l.Name] = next
	}
	return all, nil
}

func (l list) extend(p netip.Prefix, end uint64) { l.ends[p] = max(l.ends[p], end) }

// allow reports whether an address meets src or dst, which it does if the key was not given.
func (all lists) allow(prefixes []netip.Prefix, names []string, a netip.Addr) bool {
	return len(prefixes)+len(names) == 0 ||
		slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(a) }) ||
		slices.ContainsFunc(names, func(name string) bool { return all.named[name].covers(a, all.now) })
}

func (l list) covers(a netip.Addr, now uint64) bool {
	for bits := range a.BitLen() + 1 {
		if p := netip.PrefixFrom(a, bits).Masked(); l.lasting[p] || now < l.ends[p] {
			return true
		}
	}
	return false
}
