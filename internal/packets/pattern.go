package packets

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/xdp-policer/policer/policy"
)

// Pattern holds for a field of many bytes that has Bytes from Offset on, in the bits that
// are set in Mask. It does not hold for a field that ends before it does.
type Pattern struct {
	Offset      int
	Bytes, Mask string
}

// End is the least length of a field for which the pattern holds.
func (p Pattern) End() int { return p.Offset + len(p.Bytes) }

func (p Pattern) at(i int) (value, mask byte) {
	if i < p.Offset || i >= p.End() {
		return 0, 0
	}
	return p.Bytes[i-p.Offset], p.Mask[i-p.Offset]
}

func (p Pattern) meets(other Pattern) bool {
	for i := max(p.Offset, other.Offset); i < min(p.End(), other.End()); i++ {
		value, mask := p.at(i)
		if theirs, theirMask := other.at(i); (value^theirs)&mask&theirMask != 0 {
			return false
		}
	}
	return true
}

func (p Pattern) covers(other Pattern) bool {
	for i := p.Offset; i < p.End(); i++ {
		value, mask := p.at(i)
		if theirs, theirMask := other.at(i); mask&^theirMask != 0 || theirs&mask != value {
			return false
		}
	}
	return p.End() <= other.End()
}

// outline is the least span that has the first 16 bytes of every field for which the pattern holds.
func (p Pattern) outline() Span {
	var first, last [16]byte
	for i := range first {
		value, mask := p.at(i)
		first[i], last[i] = value, value|^mask
	}
	be := binary.BigEndian
	return Span{Point{be.Uint64(first[:]), be.Uint64(first[8:])}, Point{be.Uint64(last[:]), be.Uint64(last[8:])}}
}

// Patterns has, for each field from FirstPatterned on, the patterns of which one must hold.
// No patterns ask nothing, and neither does the nil Patterns.
type Patterns [Fields - FirstPatterned][]Pattern

// Of returns the patterns of one field.
func (p *Patterns) Of(f Field) []Pattern {
	if p == nil {
		return nil
	}
	return p[f-FirstPatterned]
}

// Two lists with more pairs than this are not compared pair by pair, which can cost a warning.
const mostPairs = 1 << 16

func (p *Patterns) covers(other *Patterns) bool {
	for f := FirstPatterned; f < Fields && p != nil; f++ {
		ours, theirs := p.Of(f), other.Of(f)
		isLeftOut := func(q Pattern) bool { return !slices.ContainsFunc(ours, func(p Pattern) bool { return p.covers(q) }) }
		if len(ours) > 0 && !slices.Equal(ours, theirs) &&
			(len(theirs) == 0 || len(ours)*len(theirs) > mostPairs || slices.ContainsFunc(theirs, isLeftOut)) {
			return false
		}
	}
	return true
}

func (p *Patterns) meets(other *Patterns) bool {
	for f := FirstPatterned; f < Fields && p != nil; f++ {
		ours, theirs := p.Of(f), other.Of(f)
		if pairs := len(ours) * len(theirs); pairs > 0 && pairs <= mostPairs &&
			!slices.ContainsFunc(theirs, func(q Pattern) bool { return slices.ContainsFunc(ours, q.meets) }) {
			return false
		}
	}
	return true
}

func patternsOf(m *policy.Match) *Patterns {
	if len(m.DNSZone)+len(m.Mark)+len(m.Payload) == 0 {
		return nil
	}
	return &Patterns{Name - FirstPatterned: zonePatterns(m), Mark - FirstPatterned: markPatterns(m), Payload - FirstPatterned: payloadPatterns(m)}
}

func outlines(patterns func(*policy.Match) []Pattern) reader {
	return func(to []Span, m *policy.Match, _ policy.Family) []Span {
		all := patterns(m)
		if len(all) == 0 {
			return append(to, everything)
		}
		for _, p := range all {
			to = append(to, p.outline())
		}
		return to
	}
}

// LabelMark stands before, between and after the labels of a Name. No label has it, as they are in lower case.
const LabelMark = 'L'

var allBits = strings.Repeat("\xff", 256)

// A Name is written backwards, so that a zone is the start of every name under it.
func zonePatterns(m *policy.Match) (patterns []Pattern) {
	for _, zone := range m.DNSZone {
		name := []byte(strings.ReplaceAll("."+zone+".", ".", string(LabelMark)))
		if slices.Reverse(name); zone == "." {
			name = name[:1]
		}
		patterns = append(patterns, Pattern{Bytes: string(name), Mask: allBits[:len(name)]})
	}
	return patterns
}

func markPatterns(m *policy.Match) (patterns []Pattern) {
	be := binary.BigEndian
	for _, mark := range m.Mark {
		patterns = append(patterns, Pattern{Bytes: string(be.AppendUint32(nil, mark.Value)), Mask: string(be.AppendUint32(nil, mark.Mask))})
	}
	return patterns
}

func payloadPatterns(m *policy.Match) (patterns []Pattern) {
	for _, p := range m.Payload {
		patterns = append(patterns, Pattern{int(p.Offset), p.Bytes, p.Mask})
	}
	return patterns
}
