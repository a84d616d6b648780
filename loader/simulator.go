package loader

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/hook"
	"github.com/xdp-policer/policer/loader/internal/instance"
	"github.com/xdp-policer/policer/loader/internal/record"
	"github.com/xdp-policer/policer/policy"
	"github.com/xdp-policer/policer/policy/model"
)

// Simulator is a private copy of the real program, attached to nothing, on a
// clock that its caller supplies. It is safe for concurrent use.
type Simulator struct {
	mutex    sync.RWMutex
	instance *instance.Instance
	setting  *instance.Setting
	// latest is the time of the last packet or edit.
	latest atomic.Uint64
}

// NewSimulator loads a policy in the XDP program or, if it delays packets or needs their
// marks, in the tc program. maxFlows is as in [Options].
func NewSimulator(p *policy.Policy, maxFlows uint32) (*Simulator, error) {
	if cmp.Or(firstShaper(p), firstToNeedMark(p)) != nil {
		return NewTCSimulator(p, maxFlows, true)
	}
	return newSimulator(p, maxFlows, hook.Target{}, 0)
}

// NewTCSimulator loads a policy in the tc program, which knows merged frames and
// departure times. Either all its frames have an Ethernet header, or none has.
func NewTCSimulator(p *policy.Policy, maxFlows uint32, ethernet bool) (*Simulator, error) {
	return newSimulator(p, maxFlows, hook.Target{TC: true, Egress: true, BareIP: !ethernet}, 0)
}

func newSimulator(p *policy.Policy, maxFlows uint32, target hook.Target, features abi.CFeature) (*Simulator, error) {
	if err := (Options{MaxFlows: maxFlows}).check(); err != nil {
		return nil, err
	}
	if err := needCapabilities("running the XDP program", unix.CAP_SYS_ADMIN); err != nil {
		return nil, err
	}
	setting, err := settingFor(target)
	if err != nil {
		return nil, err
	}
	setting.Host.Features |= features | abi.CFeatureUSES_SUPPLIED_CLOCK
	s := &Simulator{setting: &setting}
	if err := s.enforce(0, p, cmp.Or(maxFlows, policy.DefaultMaxFlows)); err != nil {
		return nil, err
	}
	return s, nil
}

// Apply changes the policy at the given time, as [Apply] does on a device.
func (s *Simulator) Apply(now uint64, p *policy.Policy) error {
	s.mutex.RLock()
	maxFlows := s.instance.Record.MaxFlows
	s.mutex.RUnlock()
	return s.enforce(now, p, maxFlows)
}

func (s *Simulator) enforce(now uint64, p *policy.Policy, maxFlows uint32) error {
	r := &record.Record{Policy: p.Clone(), MaxFlows: maxFlows}
	if err := cmp.Or(r.Policy.SetLinkSpeed(0), r.Policy.ReadLists("."), r.Policy.Validate()); err != nil {
		return err
	}
	if r := cmp.Or(firstShaper(p), firstToNeedMark(p)); r != nil && s.setting.Object != abi.TC {
		return invalidf("%s delays packets or reads their marks, which the XDP program cannot: use NewTCSimulator", r.Name)
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.latest.Store(now)
	s.setting.Now = s.latest.Load
	next, err := instance.Prepare(s.instance, r, *s.setting)
	if err != nil {
		return explain(err)
	}
	if next != s.instance {
		s.instance.Close()
		s.instance = next
	}
	return nil
}

// Run polices an Ethernet frame at a time in nanoseconds, and marks it in place.
// length is its length on the wire, which a capture may have cut frame short of.
func (s *Simulator) Run(now uint64, frame []byte, length int) (policy.Verdict, error) {
	return s.RunFrame(now, model.Frame{Data: frame, Length: length})
}

// RunFrame is [Simulator.Run] with what a tc hook knows besides. The XDP program ignores that.
func (s *Simulator) RunFrame(now uint64, frame model.Frame) (policy.Verdict, error) {
	s.mutex.RLock()
	defer s.mutex.RUnlock()
	s.latest.Store(now)
	probe := abi.CProbe{TimeLow: uint32(now), TimeHigh: uint32(now >> 32), Value: uint32(max(frame.Length, len(frame.Data)))}
	run := s.instance.RunOnXDP
	if s.setting.Object == abi.TC {
		run = s.instance.RunOnTC
	}
	dropped, err := run(frame, &probe)
	if err != nil {
		return policy.Verdict{}, err
	}
	v := policy.Verdict{Rule: -1, Dropped: dropped, Malformed: probe.Rule == uint32(abi.CConstantRESULT_MALFORMED)}
	if !v.Malformed && probe.Rule != uint32(abi.CConstantRESULT_UNMATCHED) {
		v.Rule, v.Outcome = int(probe.Rule), policy.Conform+policy.Outcome(probe.Value)
	}
	if departs := uint64(probe.TimeHigh)<<32 | uint64(probe.TimeLow); departs > now {
		v.Delay = time.Duration(departs - now)
	}
	return v, nil
}

// Counters returns the totals so far.
func (s *Simulator) Counters() (policy.Counters, error) {
	s.mutex.RLock()
	defer s.mutex.RUnlock()
	view := viewOf(s.instance, s.setting.Now)
	defer view.heap.Close()
	return view.Counters()
}

// Close frees the program and its maps.
func (s *Simulator) Close() error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.instance.Close()
	return nil
}
