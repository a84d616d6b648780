package classify

import (
	"math"
	"slices"
)

// What each part of a build is charged as work, roughly in proportion to its time.
const (
	workPerVisit = 1
	workPerTerm  = 8
	workPerEdge  = 16
	workPerCut   = 128
	// A build may do this much work for each byte that it may write.
	workPerByte = 4
)

// builder makes one tree. It cuts a list of terms along one dimension at a time,
// and goes on with the shorter list that is left in each interval.
type builder struct {
	nodeWriter
	// built holds the subtree for each list of terms and its open dimensions.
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
// open dimensions. Its result means nothing once the build has overrun.
func (b *builder) subtree(terms []*term, open dimensionSet, spare int) entry {
	if len(terms) == 0 {
		return noRule
	}
	if terms[0].tests&open == 0 {
		return terms[0].leaf
	}
	var tested dimensionSet
	b.key = b.key[:0]
	for _, t := range terms {
		tested |= t.tests
		b.key = le.AppendUint32(b.key, t.id)
	}
	open &= tested
	b.key = le.AppendUint16(b.key, uint16(open))
	if e, ok := b.built[string(b.key)]; ok {
		return e
	}
	key := string(b.key)
	e := b.branch(terms, choose(terms, open), open, spare)
	b.built[key] = e
	return e
}

// choose picks the dimension whose cut should copy the fewest terms.
func choose(terms []*term, open dimensionSet) dimension {
	// The kind parts the families, and one table of it serves the whole tree.
	if open&(1<<kind) != 0 {
		return kind
	}
	best, least := kind, math.Inf(1)
	for d := range dimensions {
		if open&(1<<d) == 0 {
			continue
		}
		shares, alike := 0.0, true
		for _, t := range terms {
			alike = alike && t.sets[d] == terms[0].sets[d]
			if s := t.sets[d]; s != nil {
				shares += s.share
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
func (b *builder) branch(terms []*term, d dimension, open dimensionSet, spare int) entry {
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
func (b *builder) dispatch(d dimension, bounds []point, subtree func(int) entry, spare int) entry {
	field := layout[d].field
	highs := make([]piece, 0, len(bounds)+1)
	var lows []piece
	for i := 0; i < len(bounds); {
		high := bounds[i].high
		lows = lows[:0]
		if bounds[i].low != 0 {
			lows = append(lows, piece{0, subtree(i - 1)})
		}
		for ; i < len(bounds) && bounds[i].high == high; i++ {
			lows = extend(lows, piece{bounds[i].low, subtree(i)})
		}
		highs = extend(highs, piece{high, b.lookup(field+1, lows, 0, math.MaxUint64, spare/len(bounds)*len(lows))})
		if len(lows) > 1 && high != math.MaxUint64 {
			highs = extend(highs, piece{high + 1, subtree(i - 1)})
		}
	}
	return b.lookup(field, highs, 0, layout[d].top, spare)
}

// cut is a dimension divided into intervals, each with the terms that hold in it.
type cut struct {
	// bounds are the first point of each interval.
	bounds []point
	// lists index links, for each interval. Intervals with equal terms share an index.
	lists []int32
	// links[0] is the empty list.
	links []link
	// everywhere are the terms that do not test the dimension. No link holds them.
	everywhere []*term
	scratch    []*term
}

// link is a list of terms: an earlier list and one more.
type link struct {
	last    *term
	earlier int32
	// longer is the latest list to be made from this one.
	longer int32
}

func (b *builder) cut(terms []*term, d dimension, open dimensionSet) *cut {
	c := &cut{bounds: b.bounds(terms, d), links: make([]link, 1, len(terms)+1)}
	c.lists = make([]int32, len(c.bounds))
	// An interval is settled by a term with nothing left to test: later terms skip it.
	settled := make(skipList, len(c.bounds)+1)
	for _, t := range terms {
		s := t.sets[d]
		if s == nil {
			c.everywhere = append(c.everywhere, t)
			continue
		}
		links := len(c.links)
		for e := 0; e < len(s.edges); e += 2 {
			from, to := s.ranks(e, c.bounds)
			for i := settled.next(from); i < to; i = settled.next(i + 1) {
				c.add(i, t)
				if t.tests&open == 0 {
					settled[i] = 1
				}
				b.work += workPerVisit
			}
		}
		if b.work += workPerTerm * (len(c.links) - links); b.overrun() {
			break
		}
	}
	return c
}

func (b *builder) bounds(terms []*term, d dimension) []point {
	*b.cuts++
	bounds := make([]point, 1, 2*len(terms)+1)
	for _, t := range terms {
		if s := t.sets[d]; s != nil && s.seen != *b.cuts {
			s.seen = *b.cuts
			bounds = append(bounds, s.edges...)
		}
	}
	b.work += workPerCut + workPerEdge*len(bounds)
	slices.SortFunc(bounds, point.compare)
	return slices.Compact(bounds)
}

func (c *cut) add(interval int, t *term) {
	id := c.lists[interval]
	if c.links[c.links[id].longer].last != t {
		c.links[id].longer = int32(len(c.links))
		c.links = append(c.links, link{last: t, earlier: id})
	}
	c.lists[interval] = c.links[id].longer
}

func (c *cut) distinctLists() []int32 {
	var ids []int32
	seen := make([]bool, len(c.links))
	for _, id := range c.lists {
		if !seen[id] {
			seen[id] = true
			ids = append(ids, id)
		}
	}
	return ids
}

// appendList merges a list with the terms that hold everywhere, in the order of
// the rules, up to the first term that has nothing left to test.
func (c *cut) appendList(list []*term, id int32, open dimensionSet) []*term {
	reversed, everywhere := c.scratch[:0], c.everywhere
	for ; id != 0; id = c.links[id].earlier {
		reversed = append(reversed, c.links[id].last)
	}
	c.scratch = reversed
	for len(reversed)+len(everywhere) > 0 {
		var t *term
		if n := len(reversed) - 1; n >= 0 && (len(everywhere) == 0 || reversed[n].id < everywhere[0].id) {
			t, reversed = reversed[n], reversed[:n]
		} else {
			t, everywhere = everywhere[0], everywhere[1:]
		}
		if list = append(list, t); t.tests&open == 0 {
			break
		}
	}
	return list
}

// skipList holds, for each index, a distance that can be skipped from it, or 0.
type skipList []int32

// next returns the first index from i on that is not skipped.
func (s skipList) next(i int) int {
	for s[i] != 0 {
		s[i] += s[i+int(s[i])]
		i += int(s[i])
	}
	return i
}
