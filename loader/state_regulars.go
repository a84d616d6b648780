package loader

import (
	"slices"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/heap"
	"github.com/xdp-policer/policer/loader/internal/saved"
	"github.com/xdp-policer/policer/policy"
)

func (p *Policer) hookSeed() uint64 { return p.instance.Stamp.HashSeed[0][0] }

func sourceBits(rule *policy.Rule) [2]uint8 {
	return [2]uint8{rule.Fair.Fields.Src.Bits4, rule.Fair.Fields.Src.Bits6}
}

func (p *Policer) saveRegulars(s *saved.State, rule *policy.Rule, c *abi.CRule) error {
	m, err := p.heap.Recall(&c.Fair, p.hookSeed(), p.now())
	if err != nil || c.Fair.RegularSets == 0 {
		return err
	}
	all := saved.Regulars{Name: rule.Name, Bits: sourceBits(rule), Seed: m.Seed}
	for _, r := range m.Regulars {
		all.Sources = append(all.Sources, saved.Source{Hash: r.Name, TTL: r.TTL, Silent: saved.MillisOf(r.Silent)})
	}
	if slices.ContainsFunc(m.Usual, func(u heap.Usual) bool { return u.Total > 0 }) {
		for _, u := range m.Usual {
			all.Usual = append(all.Usual, saved.Usual{Counts: u.Counts[:], Total: u.Total, Age: saved.MillisOf(u.Age)})
		}
	}
	s.Regulars = append(s.Regulars, all)
	return nil
}

func (r *restoration) regulars() error {
	for _, from := range r.state.Regulars {
		var why string
		switch rule, c := r.level(from.Name); {
		case rule == nil:
			why = noSuchLevel
		case c.Fair.RegularSets == 0:
			why = "it has no remember now"
		case sourceBits(rule) != from.Bits:
			why = "the prefix lengths of its fair have changed"
		default:
			if err := r.regularsOfLevel(&from, rule, c); err != nil {
				return err
			}
			continue
		}
		r.leaveOut(len(from.Sources), "regular", from.Name, why)
	}
	return nil
}

func (r *restoration) regularsOfLevel(from *saved.Regulars, rule *policy.Rule, c *abi.CRule) error {
	m := heap.Memory{Seed: from.Seed, Usual: make([]heap.Usual, len(from.Usual))}
	wanted := map[uint32]bool{}
	for _, s := range from.Sources {
		if s.Silent.Duration()+r.elapsed <= rule.Remember {
			m.Regulars, wanted[s.Hash] = append(m.Regulars, heap.Regular{Name: s.Hash, TTL: s.TTL, Silent: s.Silent.Duration()}), true
		}
	}
	for i, u := range from.Usual {
		m.Usual[i] = heap.Usual{Total: u.Total, Age: u.Age.Duration()}
		copy(m.Usual[i].Counts[:], u.Counts)
	}
	m.Pass(r.elapsed)
	if err := r.view.heap.Restore(&c.Fair, r.view.hookSeed(), m, r.now); err != nil {
		return err
	}
	known, err := r.view.heap.Recall(&c.Fair, r.view.hookSeed(), r.now)
	if known.Seed != from.Seed {
		r.leaveOut(len(wanted), "regular", from.Name, "it has more of its own, which were hashed under another seed")
		return err
	}
	for _, regular := range known.Regulars {
		if wanted[regular.Name] {
			delete(wanted, regular.Name)
			r.Regulars++
		}
	}
	r.leaveOut(len(wanted), "regular", from.Name, "its table is full: raise max-flows")
	return err
}
