package abi

import (
	"crypto/sha256"
)

// Magic starts every stamp.
const Magic = "policer\x00"

// Stamp marks a program as a policer, and is bound to it in a map of its own.
// Every release keeps the map's name and the fields up to TextOffset, and so
// can recognise, name and read the policy of any other.
type Stamp struct {
	Magic  [8]byte
	Layout uint32
	_      uint32
	// TextOffset is where in the rules map the record's text begins.
	TextOffset uint64

	// Object tells programs of one layout apart.
	Object   [sha256.Size]byte
	HashSeed [CConstantMAX_KEY_WORDS][2]uint64

	// Layout 1 ends here.
	Usage CUsage
	// IOUs is the heap address of the device's IOU rows.
	IOUs uint32
	// Naming is the sum of the devices' names and indexes, which rules that match on them depend on.
	Naming uint32
	// Policer is a random number that each program hands on to the next, and Generation counts them.
	Policer, Generation uint64
	Members             Members
}

// MostMembers is how many devices one policer can be on.
const MostMembers = 64

// Members are the devices for which a program was loaded. It is zero for a single one, whose
// program stays valid when the device changes its namespace, and perhaps its index.
type Members struct {
	// Namespace is the cookie of the one in which the indexes hold.
	Namespace uint64
	Index     [MostMembers]uint32
}

// Several tells that there are any.
func (m *Members) Several() bool { return m.Index[0] != 0 }

// Indexes lists them.
func (m *Members) Indexes() (indexes []int) {
	for _, index := range m.Index {
		if index != 0 {
			indexes = append(indexes, int(index))
		}
	}
	return indexes
}

// Layout is the layout that this release writes.
const Layout = uint32(CConstantLAYOUT_VERSION)

// Rules returns the compiled rules of a rules map in this release's terms. For
// its own layout, they lie in that map.
func (s *Stamp) Rules(published []byte) []CRule {
	switch s.Layout {
	case 1:
		return converted(stored[ruleOfLayout1](s, published), (*ruleOfLayout1).today)
	case 2:
		return converted(stored[ruleOfLayout2](s, published), (*ruleOfLayout2).today)
	}
	return stored[CRule](s, published)
}

func stored[T any](s *Stamp, published []byte) []T {
	return Overlay[T](published, int(s.TextOffset)/SizeOf[T]())
}

func converted[T any](earlier []T, today func(*T) CRule) []CRule {
	rules := make([]CRule, len(earlier))
	for i := range rules {
		rules[i] = today(&earlier[i])
	}
	return rules
}
