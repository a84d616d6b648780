package review

import "github.com/xdp-policer/policer/policy"

func deedsOf(r *policy.Rule) policy.Deed { return r.Conform.Do | r.Exceed.Do | r.Violate.Do }

// checkActions warns where a rule's actions undo what its other keys promise.
func (v *reviewer) checkActions(r *policy.Rule, has contents) {
	conform, worst := r.Action(policy.Conform).Do, r.Action(r.Worst()).Do
	isLimited := r.Meter() != policy.Unmetered || r.Parent != ""
	switch {
	case isLimited && conform == policy.Drop && worst == policy.Drop && r.Action(policy.Exceed).Do == policy.Drop:
		v.add(r, nil, "rule %s drops every packet, whatever its limit: remove conform: drop to limit, or the rate and parent to block", r.Name)
	case isLimited && worst != policy.Drop && (conform == policy.Drop || r.Action(policy.Exceed).Do == policy.Drop):
		v.add(r, nil, "rule %s drops slower traffic and passes faster: swap its actions", r.Name)
	case worst == policy.Pass && r.Ban != 0 && r.BanInto == "":
		v.add(r, nil, "the ban of rule %s stops nothing, because its %s action is pass: make that drop, or a mark", r.Name, r.Worst())
	case worst == policy.Pass && r.Parent != "" && !r.Observe:
		v.add(r, v.groups[r.Parent].Rule, "group %s cannot limit rule %s, because what it refuses gets the rule's %s action, which is pass: make that drop, or a mark",
			r.Parent, r.Name, r.Worst())
	case has&hasIP == 0 && deedsOf(r)&(policy.MarkDSCP|policy.MarkECN) != 0:
		v.add(r, nil, "rule %s marks the IP header, which frames of family other lack: use pcp or drop", r.Name)
	case r.Overhead != 0 && !v.countsBytes(r):
		v.add(r, nil, "the overhead of rule %s has no effect, because neither it nor a group above counts bytes: remove it", r.Name)
	}
	if r.Observe && r.Parent != "" {
		v.add(r, v.groups[r.Parent].Rule, "rule %s only observes, so it takes no tokens from group %s, and its counters do not show what that group would refuse: "+
			"try the policy without observe in 'policer replay'", r.Name, r.Parent)
	}
	if r.Ban != 0 && r.Rate.Unit != policy.Packets && has&hasTCPData != 0 {
		v.add(r, nil, "rule %s bans every long TCP transfer, because TCP speeds up until a packet is refused: ban on a rate of SYNs, or give it a proto other than tcp", r.Name)
	}
}

func (v *reviewer) countsBytes(r *policy.Rule) bool {
	inBytes := func(r *policy.Rule) bool {
		return r.Rate.Unit != 0 && r.Rate.Unit != policy.Packets || r.Guarantee.Unit != 0 && r.Guarantee.Unit != policy.Packets
	}
	for g := range v.above(r) {
		if inBytes(g.Rule) {
			return true
		}
	}
	return inBytes(r)
}
