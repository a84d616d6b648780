package loader

import (
	"errors"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/xdp-policer/policer/loader/internal/hook"
	"github.com/xdp-policer/policer/policy"
)

// NewFencedSimulator runs the code of weakly ordered CPUs, on any CPU.
func NewFencedSimulator(p *policy.Policy, maxFlows uint32) (*Simulator, error) {
	return newSimulator(p, maxFlows, bpfFeatureUSES_FENCES)
}

// View reads the simulator's state as of a time. It is good until the next Apply.
func (s *Simulator) View(t *testing.T, now uint64) *Policer {
	view := s.instance.view(func() uint64 { return now })
	t.Cleanup(view.unmapState)
	return view
}

func (s *Simulator) Program() *ebpf.Program { return s.instance.program }

// NewLargestSimulator keeps every part of the program, needed or not.
func NewLargestSimulator(p *policy.Policy) (*Simulator, error) {
	return newSimulator(p, 0, ^bpfFeature(0))
}

// EditUnderTraffic is Apply for a change of limits, without holding packets back meanwhile.
func (s *Simulator) EditUnderTraffic(now func() uint64, p *policy.Policy) error {
	next, err := prepare(s.instance, &record{policy: p, maxFlows: s.instance.record.maxFlows}, hook.Target{}, s.features, now)
	if err == nil && next != s.instance {
		return errors.New("the edit needs a new program")
	}
	return err
}

// PlayLayout makes this release pass for one whose layout is so many versions later.
func PlayLayout(later uint32) { layoutVersion = uint32(bpfConstantLAYOUT_VERSION) + later }

// Twin runs the simulator's present program, also after that has been swapped out.
func (s *Simulator) Twin() (*Simulator, error) {
	program, err := s.instance.program.Clone()
	return &Simulator{instance: &instance{program: program}}, err
}
