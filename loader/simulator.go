package loader

import (
	"cmp"
	"fmt"
	"sync"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/loader/internal/hook"
	"github.com/xdp-policer/policer/policy"
)

// Simulator is a private copy of the real XDP program, attached to nothing, on
// a clock that its caller supplies. It is safe for concurrent use.
type Simulator struct {
	mutex    sync.RWMutex
	instance *instance
	features bpfFeature
}

// NewSimulator loads a policy. maxFlows is as in [Options].
func NewSimulator(p *policy.Policy, maxFlows uint32) (*Simulator, error) {
	return newSimulator(p, maxFlows, platformFeatures())
}

func newSimulator(p *policy.Policy, maxFlows uint32, features bpfFeature) (*Simulator, error) {
	if err := (Options{MaxFlows: maxFlows}).check(); err != nil {
		return nil, err
	}
	if err := needCapabilities("running the XDP program", unix.CAP_SYS_ADMIN); err != nil {
		return nil, err
	}
	s := &Simulator{features: features | bpfFeatureUSES_SUPPLIED_CLOCK}
	if err := s.enforce(0, p, cmp.Or(maxFlows, policy.DefaultMaxFlows)); err != nil {
		return nil, err
	}
	return s, nil
}

// Apply changes the policy at the given time, as [Apply] does on a device.
func (s *Simulator) Apply(now uint64, p *policy.Policy) error {
	s.mutex.RLock()
	maxFlows := s.instance.record.maxFlows
	s.mutex.RUnlock()
	return s.enforce(now, p, maxFlows)
}

func (s *Simulator) enforce(now uint64, p *policy.Policy, maxFlows uint32) error {
	r := &record{policy: clone(p), maxFlows: maxFlows}
	if err := cmp.Or(r.policy.SetLinkSpeed(0), r.policy.Validate()); err != nil {
		return err
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	next, err := prepare(s.instance, r, hook.Target{}, s.features, func() uint64 { return now })
	if err != nil {
		return explain(err)
	}
	if next != s.instance {
		s.instance.close()
		s.instance = next
	}
	return nil
}

// Run polices an Ethernet frame at a time in nanoseconds, and marks it in place.
// length is its length on the wire, which a capture may have cut frame short of.
func (s *Simulator) Run(now uint64, frame []byte, length int) (policy.Verdict, error) {
	// The longest chain of headers that the parser follows ends well before this.
	const mostRead = 20 << 10
	const ethernetHeader = 14
	probeBytes := sizeOf[bpfProbe]()
	frame = frame[:min(len(frame), mostRead)]
	data := make([]byte, probeBytes+max(len(frame), ethernetHeader))
	probe := &overlay[bpfProbe](data, 1)[0]
	probe.Now, probe.Length = now, uint32(length)
	if copy(data[probeBytes:], frame) < ethernetHeader {
		// The kernel runs no shorter frame. This one is as malformed: IPv4 with no header.
		copy(data[len(data)-2:], "\x08\x00")
	}

	s.mutex.RLock()
	defer s.mutex.RUnlock()
	context := xdpContext{Data: uint32(probeBytes), DataEnd: uint32(len(data))}
	action, err := s.instance.program.Run(&ebpf.RunOptions{Data: data, DataOut: data, Context: context})
	if err != nil {
		return policy.Verdict{}, fmt.Errorf("run the XDP program: %w", err)
	}
	if action != xdpDrop && action != xdpPass {
		return policy.Verdict{}, fmt.Errorf("the XDP program returned %d", action)
	}
	if len(frame) >= ethernetHeader {
		copy(frame, data[probeBytes:])
	}
	v := policy.Verdict{Rule: -1, Dropped: action == xdpDrop, Malformed: probe.Rule == uint32(bpfConstantRESULT_MALFORMED)}
	if !v.Malformed && probe.Rule != uint32(bpfConstantRESULT_UNMATCHED) {
		v.Rule, v.Outcome = int(probe.Rule), policy.Conform+policy.Outcome(probe.Outcome)
	}
	return v, nil
}

const xdpDrop, xdpPass = 1, 2

// xdpContext is struct xdp_md. What lies before Data is the frame's metadata.
type xdpContext struct {
	Data, DataEnd, DataMeta, IngressIfindex, RxQueueIndex, EgressIfindex uint32
}

// Counters returns the totals so far.
func (s *Simulator) Counters() (policy.Counters, error) {
	s.mutex.RLock()
	defer s.mutex.RUnlock()
	view := s.instance.view(nil)
	defer view.unmapState()
	return view.Counters()
}

// Close frees the program and its maps.
func (s *Simulator) Close() error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.instance.close()
	return nil
}
