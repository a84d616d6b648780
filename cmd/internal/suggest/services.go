package suggest

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/capture"
	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/policy"
	"github.com/xdp-policer/policer/policy/model"
)

const (
	tcp, udp      = syscall.IPPROTO_TCP, syscall.IPPROTO_UDP
	syn, rst, ack = 0x02, 0x04, 0x10
	// Servers listen below firstUnprivileged by custom, and Linux gives clients ports from firstEphemeral.
	firstUnprivileged, firstEphemeral = 1024, 32768
	// fewestRequests tells a UDP service from the probes that reach every port.
	fewestRequests = 10
)

type port struct {
	proto  uint8
	number uint16
}

// namedPorts are the services that go by a name. Any other is called after its port.
var namedPorts = map[string][]port{
	"dns": {{udp, 53}}, "dns-tcp": {{tcp, 53}, {tcp, 853}}, "web": {{tcp, 80}, {tcp, 443}}, "quic": {{udp, 443}},
	"ssh": {{tcp, 22}}, "ntp": {{udp, 123}}, "mail": {{tcp, 25}, {tcp, 465}, {tcp, 587}, {tcp, 993}},
}

// service is the traffic to one port, or to those that share a name.
type service struct {
	name    string
	ports   []port
	packets uint64

	// requests are the packets that a client would send: for TCP, the SYNs.
	requests uint64
	// connected tells that TCP got past the handshake, which a scan does not.
	connected bool
	// clients are the first few sources of requests.
	clients []netip.Addr

	// metered are the packets of the service's rule, and sourcePeak the most that one source sent in a second.
	metered    seconds
	sourcePeak uint64
	busiest    netip.Prefix

	// capacity is the zero Rate unless the operator gave one.
	capacity        policy.Rate
	latest, deepest backlog
	chargedAt       uint64
}

func (s *service) isTCP() bool { return s.ports[0].proto == tcp }

// isServed tells a service from scans, and from the answers to the host's own requests.
func (s *service) isServed(allPackets uint64) bool {
	number := s.ports[0].number
	if s.isTCP() {
		return s.connected && (s.requests > 0 || number < firstUnprivileged)
	}
	isUsed := s.requests >= fewestRequests || 100*s.requests >= allPackets
	return isUsed && (number < firstEphemeral || len(s.clients) == cap(s.clients))
}

// census counts what a capture sends to each port.
type census struct {
	capacities map[string]policy.Rate
	byPort     map[port]*service
	all        []*service
	// inSecond counts each source's packets in the second under way.
	inSecond           map[client]uint64
	fragments          seconds
	packets, malformed uint64
	first, last        uint64
}

type client struct {
	service *service
	source  netip.Prefix
}

func takeCensus(packets *capture.Reader, capacities map[string]policy.Rate) (*census, error) {
	c := &census{capacities: capacities, byPort: map[port]*service{}}
	for name, ports := range namedPorts {
		c.enter(name, ports...)
	}
	for p, err := range packets.Packets() {
		if err != nil {
			return nil, err
		}
		if c.packets == 0 {
			c.first = p.Now
		}
		if c.packets == 0 || secondOf(p.Now) != secondOf(c.last) {
			c.inSecond = map[client]uint64{}
		}
		c.packets, c.last = c.packets+1, p.Now
		h, isSound := model.ReadHeaders(model.Frame{Data: p.Frame, Length: p.Length})
		if !isSound {
			c.malformed++
		}
		if h.IsFragment && h.Proto == udp {
			c.fragments.count(p.Now)
		}
		if h.HasPorts && (h.Proto == tcp || h.Proto == udp) {
			c.add(p, &h)
		}
	}
	return c, nil
}

// seconds finds the most packets that any second of the clock has.
type seconds struct{ peak, current, inCurrent uint64 }

func (s *seconds) count(now uint64) {
	if s.current != secondOf(now) {
		s.current, s.inCurrent = secondOf(now), 0
	}
	s.inCurrent++
	s.peak = max(s.peak, s.inCurrent)
}

func secondOf(now uint64) uint64 { return now / uint64(time.Second) }

func (c *census) enter(name string, ports ...port) *service {
	const enoughClients = 3
	s := &service{name: name, ports: ports, capacity: c.capacities[name], clients: make([]netip.Addr, 0, enoughClients)}
	for _, p := range ports {
		c.byPort[p] = s
	}
	c.all = append(c.all, s)
	return s
}

func (c *census) add(p *capture.Packet, h *model.Headers) {
	to := port{h.Proto, h.DstPort}
	s := c.byPort[to]
	if s == nil {
		s = c.enter(fmt.Sprintf("%s-%d", report.Proto(to.proto), to.number), to)
	}
	s.packets++
	s.connected = s.connected || h.TCPFlags&(syn|rst|ack) == ack
	isMetered := !s.isTCP() || h.TCPFlags&(syn|ack) == syn
	if s.capacity.Unit == policy.Bytes || s.capacity.Unit == policy.Packets && isMetered {
		s.charge(p)
	}
	if !isMetered {
		return
	}
	if isAnswer := h.SrcPort < firstUnprivileged && h.DstPort >= firstUnprivileged; !isAnswer {
		if s.requests++; len(s.clients) < cap(s.clients) && !slices.Contains(s.clients, h.Src) {
			s.clients = append(s.clients, h.Src)
		}
	}
	s.metered.count(p.Now)
	from := client{s, netip.PrefixFrom(h.Src, min(h.Src.BitLen(), int(bySource.Src.Bits6))).Masked()}
	if c.inSecond[from]++; c.inSecond[from] > s.sourcePeak {
		s.sourcePeak, s.busiest = c.inSecond[from], from.source
	}
}

func (s *service) charge(p *capture.Packet) {
	s.latest = s.latest.drained(s.capacity, p.Now-s.chargedAt).charged(s.capacity, cost(s.capacity, uint64(p.Length)))
	if s.chargedAt = p.Now; s.deepest.less(s.latest) {
		s.deepest = s.latest
	}
}

// served returns the services, the busiest first.
func (c *census) served() []*service {
	found := slices.DeleteFunc(slices.Clone(c.all), func(s *service) bool { return s.packets == 0 || !s.isServed(c.packets) })
	slices.SortFunc(found, func(a, b *service) int { return cmp.Or(cmp.Compare(b.packets, a.packets), cmp.Compare(a.name, b.name)) })
	return found
}
