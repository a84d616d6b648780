package e2e

import (
	"encoding/json"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/bedtest"
	"github.com/xdp-policer/policer/policy"
	"github.com/xdp-policer/policer/policy/model"
)

// host is the policed end of a bed. Its namespace and device follow the device
// when a test moves or renames it.
type host struct {
	t          *testing.T
	bed        *testbed.Bed
	receiver   *testbed.Receiver
	namespace  *testbed.Namespace
	device     string
	egress     bool
	lastSource netip.Addr
}

func newHost(t *testing.T) *host { return hostOn(t, bedtest.New(t)) }

func hostOn(t *testing.T, bed *testbed.Bed) *host {
	return &host{
		t: t, bed: bed, receiver: bedtest.Receive(t, bed), namespace: bed.Inside, device: testbed.Device,
		lastSource: netip.MustParseAddr("10.0.0.0"),
	}
}

var attachModes = map[string]uint32{"native": nl.XDP_ATTACHED_DRV, "generic": nl.XDP_ATTACHED_SKB}

// inBothModes runs a test on a host that has an empty policer, in each mode of XDP.
func inBothModes(t *testing.T, test func(t *testing.T, h *host)) {
	at(t, []string{"native", "generic"}, test)
}

func (h *host) run(p *process) *process {
	h.t.Helper()
	return p.ended(h.namespace.Run(p.Cmd))
}

func (h *host) policer(args string) *process {
	h.t.Helper()
	return h.run(h.command(args))
}

func (h *host) ok(args string) *process {
	h.t.Helper()
	return h.policer(args).exits(0)
}

func (h *host) apply(text string) {
	h.t.Helper()
	h.ok("apply " + h.device + " " + file(h.t, text))
}

const noPolicer = "(no policer)"

// shown is what show prints, or noPolicer if the kernel says that nothing is attached.
func (h *host) shown() string {
	h.t.Helper()
	show := h.policer("show " + h.device)
	if h.program() == 0 {
		show.exits(1).remarks("no policer")
		return noPolicer
	}
	return show.exits(0).output()
}

func (h *host) wantShown(want string) {
	h.t.Helper()
	if got := h.shown(); got != want {
		h.t.Fatalf("show prints:\n%s\nwant:\n%s", got, want)
	}
}

type status struct {
	Interface, Mode string
	policy.Counters
}

func (h *host) statuses(args string) (list []status) {
	h.t.Helper()
	must(h.t, json.Unmarshal([]byte(h.ok("status --json "+args).output()), &list))
	return list
}

func (h *host) status() status {
	h.t.Helper()
	return h.statuses(h.device)[0]
}

// wantMode asks both the kernel and status.
func (h *host) wantMode(mode string) {
	h.t.Helper()
	if kernel, said := h.xdp().AttachMode, h.status().Mode; kernel != attachModes[mode] || h.program() == 0 || said != mode {
		h.t.Fatalf("the kernel has attach mode %d and status says %s, want %s", kernel, said, mode)
	}
}

func (h *host) link() netlink.Link {
	h.t.Helper()
	link, err := h.namespace.Netlink.LinkByName(h.device)
	must(h.t, err)
	return link
}

func (h *host) xdp() netlink.LinkXdp {
	h.t.Helper()
	return *h.link().Attrs().Xdp
}

// newSource returns an address that has sent nothing yet, and so has a full bucket.
func (h *host) newSource() netip.Addr {
	h.lastSource = h.lastSource.Next()
	return h.lastSource
}

func (h *host) received() testbed.Counts {
	h.t.Helper()
	counts, err := h.receiver.Settled()
	must(h.t, err)
	return counts
}

// wantPassed offers a frame many times, and wants some of them to arrive.
func (h *host) wantPassed(frame testbed.UDP, offered, want int) {
	h.t.Helper()
	before := h.received()[frame.Src].Packets
	must(h.t, h.bed.Send(slices.Repeat([][]byte{frame.Frame()}, offered)...))
	if got := int(h.received()[frame.Src].Packets - before); got != want {
		h.t.Fatalf("%d of %d frames passed, want %d: %+v", got, offered, want, frame)
	}
}

// wantEnforced probes ports 9000 to 9003 from new sources, and wants to see what
// the model makes of the text that show printed. The policy's rules must be per
// source and too slow to refill during the test.
func (h *host) wantEnforced(shown string) {
	h.t.Helper()
	p := &policy.Policy{}
	if shown != noPolicer {
		var err error
		p, err = policy.Parse("show", strings.NewReader(shown))
		must(h.t, err)
	}
	oracle, err := model.New(p)
	must(h.t, err)
	const offered = 20
	for port := range uint16(4) {
		probe, want := testbed.UDP{Src: h.newSource(), DstPort: 9000 + port}, 0
		for range offered {
			if frame := probe.Frame(); !oracle.Run(0, frame, len(frame)).Dropped {
				want++
			}
		}
		h.wantPassed(probe, offered, want)
	}
}

// objects are a program and its maps, by id. Other tests load programs at the same
// time, so counting all that the kernel holds would prove nothing.
type objects struct {
	program ebpf.ProgramID
	maps    []ebpf.MapID
}

func (h *host) objects() objects {
	h.t.Helper()
	return objectsOf(h.t, h.program())
}

func objectsOf(t *testing.T, id ebpf.ProgramID) objects {
	t.Helper()
	program, err := ebpf.NewProgramFromID(id)
	must(t, err)
	defer program.Close()
	info, err := program.Info()
	must(t, err)
	maps, _ := info.MapIDs()
	if len(maps) == 0 {
		t.Fatalf("program %d has no maps", id)
	}
	return objects{id, maps}
}

// wantGone waits, because the kernel frees objects after a grace period.
func (o objects) wantGone(t *testing.T) {
	t.Helper()
	eventually(t, "the program and its maps are freed", func() bool {
		next, err := ebpf.ProgramGetNextID(o.program - 1)
		if err == nil && next == o.program {
			return false
		}
		return !slices.ContainsFunc(o.maps, func(id ebpf.MapID) bool {
			next, err := ebpf.MapGetNextID(id - 1)
			return err == nil && next == id
		})
	})
}
