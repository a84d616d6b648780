package classify

import (
	"math"
	"slices"

	"github.com/xdp-policer/policer/internal/packets"
)

// What each part of a build is charged as work, roughly in proportion to its time.
const (
	workPerVisit = 1
	workPerTerm  = 8
	workPerEdge  = 16
	workPerLink  = 48
	workPerCut   = 128
	// A build may do this much work for each byte that it may write.
	workPerByte = 2
)

// builder makes one tree. It cuts a list of terms along one field at a time,
// and goes on with the shorter list that is left in each interval.
type builder struct {
	nodeWriter
	// built holds the subtree for each list of terms and its open fields.
	built map[string]entry
	key   []byte
	cuts  *int

	start, budget, work int
	abandoned           bool
}

// spent is the greater of the bytes written and the work done, in bytes.
func (b *builder) spent() int { return max(len(b.data)-b.start, b.work/workPerByte) }

func (b *builder) overrun() bool { return b.abandoned || b.spent() > b.budget }

// subtree returns an entry that finds the first of the terms to hold in all the
// open fields. Its result means nothing once the build has overrun.
func (b *builder) subtree(terms []*term, open packets.FieldSet, spare int) entry {
	if len(terms) == 0 {
		return noRule
	}
	if terms[0].Tests&open == 0 {
		return terms[0].leaf
	}
	var tested packets.FieldSet
	b.key = b.key[:0]
	for _, t := range terms {
		tested |= t.Tests
		b.key = le.AppendUint32(b.key, t.id)
	}
	open &= tested
	b.key = le.AppendUint32(b.key, uint32(open))
	if e, ok := b.built[string(b.key)]; ok {
		return e
	}
	key := string(b.key)
	var e entry
	switch {
	case terms[0].awaitsPatterns(open):
		e = b.askPatterns(terms, open, spare)
	case terms[0].Tests&open == listed:
		e = b.askLists(terms, open, spare)
	default:
		e = b.branch(terms, choose(terms, open), open, spare)
	}
	b.built[key] = e
	return e
}

// askLists takes terms of which the first holds if its lists do. A lookup in a list
// costs more than many nodes, so it waits until nothing else can rule the term out.
func (b *builder) askLists(terms []*term, open packets.FieldSet, spare int) entry {
	asked := terms[0].Lists
	rest := slices.DeleteFunc(slices.Clone(terms), func(t *term) bool { return asked.FollowsFrom(t.Lists) })
	if b.work += workPerTerm * len(terms); b.overrun() {
		return noRule
	}
	return b.askListing(asked, terms[0].leaf, b.subtree(rest, open, spare))
}

// askListing returns an entry that leads to listed if the lists hold.
func (b *builder) askListing(asked packets.Listing, listed, otherwise entry) entry {
	anyOf := func(field uint8, lists uint32, then entry) entry {
		if lists == 0 {
			return then
		}
		return b.store(node{base: uint64(lists), field: field, outside: otherwise}, []entry{then})
	}
	return anyOf(FirstListField, asked.Src, anyOf(FirstListField+1, asked.Dst, listed))
}

// choose picks the field whose cut should copy the fewest terms.
func choose(terms []*term, open packets.FieldSet) packets.Field {
	// The kind parts the families, and one table of it serves the whole tree.
	if open&(1<<packets.Kind) != 0 {
		return packets.Kind
	}
	best, least := packets.Kind, math.Inf(1)
	for d := range packets.FirstPatterned {
		if open&(1<<d) == 0 {
			continue
		}
		shares, alike := 0.0, true
		for _, t := range terms {
			alike = alike && t.Sets[d] == terms[0].Sets[d]
			if s := t.Sets[d]; s != nil {
				shares += s.Share
			} else {
				shares++
			}
		}
		if alike {
			return d
		}
		if shares < least {
			best, least = d, shares
		}
	}
	return best
}

// branch builds the subtree of each interval of d, then the nodes that lead to them.
func (b *builder) branch(terms []*term, d packets.Field, open packets.FieldSet, spare int) entry {
	open &^= 1 << d
	c := b.cut(terms, d, open)
	if b.overrun() {
		return noRule
	}
	lists := c.distinctLists()
	subtrees := make([]entry, len(c.links))
	var list []*term
	var afterFirst int
	for i, id := range lists {
		list = c.appendList(list[:0], id, open)
		b.work += workPerTerm * (len(list) + 1)
		subtrees[id] = b.subtree(list, open, spare/len(lists))
		// Give up early if a sample of the lists shows that the rest cannot fit.
		// The first is left out: it is the gaps' list, and unlike the others.
		const sample = 16
		if i == 0 {
			afterFirst = b.spent()
		} else if i >= sample && i == len(lists)/sample && (b.spent()-afterFirst)*(sample/2) > b.budget {
			b.abandoned = true
		}
		if b.overrun() {
			return noRule
		}
	}
	return b.dispatch(d, c.bounds, func(i int) entry { return subtrees[c.lists[i]] }, spare)
}

// dispatch writes the nodes that lead from each interval to its subtree. Where
// intervals share the high half of an address, the low half tells them apart.
func (b *builder) dispatch(d packets.Field, bounds []packets.Point, subtree func(int) entry, spare int) entry {
	field := d.Slot()
	highs := make([]piece, 0, len(bounds)+1)
	var lows []piece
	for i := 0; i < len(bounds); {
		high := bounds[i].High
		lows = lows[:0]
		if bounds[i].Low != 0 {
			lows = append(lows, piece{0, subtree(i - 1)})
		}
		for ; i < len(bounds) && bounds[i].High == high; i++ {
			lows = extend(lows, piece{bounds[i].Low, subtree(i)})
		}
		highs = extend(highs, piece{high, b.lookup(field+1, lows, 0, math.MaxUint64, spare/len(bounds)*len(lows))})
		if len(lows) > 1 && high != math.MaxUint64 {
			highs = extend(highs, piece{high + 1, subtree(i - 1)})
		}
	}
	return b.lookup(field, highs, 0, d.Top(), spare)
}
