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

func (s *site) qdiscs() fq.Device { return fq.Device{Name: s.hook.Name, Index: s.hook.Index} }

func (s *site) checkShaping(p *policy.Policy) error {
	if s.hook.Egress {
		if fq.NeedOf(p) == (fq.Need{}) {
			return nil
		}
		return s.qdiscs().Check()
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

func (s *site) describeShaping(p *policy.Policy) Shaping {
	if !s.hook.Egress || p == nil {
		return Shaping{}
	}
	need := fq.NeedOf(p)
	if need == (fq.Need{}) {
		return Shaping{}
	}
	health, err := s.qdiscs().Inspect(need)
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

// underFQ runs a change to a policy. fq comes before the first packet is delayed and
// goes after the last has left, so a kill at any point leaves none without it.
func (w *writer) underFQ(next *policy.Policy, change func() error) (err error) {
	if !w.hook.Egress {
		return change()
	}
	before, need := w.longestWait(), fq.NeedOf(next)
	if need == (fq.Need{}) {
		// Rules that a narrow record leaves out may still need fq.
		if err := change(); err != nil || w.current.IsNarrow() {
			return err
		}
		// The change is in force. An fq that stays does no harm, and the next change removes it.
		w.removedFQ, _ = w.qdiscs().Remove(before)
		return nil
	}
	// checkShaping has let a new policy by. One that is being put back must not be held up.
	if w.installedFQ, err = w.qdiscs().Install(need, w.hook.Qdiscs()); err == nil || errors.Is(err, ErrCannotShape) {
		err = change()
	}
	if err != nil && before == 0 && !w.current.IsNarrow() {
		_, _ = w.qdiscs().Remove(0)
	}
	return err
}
