// Package flows lists the flows that hold a bucket, most refused first.
package flows

import (
	"cmp"
	"encoding/binary"
	"iter"
	"slices"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

// Flow is a bucket that is not full, and the rule or group that it belongs to.
type Flow struct {
	Rule *policy.Rule
	loader.Flow
}

// List is the first flows in order, and a count of all of them.
type List struct {
	// Held is the number of flows of each rule that has any, and Total is their sum.
	Held  map[string]int
	Total int

	// Flows are large, so they stay in their blocks while ranks are sorted.
	blocks [][]Flow
	ranks  []rank
}

const blockSize = 4096

type rank struct {
	refused uint64
	tokens  int64
	address uint64
	index   int
}

func (a rank) compare(b rank) int {
	switch {
	case a.refused != b.refused:
		return cmp.Compare(b.refused, a.refused)
	case a.tokens != b.tokens:
		return cmp.Compare(a.tokens, b.tokens)
	case a.address != b.address:
		return cmp.Compare(a.address, b.address)
	}
	return a.index - b.index
}

// Source yields the flows of a rule or group, as a [loader.Policer] does.
type Source func(name string) (iter.Seq[loader.Flow], error)

// Metered returns the rules and groups that have buckets and that keep accepts.
func Metered(p *policy.Policy, keep func(*policy.Rule) bool) []*policy.Rule {
	var rules []*policy.Rule
	for _, list := range [][]policy.Rule{p.Rules, p.Groups} {
		for i := range list {
			if r := &list[i]; r.Meter() != policy.Unmetered && keep(r) {
				rules = append(rules, r)
			}
		}
	}
	return rules
}

// Collect lists the rules' first flows, up to a limit that also bounds its memory, or all for 0.
func Collect(source Source, rules []*policy.Rule, limit int) (*List, error) {
	l := &List{Held: map[string]int{}}
	var cutoff *rank
	for _, r := range rules {
		flows, err := source(r.Name)
		if err != nil {
			return nil, err
		}
		before := l.Total
		for f := range flows {
			l.Total++
			order := rankOf(f, len(l.ranks))
			if cutoff != nil && cutoff.compare(order) < 0 {
				continue
			}
			l.add(Flow{r, f}, order)
			if limit > 0 && (len(l.ranks)-blockSize)/2 > limit {
				l.keep(limit)
				cutoff = new(l.ranks[limit-1])
			}
		}
		if l.Total > before {
			l.Held[r.Name] = l.Total - before
		}
	}
	if limit > 0 && limit < len(l.ranks) {
		l.keep(limit)
	} else {
		slices.SortFunc(l.ranks, rank.compare)
	}
	return l, nil
}

func rankOf(f loader.Flow, index int) rank {
	address := cmp.Or(f.Src, f.Dst).Addr().As16()
	// One half is enough to put equal flows in a readable order.
	half := cmp.Or(binary.BigEndian.Uint64(address[:8]), binary.BigEndian.Uint64(address[8:]))
	return rank{f.Refused, f.Tokens, half, index}
}

func (l *List) add(f Flow, order rank) {
	order.index = len(l.ranks)
	if order.index%blockSize == 0 {
		l.blocks = append(l.blocks, make([]Flow, blockSize))
	}
	*l.at(order) = f
	l.ranks = append(l.ranks, order)
}

func (l *List) at(r rank) *Flow { return &l.blocks[r.index/blockSize][r.index%blockSize] }

// keep sorts the flows and forgets all but the first n.
func (l *List) keep(n int) {
	slices.SortFunc(l.ranks, rank.compare)
	var kept List
	for _, r := range l.ranks[:n] {
		kept.add(*l.at(r), r)
	}
	l.blocks, l.ranks = kept.blocks, kept.ranks
}

// Len is the number of flows that [List.All] yields.
func (l *List) Len() int { return len(l.ranks) }

// All yields the flows: the most refused first, then those with the fewest tokens.
func (l *List) All() iter.Seq[*Flow] {
	return func(yield func(*Flow) bool) {
		for _, r := range l.ranks {
			if !yield(l.at(r)) {
				return
			}
		}
	}
}
