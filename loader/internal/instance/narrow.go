package instance

import (
	"cmp"
	"reflect"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/compile"
	"github.com/xdp-policer/policer/loader/internal/directory"
	"github.com/xdp-policer/policer/loader/internal/record"
)

// Narrow reads, in place of a large policy, one of its rules and the groups above that. Prepare
// then takes only new rates and bursts for that rule. It reports false where Read has to serve.
func (in *Instance) Narrow(name string) bool {
	if in == nil || in.Stamp.Layout != abi.Layout || in.manyRules() == 0 || in.mapPublished() != nil {
		return false
	}
	d, err := in.Directory("")
	if err != nil {
		return false
	}
	rules, entries := in.Stamp.Rules(in.Published), d.Under(name)
	if len(entries) != 1 {
		return false
	}
	for c := &rules[entries[0]]; c.Has(abi.CRuleFlagRULE_HAS_PARENT); c = &rules[c.Parent] {
		entries = append(entries, int(c.Parent))
	}
	part, err := in.Part(d, entries, "")
	if err == nil && len(part.Record.Policy.Rules) == 1 && part.Record.Trial == nil {
		in.Record, in.Rules, in.narrowedTo = part.Record, part.Rules, entries
	}
	return in.IsNarrow()
}

// Widen undoes Narrow.
func (in *Instance) Widen() { in.Record, in.Rules, in.narrowedTo = nil, nil, nil }

// IsNarrow tells that Record leaves rules out.
func (in *Instance) IsNarrow() bool { return in != nil && in.narrowedTo != nil }

func (in *Instance) manyRules() abi.CFeature {
	return abi.CFeature(in.Stamp.Usage.Features) & abi.CFeatureUSES_MANY_RULES
}

// publishRule puts the one rule of a narrow record in force among all the others.
func (in *Instance) publishRule(r *record.Record, old *compile.Previous, s Setting) error {
	s.Host.Features |= in.manyRules()
	before, errBefore := compile.New(in.Record, s.Host, old)
	p, err := compile.New(r, s.Host, old)
	if err = cmp.Or(err, errBefore); err != nil {
		return err
	}
	was, is := in.Record.Policy.Rules[0], &r.Policy.Rules[0]
	was.Rate, was.Burst, was.PeakRate, was.PeakBurst = is.Rate, is.Burst, is.PeakRate, is.PeakBurst
	was.ExcessRate, was.ExcessBurst = is.ExcessRate, is.ExcessBurst
	c := &p.Rules[0]
	if !in.isOf(s) || !reflect.DeepEqual(&was, is) || p.Usage != before.Usage || c.LongestWait != before.Rules[0].LongestWait || !p.PlaceInPlace() {
		return ErrNeedsProgram
	}
	// These follow from the rules that were left out.
	c.Parent, c.Child.Weight = in.Rules[0].Parent, in.Rules[0].Child.Weight
	if err := in.sweep(p.Edited, s); err != nil {
		return err
	}
	return in.replaceRules(len(in.Published), s.Now, func(memory []byte) error {
		copy(memory, in.Published)
		in.Stamp.Rules(memory)[in.narrowedTo[0]] = *c
		if !directory.ReplaceLine(memory[in.Stamp.TextOffset:], in.narrowedTo[0], record.AppendLine(nil, "rule", is)) {
			return ErrNeedsProgram
		}
		return nil
	})
}
