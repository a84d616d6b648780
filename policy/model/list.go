package model

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/xdp-policer/policer/policy"
)

// lists are a policy's, at one time.
type lists struct {
	named map[string]list
	now   uint64
}

type list struct {
	lasting map[netip.Prefix]bool
	// timed has each prefix as the source of a flow.
	timed *bans
}

func (all lists) at(now uint64) lists { return lists{all.named, now} }

// newLists keeps the timed entries that a list had before and, without Entries, the lasting ones.
func newLists(declared []policy.List, before lists) (lists, error) {
	all := lists{named: map[string]list{}}
	for _, l := range declared {
		was, known := before.named[l.Name]
		next := list{was.lasting, &bans{}}
		if l.Entries != nil {
			next.lasting = make(map[netip.Prefix]bool, len(l.Entries))
		} else if l.File != "" && !known {
			return lists{}, fmt.Errorf("the file of the list %s has not been read: call ReadLists first", l.Name)
		}
		for _, p := range l.Entries {
			next.lasting[p] = true
		}
		if known {
			next.timed.until = maps.Clone(was.timed.until)
		}
		for _, e := range l.Timed {
			next.extend(e.Prefix, before.now, e.ExpiresIn)
		}
		all.named[l.Name] = next
	}
	return all, nil
}

// extend keeps a prefix listed for at least some time. Entries end on a whole microsecond.
func (l list) extend(p netip.Prefix, now uint64, d time.Duration) {
	end := (now + uint64(d) + 999) / 1000 * 1000
	l.timed.add(Flow{Src: p}, now, max(l.timed.until[Flow{Src: p}], end))
}

// allow reports whether an address meets src or dst, which it does if the key was not given.
func (all lists) allow(prefixes []netip.Prefix, names []string, a netip.Addr) bool {
	return len(prefixes)+len(names) == 0 ||
		slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(a) }) ||
		slices.ContainsFunc(names, func(name string) bool { return all.named[name].covers(a, all.now) })
}

func (l list) covers(a netip.Addr, now uint64) bool {
	for bits := range a.BitLen() + 1 {
		if p := netip.PrefixFrom(a, bits).Masked(); l.lasting[p] || now < l.timed.until[Flow{Src: p}] {
			return true
		}
	}
	return false
}
