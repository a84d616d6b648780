package policy

import "cmp"

// checkShapers refuses what a rule that delays cannot have, itself or above it.
func (p *Policy) checkShapers(groups map[string]*Rule) *Error {
	for i := range p.Rules {
		r := &p.Rules[i]
		for level := r; level != nil && r.Exceed.Do == Delay; level = groups[level.Parent] {
			if level.Fair != (Fairness{}) && !level.Fair.Children {
				return keyErrorf("fair", "picks packets to refuse, and cannot go with exceed: delay on %s: use per, or fair: children on a group", r.Name).in(level)
			}
			if err := cmp.Or(r.checkCountable(level.Rate), r.checkCountable(level.Guarantee)); err != nil {
				return err.in(r)
			}
		}
	}
	return nil
}

// checkCountable holds what waits to 2^61 parts of a token. At any rate in whole
// bits or packets a second that is 256 MiB or more, so only other rates are refused.
func (r *Rule) checkCountable(rate Rate) *Error {
	if rate.Den > 1<<33 && uint64(cmp.Or(r.MaxDelay, DefaultMaxDelay)) > 1<<61/rate.Num {
		return keyErrorf("exceed", "waits cannot be counted exactly at %s: use a rounder rate, or a shorter max-delay", rate)
	}
	return nil
}
