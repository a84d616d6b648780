package loader

import (
	"errors"
	"math"
	"net/netip"
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/compile"
	"github.com/xdp-policer/policer/loader/internal/heap"
	"github.com/xdp-policer/policer/loader/internal/hook"
	"github.com/xdp-policer/policer/loader/internal/instance"
	"github.com/xdp-policer/policer/loader/internal/record"
	"github.com/xdp-policer/policer/policy"
)

// NewFencedSimulator runs the code of weakly ordered CPUs, on any CPU.
func NewFencedSimulator(p *policy.Policy, maxFlows uint32) (*Simulator, error) {
	return newSimulator(p, maxFlows, hook.Target{}, abi.CFeatureUSES_FENCES)
}

// View reads the simulator's state as of a time. It is good until the next Apply.
func (s *Simulator) View(t *testing.T, now uint64) *Policer {
	view := viewOf(s.instance, func() uint64 { return now })
	t.Cleanup(view.heap.Close)
	return view
}

// Reset is [Reset] in the viewed simulator.
func (p *Policer) Reset(name string, only ...netip.Prefix) (flows, bans int, err error) {
	return p.reset(name, only)
}

func (s *Simulator) Program() *ebpf.Program { return s.instance.Program }

// EditUnderTraffic is Apply for a change of limits, without holding packets back meanwhile.
func (s *Simulator) EditUnderTraffic(now func() uint64, p *policy.Policy) error {
	setting := *s.setting
	setting.Now = now
	next, err := instance.Prepare(s.instance, &record.Record{Policy: p, MaxFlows: s.instance.Record.MaxFlows}, setting)
	if err == nil && next != s.instance {
		return errors.New("the edit needs a new program")
	}
	return err
}

// PlayCPUs makes this machine pass for one that could have so many CPUs, until the test ends.
func PlayCPUs(t *testing.T, cpus int) {
	possibleCPUs = func() (int, error) { return cpus, nil }
	t.Cleanup(func() { possibleCPUs = ebpf.PossibleCPU })
}

// eachSet visits the head of every set of the rule or group with an index.
func (s *Simulator) eachSet(t *testing.T, index int, visit func(*abi.CSet)) {
	pages := heap.Open(s.instance.Pages(), unix.PROT_READ|unix.PROT_WRITE)
	defer pages.Close()
	c := &s.instance.Rules[index]
	for n, address := uint32(0), c.Sets; n <= c.HomeSets+c.SpillSets; n++ {
		memory, err := pages.At(address)
		if err != nil {
			t.Fatal(err)
		}
		visit(&abi.Overlay[abi.CSet](memory, 1)[0])
		address = c.Sets + uint32(abi.CConstantSHARED_SET_UNITS) + n*c.SetUnits()
	}
}

// TurnLocks takes a level's locks as a CPU would that is then paused. Called again, it frees them.
func (s *Simulator) TurnLocks(t *testing.T, index int) {
	s.eachSet(t, index, func(set *abi.CSet) { set.Version++ })
}

// Contend makes a shared bucket give leases for good, as if CPUs kept colliding at it.
func (s *Simulator) Contend(t *testing.T, index int) {
	s.eachSet(t, index, func(set *abi.CSet) { set.SpillUntil = math.MaxUint64 })
}

// Writes is how often a level's sets have been written.
func (s *Simulator) Writes(t *testing.T, index int) (writes int) {
	s.eachSet(t, index, func(set *abi.CSet) { writes += int(set.Version / 2) })
	return writes
}

// Twin runs the simulator's present program, also after that has been swapped out.
func (s *Simulator) Twin() (*Simulator, error) {
	program, err := s.instance.Program.Clone()
	return &Simulator{instance: &instance.Instance{Program: program}, setting: s.setting}, err
}

// IsAsCompiled reports whether compiling the whole record would give the rules that are in force.
func (p *Policer) IsAsCompiled(t *testing.T) bool {
	in := p.instance
	cpus, _ := possibleCPUs()
	plan, err := compile.New(in.Record, compile.Host{CPUs: cpus}, &compile.Previous{Policy: p.Policy, Rules: in.Rules, FirstUnits: in.Pages().FirstUnits()})
	if err != nil {
		t.Fatal(err)
	}
	return plan.PlaceInPlace() && slices.Equal(plan.Rules, in.Rules)
}
