package policy

import "cmp"

// checkShapers refuses what a rule that delays cannot have, itself or above it.
func (p *Policy) checkShapers(groups map[string]*Rule) *Error {
	for i := range p.Rules {
		r := &p.Rules[i]
		for level := r; level != nil && r.Exceed.Do == Delay; level = groups[level.Parent] {
			if err := r.checkFairAt(level); err != nil {
				return err.in(level)
			}
			if err := cmp.Or(r.checkCountable(level.Rate), r.checkCountable(level.Guarantee)); err != nil {
				return err.in(r)
			}
		}
	}
	return nil
}

// checkFairAt takes the rule itself, or a group above it.
func (r *Rule) checkFairAt(level *Rule) *Error {
	fair := level.Fair
	switch {
	case fair == Fairness{} || fair.Children:
	case level != r:
		return keyErrorf("fair", "picks packets to refuse on a group, and cannot go with exceed: delay on %s: put it on that rule, or use fair: children", r.Name)
	case fair != Fairness{Fields: FlowKey{Src: fair.Fields.Src}} && fair != Fairness{Fields: FlowKey{Dst: fair.Fields.Dst}}:
		return keyErrorf("fair", "with exceed: delay, it takes either src or dst: keep one, since each host's connections share its part anyway")
	case r.Queue == FIFO:
		return keyErrorf("fair", "cannot go with queue: fifo, which serves packets in the order of arrival: remove one of them")
	case r.Remember != 0:
		return keyErrorf("remember", "cannot go with exceed: delay, which treats all hosts alike: remove one of them")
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
