package classify

import (
	"github.com/xdp-policer/policer/internal/packets"
	"github.com/xdp-policer/policer/policy"
)

// term is one box of a rule.
type term struct {
	packets.Box
	// id numbers the terms in the order of their rules.
	id   uint32
	leaf entry
	// anyProto records that the term tests no more of the kind than its class and fragment.
	anyProto bool
}

// listed stands among the fields that a term tests if it names a list. No cut closes it.
const listed packets.FieldSet = 1 << packets.Fields

func termsOf(rules []policy.Rule, lists []policy.List) (terms []*term) {
	var maker packets.Maker
	for _, l := range lists {
		maker.Lists = append(maker.Lists, l.Name)
	}
	var region packets.Region
	for i := range rules {
		m := &rules[i].Match
		region = maker.Append(region[:0], m)
		for _, box := range region {
			if box.Tests = patternsTested(&box); box.Lists != (packets.Listing{}) {
				box.Tests |= listed
			}
			terms = append(terms, &term{box, uint32(len(terms)), leafBit | entry(i), len(m.Proto) == 0 && !packets.ReadsTransport(m)})
		}
	}
	return terms
}
