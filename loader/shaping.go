package loader

import (
	"errors"
	"fmt"
	"time"

	"github.com/xdp-policer/policer/loader/internal/fq"
	"github.com/xdp-policer/policer/policy"
)

// ErrCannotShape is matched by the error for a policy that delays packets, on a hook that
// cannot hold them: ingress, a kernel without fq, or a qdisc that someone else set up.
var ErrCannotShape = fq.ErrUnavailable

// Shaping tells whether a hook holds the packets that its policy delays.
type Shaping struct {
	// Wanted tells that the policy delays packets.
	Wanted bool
	// Lacks, unless empty, says why they leave at once all the same.
	Lacks string
	// Tight, unless empty, says which limit of fq may drop them, and how to raise it.
	Tight string
}

func (m *member) qdiscs() fq.Device { return fq.Device{Name: m.hook.Name, Index: m.hook.Index} }

func (s *site) checkShaping(p *policy.Policy) error {
	if s.hook.Egress {
		if fq.NeedOf(p) == (fq.Need{}) {
			return nil
		}
		var refusals error
		for _, m := range s.members {
			refusals = errors.Join(refusals, m.qdiscs().Check())
		}
		return refusals
	}
	if r := firstShaper(p); r != nil {
		return fmt.Errorf("%s %w what it receives, as rule %s asks with exceed: delay: put the rule on the egress of the next device, as DEV:egress, "+
			"or redirect the packets to an IFB and put it on that one's egress", s.hook.Name, ErrCannotShape, r.Name)
	}
	return nil
}

func firstShaper(p *policy.Policy) *policy.Rule {
	for i := range p.Rules {
		if r := &p.Rules[i]; r.Exceed.Do == policy.Delay {
			return r
		}
	}
	return nil
}

// needOf takes a pass over the rules, which an ingress hook is spared.
func (s *site) needOf(p *policy.Policy) fq.Need {
	if !s.hook.Egress || p == nil {
		return fq.Need{}
	}
	return fq.NeedOf(p)
}

func (m *member) describeShaping(need fq.Need) Shaping {
	if need == (fq.Need{}) {
		return Shaping{}
	}
	health, err := m.qdiscs().Inspect(need)
	if err != nil {
		health.Lacks = err.Error()
	}
	return Shaping{Wanted: true, Lacks: health.Lacks, Tight: health.Tight}
}

// longestWait is that of the policy in force, if this release can read it.
func (w *writer) longestWait() time.Duration {
	if w.current == nil || w.read() != nil {
		return 0
	}
	return fq.NeedOf(w.current.Record.Policy).LongestWait
}

// underFQ runs a change to the policy of some members. fq comes before the first packet is
// delayed and goes after the last has left, so a kill at any point leaves none without it.
func (w *writer) underFQ(members []*member, next *policy.Policy, change func() error) (err error) {
	if !w.hook.Egress {
		return change()
	}
	before, need, old := w.longestWait(), fq.NeedOf(next), w.current
	if need == (fq.Need{}) {
		// Rules that a narrow record leaves out may still need fq.
		if err := change(); err != nil || w.current.IsNarrow() {
			return err
		}
		for _, m := range members {
			// The change is in force. An fq that stays does no harm, and the next change removes it.
			removed, _ := m.qdiscs().Remove(before)
			w.removedFQ = w.removedFQ || removed
		}
		return nil
	}
	if err = w.installFQ(members, need); err == nil {
		err = change()
	}
	for _, m := range members {
		if err != nil && (!m.policed || before == 0 && w.current == old && !old.IsNarrow()) {
			_, _ = m.qdiscs().Remove(0)
		}
	}
	return err
}

func (w *writer) installFQ(members []*member, need fq.Need) error {
	for _, m := range members {
		installed, err := m.qdiscs().Install(need, m.hook.Qdiscs())
		// checkShaping has let a new policy by. One that is being put back must not be held up.
		if err != nil && !errors.Is(err, ErrCannotShape) {
			return err
		}
		w.installedFQ = w.installedFQ || installed
	}
	return nil
}
