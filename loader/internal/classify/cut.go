package classify

import (
	"slices"

	"github.com/xdp-policer/policer/internal/packets"
)

// cut is a field divided into intervals, each with the terms that hold in it.
type cut struct {
	terms []*term
	// bounds are the first point of each interval.
	bounds []packets.Point
	// lists index links, for each interval. Intervals with equal terms share an index.
	lists []int32
	// links[0] is the empty list.
	links []link
	// everywhere are the terms that do not test the field. No link holds them.
	everywhere []*term
	scratch    []*term
}

// link is a list of terms: an earlier list and one more.
type link struct {
	// last counts from 1 in the terms that were cut.
	last, earlier int32
	// longer is the latest list to be made from this one.
	longer int32
}

func (b *builder) cut(terms []*term, d packets.Field, open packets.FieldSet) *cut {
	c := &cut{terms: terms, bounds: b.bounds(terms, d), links: make([]link, 1, len(terms)+1)}
	c.lists = make([]int32, len(c.bounds))
	// An interval is settled by a term with nothing left to test: later terms skip it.
	settled := make(skipList, len(c.bounds)+1)
	for n, t := range terms {
		s := t.Sets[d]
		if s == nil {
			c.everywhere = append(c.everywhere, t)
			continue
		}
		links := len(c.links)
		for e := 0; e < len(s.Edges); e += 2 {
			from, to := s.Ranks(e, c.bounds)
			for i := settled.next(from); i < to; i = settled.next(i + 1) {
				c.add(i, int32(n+1))
				if t.Tests&open == 0 {
					settled[i] = 1
				}
				b.work += workPerVisit
			}
		}
		if b.work += workPerLink * (len(c.links) - links); b.overrun() {
			break
		}
	}
	return c
}

func (b *builder) bounds(terms []*term, d packets.Field) []packets.Point {
	*b.cuts++
	bounds := make([]packets.Point, 1, 2*len(terms)+1)
	for _, t := range terms {
		if s := t.Sets[d]; s != nil && s.Mark != *b.cuts {
			s.Mark = *b.cuts
			bounds = append(bounds, s.Edges...)
		}
	}
	b.work += workPerCut + workPerEdge*len(bounds)
	slices.SortFunc(bounds, packets.Point.Compare)
	return slices.Compact(bounds)
}

func (c *cut) add(interval int, last int32) {
	id := c.lists[interval]
	if c.links[c.links[id].longer].last != last {
		c.links[id].longer = int32(len(c.links))
		c.links = append(c.links, link{last: last, earlier: id})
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
func (c *cut) appendList(list []*term, id int32, open packets.FieldSet) []*term {
	reversed, everywhere := c.scratch[:0], c.everywhere
	for ; id != 0; id = c.links[id].earlier {
		reversed = append(reversed, c.terms[c.links[id].last-1])
	}
	c.scratch = reversed
	for len(reversed)+len(everywhere) > 0 {
		var t *term
		if n := len(reversed) - 1; n >= 0 && (len(everywhere) == 0 || reversed[n].id < everywhere[0].id) {
			t, reversed = reversed[n], reversed[:n]
		} else {
			t, everywhere = everywhere[0], everywhere[1:]
		}
		if list = append(list, t); t.Tests&open == 0 {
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
