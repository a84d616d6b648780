package classify

import (
	"cmp"
	"maps"
	"math"
	"math/bits"
	"slices"

	"github.com/xdp-policer/policer/internal/packets"
)

// The first of the words that hold each string of bytes.
const (
	FirstPayloadField = 64
	FirstNameField    = 96
)

// firstBit is where each string starts, counted from the top of the first field. A mark is the low half of its word.
var firstBit = [packets.Fields]int{
	packets.Mark: 64*int(packets.Mark.Slot()) + 32, packets.Payload: 64 * FirstPayloadField, packets.Name: 64 * FirstNameField,
}

// patterned are the fields that no cut closes. A term is asked about them once its other fields hold.
const patterned packets.FieldSet = 1<<packets.Fields - 1<<packets.FirstPatterned

// patternsTested replaces the tests of a box's outlines with those of its patterns.
func patternsTested(box *packets.Box) packets.FieldSet {
	tests := box.Tests &^ patterned
	for f := packets.FirstPatterned; f < packets.Fields; f++ {
		if len(box.Patterns.Of(f)) > 0 {
			tests |= 1 << f
		}
	}
	return tests
}

// awaitsPatterns reports whether the term has patterns, and no open field left for a cut.
func (t *term) awaitsPatterns(open packets.FieldSet) bool {
	return t.Tests&patterned != 0 && t.Tests&open&^(patterned|listed) == 0
}

// candidate is one of a term's patterns, of which the bits before next are known to hold.
type candidate struct {
	*packets.Pattern
	term  *term
	field packets.Field
	next  int
}

func (c *candidate) isComplete() bool { return c.next == 8*len(c.Mask) }

func bitOf(bytes string, bit int) uint64 { return uint64(bytes[bit/8] >> (7 - bit%8) & 1) }

// skip goes past some bits, and then past those that do not count.
func (c *candidate) skip(count int) {
	for c.next += count; !c.isComplete() && bitOf(c.Mask, c.next) == 0; {
		c.next++
	}
}

// place is where the next bit lies among the fields, or -1 if none is left.
func (c *candidate) place() int {
	if c.isComplete() {
		return -1
	}
	return firstBit[c.field] + 8*c.Offset + c.next
}

// window returns the next bits that count without a gap, up to the end of their word, from the top of a word.
func (c *candidate) window() (value uint64, width int) {
	for bit := c.next; bit < min(8*len(c.Mask), c.next+64-c.place()%64) && bitOf(c.Mask, bit) == 1; bit++ {
		value, width = value|bitOf(c.Bytes, bit)<<(63-width), width+1
	}
	return value, width
}

// appendCandidates adds the patterns of the first of some fields. Their order within a term
// is free, so those that start alike are put side by side, where one node tells them apart.
func appendCandidates(all []candidate, t *term, among packets.FieldSet) []candidate {
	f, start := packets.Field(bits.TrailingZeros32(uint32(among))), len(all)
	for i := range t.Patterns.Of(f) {
		c := candidate{Pattern: &t.Patterns.Of(f)[i], term: t, field: f}
		c.skip(0)
		all = append(all, c)
	}
	slices.SortStableFunc(all[start:], func(a, b candidate) int { return cmp.Compare(a.place(), b.place()) })
	return all
}

// askPatterns takes terms of which the first few hold if their patterns and lists do.
func (b *builder) askPatterns(terms []*term, open packets.FieldSet, spare int) entry {
	if b.work += workPerTerm * len(terms); b.overrun() {
		return noRule
	}
	var all []candidate
	for ; len(terms) > 0 && terms[0].awaitsPatterns(open); terms = terms[1:] {
		all = appendCandidates(all, terms[0], terms[0].Tests&patterned)
	}
	otherwise := b.subtree(terms, open, spare)
	return (&trie{builder: b, completed: map[completion]entry{}}).firstOf(all, otherwise, spare)
}

// trie makes the nodes that find the first of some candidates to hold.
type trie struct {
	*builder
	completed map[completion]entry
}

// completion is a term whose patterns of one field are met, with the entry for packets that miss the rest of it.
type completion struct {
	term      *term
	field     packets.Field
	otherwise entry
}

// firstOf chains the runs of candidates that go on at one place, from the last run to the first.
func (t *trie) firstOf(all []candidate, otherwise entry, spare int) entry {
	sparePerCandidate := spare / len(all)
	for len(all) > 0 && !t.overrun() {
		start := len(all) - 1
		if last := &all[start]; last.isComplete() {
			otherwise = t.complete(last, otherwise)
		} else {
			for start > 0 && all[start-1].place() == last.place() {
				start--
			}
			otherwise = t.tellApart(all[start:], otherwise, sparePerCandidate)
		}
		all = all[:start]
	}
	return otherwise
}

// tellApart looks up the bits that all of a run's candidates test next.
func (t *trie) tellApart(run []candidate, otherwise entry, sparePerCandidate int) entry {
	place, width := run[0].place(), 64
	for i := range run {
		_, own := run[i].window()
		width = min(width, own)
	}
	step := uint64(1) << (64 - width)
	alike := map[uint64][]candidate{}
	for _, c := range run {
		value, _ := c.window()
		c.skip(width)
		alike[value&^(step-1)] = append(alike[value&^(step-1)], c)
	}
	t.work += workPerTerm * len(run)
	pieces := []piece{{0, otherwise}}
	for _, value := range slices.Sorted(maps.Keys(alike)) {
		pieces = extend(pieces, piece{value, t.firstOf(alike[value], otherwise, sparePerCandidate*len(alike[value]))})
		if value+step != 0 {
			pieces = extend(pieces, piece{value + step, otherwise})
		}
	}
	t.skip = uint8(place % 64)
	defer func() { t.skip = 0 }()
	return t.lookup(uint8(place/64), pieces, 0, math.MaxUint64, sparePerCandidate*len(run))
}

// complete asks what is left of a term once a candidate's bits hold.
func (t *trie) complete(c *candidate, otherwise entry) entry {
	key := completion{c.term, c.field, otherwise}
	e, known := t.completed[key]
	if !known {
		if later := c.term.Tests & patterned &^ (2<<c.field - 1); later != 0 {
			e = t.firstOf(appendCandidates(nil, c.term, later), otherwise, 0)
		} else {
			e = t.askListing(c.term.Lists, c.term.leaf, otherwise)
		}
		t.completed[key] = e
	}
	// Zeros follow a payload's end, so any other last byte proves its length.
	if c.field != packets.Payload || c.Bytes[len(c.Bytes)-1] != 0 {
		return e
	}
	return t.lookup(packets.Payload.Slot(), extend([]piece{{0, otherwise}}, piece{uint64(c.End()), e}), 0, math.MaxUint32, 0)
}
