package status

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/xdp-policer/policer/cmd/internal/placement"
	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/cmd/internal/review"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

// Hints say what undermines the policy, the most urgent first.
func (s *Status) Hints() []string {
	var hints []string
	var mistakes []string
	if s.Only == "" { // a part of a policy cannot be judged
		mistakes = review.Warnings(s.Policy, s.Device)
	}
	for _, hint := range slices.Concat(placement.Unshaped(s.Device), []string{s.observing(), s.unconfirmed(), s.overflow()}, placement.Warnings(s.Device), mistakes, []string{s.idleRules()}) {
		if hint != "" {
			hints = append(hints, report.Text(hint))
		}
	}
	return hints
}

func (s *Status) observing() string {
	if !s.Observing {
		return ""
	}
	return "nothing is enforced: these counters show what would be dropped, marked or delayed; run apply without --observe to enforce the policy"
}

func (s *Status) unconfirmed() string {
	switch {
	case !s.Unconfirmed:
		return ""
	case s.ConfirmIn <= 0:
		return "this policy was not confirmed in time and is still in force; the next change puts the previous one back first"
	}
	return fmt.Sprintf("the previous policy comes back in %d s unless you run 'policer confirm %s'", s.confirmSeconds(), s.Hook())
}

func (s *Status) overflow() string {
	var names []string
	var packets uint64
	for _, list := range [][]policy.RuleCounters{s.Counters.Rules, s.Counters.Groups} {
		for i := range list {
			if n := list[i].Overflow.Packets; n > 0 {
				names, packets = append(names, list[i].Name), packets+n
			}
		}
	}
	if packets == 0 {
		return ""
	}
	return fmt.Sprintf("overflow: %s found no room for a bucket in %s; raise max-flows there",
		english.Plural(int(packets), "packet", ""), firstFew(names))
}

// idleRules keeps quiet until the device has had traffic.
func (s *Status) idleRules() string {
	var idle []string
	for i := range s.Counters.Rules {
		if c := &s.Counters.Rules[i]; report.Offered(c).Packets == 0 {
			idle = append(idle, c.Name)
		}
	}
	if len(idle) == 0 || len(idle) == len(s.Counters.Rules) && s.Counters.Unmatched.Packets == 0 {
		return ""
	}
	seen := "received"
	if s.Direction == loader.Egress {
		seen = "sent"
	}
	return fmt.Sprintf("no packet has matched %s; only %s packets count, and the first rule that matches takes them", firstFew(idle), seen)
}

func firstFew(names []string) string {
	const few = 4
	if len(names) > few+1 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:few], ", "), len(names)-few)
	}
	return strings.Join(names, ", ")
}
