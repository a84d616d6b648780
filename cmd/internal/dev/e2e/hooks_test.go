package e2e

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/bedtest"
)

// A place is a mode on ingress, or egress.
var (
	tcPlaces  = []string{"tc", "egress"}
	allPlaces = append([]string{"native", "generic"}, tcPlaces...)
)

func modeAt(place string) string { return strings.Replace(place, "egress", "tc", 1) }

// hostAt has no policer yet, and a receiver that lies behind the place.
func hostAt(t *testing.T, place string) *host {
	if place == "egress" {
		return newRelay(t)
	}
	h := newHost(t)
	if place == "tc" {
		h.receiveBehindTC()
	}
	return h
}

// at runs a test on a host that has an empty policer, in each place.
func at(t *testing.T, places []string, test func(t *testing.T, h *host)) {
	for _, place := range places {
		t.Run(place, func(t *testing.T) {
			h := hostAt(t, place)
			h.ok("attach b0 --mode " + modeAt(place))
			h.wantMode(modeAt(place))
			test(t, h)
		})
	}
}

func (h *host) receiveBehindTC() {
	h.t.Helper()
	receiver, err := h.bed.ReceiveBehindTC()
	must(h.t, err)
	h.t.Cleanup(receiver.Close)
	h.receiver = receiver
}

// newRelay is a host in the middle of a bed's link. Its bridge br0 takes the traffic
// in by x0, and sends it on by a b0 of its own, whose egress is the hook under test.
func newRelay(t *testing.T) *host {
	bedtest.Need(t, "ip")
	middle := newHost(t).bed.Outside
	bed, err := testbed.NewOn(func(b *testbed.Bed) error {
		ip(t, middle, "link del a0", "link add br0 type bridge mcast_snooping 0")
		must(t, middle.Up("br0"))
		for _, end := range []struct {
			port, peer string
			far        *testbed.Namespace
		}{{"x0", testbed.Peer, b.Outside}, {"b0", testbed.Device, b.Inside}} {
			veth := netlink.NewVeth(netlink.NewLinkAttrs())
			veth.Name, veth.PeerName, veth.PeerNamespace = end.port, end.peer, netlink.NsFd(end.far.FD())
			must(t, middle.Netlink.LinkAdd(veth))
			ip(t, middle, "link set "+end.port+" mtu 9000 master br0")
			must(t, middle.Up(end.port))
		}
		return nil
	})
	must(t, err)
	t.Cleanup(bed.Close)
	for _, port := range []string{"x0", "b0"} {
		eventually(t, port+" forwards", func() bool {
			link, err := middle.Netlink.LinkByName(port)
			return err == nil && link.Attrs().OperState == netlink.OperUp
		})
	}
	h := hostOn(t, bed)
	h.namespace, h.egress = middle, true
	return h
}

// ip runs lines of iproute2 in a namespace.
func ip(t *testing.T, n *testbed.Namespace, lines ...string) {
	t.Helper()
	p := command(t, "ip -batch -")
	p.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
	p.ended(n.Run(p.Cmd)).exits(0)
}

func (h *host) hook() string {
	if h.egress {
		return h.device + ":egress"
	}
	return h.device
}

// command lets the device's name stand for its hook, so that one line serves in every place.
func (h *host) command(args string) *process {
	return policer(h.t, strings.Replace(args+" ", " "+h.device+" ", " "+h.hook()+" ", 1))
}

func (h *host) tcxHook() ebpf.AttachType {
	if h.egress {
		return ebpf.AttachTCXEgress
	}
	return ebpf.AttachTCXIngress
}

func (h *host) clsactHook() uint32 {
	if h.egress {
		return netlink.HANDLE_MIN_EGRESS
	}
	return netlink.HANDLE_MIN_INGRESS
}

// tcPrograms asks the kernel for the programs on the hook, by name. Both tcx and clsact count.
func (h *host) tcPrograms() map[string]ebpf.ProgramID {
	h.t.Helper()
	var ids []ebpf.ProgramID
	device := h.link()
	must(h.t, h.namespace.Do(func() error {
		chain, err := link.QueryPrograms(link.QueryOptions{Target: device.Attrs().Index, Attach: h.tcxHook()})
		if err == nil {
			for _, program := range chain.Programs {
				ids = append(ids, program.ID)
			}
		} else if !errors.Is(err, unix.EINVAL) {
			return err
		}
		filters, err := netlink.FilterList(device, h.clsactHook())
		for _, filter := range filters {
			if program, ok := filter.(*netlink.BpfFilter); ok {
				ids = append(ids, ebpf.ProgramID(program.Id))
			}
		}
		return err
	}))
	programs := map[string]ebpf.ProgramID{}
	for _, id := range ids {
		program, err := ebpf.NewProgramFromID(id)
		must(h.t, err)
		info, err := program.Info()
		must(h.t, errors.Join(err, program.Close()))
		if programs[info.Name] != 0 {
			h.t.Fatalf("%s has two programs named %s", h.hook(), info.Name)
		}
		programs[info.Name] = id
	}
	return programs
}

// program is the one on the hook, or 0. At tc, those of other tools are left out.
func (h *host) program() ebpf.ProgramID {
	h.t.Helper()
	for name, id := range h.tcPrograms() {
		if name != otherTool {
			return id
		}
	}
	if h.egress {
		return 0
	}
	return ebpf.ProgramID(h.xdp().ProgId)
}

// bindIn waits for the port. A process that another test is starting holds on to a
// socket that this one has closed, until it has run exec.
func bindIn(t *testing.T, n *testbed.Namespace, bind func() error) {
	t.Helper()
	eventually(t, "the port is free", func() bool {
		err := n.Do(bind)
		if !errors.Is(err, unix.EADDRINUSE) {
			must(t, err)
		}
		return err == nil
	})
}

func listenUDP(t *testing.T, n *testbed.Namespace, address netip.Addr, port uint16) (socket *net.UDPConn) {
	t.Helper()
	bindIn(t, n, func() (err error) {
		socket, err = net.ListenUDP(map[bool]string{true: "udp4", false: "udp6"}[address.Is4()], &net.UDPAddr{Port: int(port)})
		return err
	})
	return socket
}

func arrives(t *testing.T, socket *net.UDPConn, within time.Duration) bool {
	t.Helper()
	must(t, socket.SetReadDeadline(time.Now().Add(within)))
	_, err := socket.Read(make([]byte, 1))
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		must(t, err)
	}
	return err == nil
}

// route is a way from one namespace's sockets to another's.
type route struct {
	from, to *testbed.Namespace
	address  netip.Addr
}

// open returns once neighbours are resolved, and links and tunnels are up.
func (r route) open(t *testing.T) {
	t.Helper()
	const unpoliced = 9999
	near, far := listenUDP(t, r.from, r.address, 0), listenUDP(t, r.to, r.address, unpoliced)
	defer near.Close()
	defer far.Close()
	eventually(t, r.address.String()+" is reached", func() bool {
		_, err := near.WriteToUDPAddrPort([]byte("open"), netip.AddrPortFrom(r.address, unpoliced))
		return err == nil && arrives(t, far, 50*time.Millisecond)
	})
}

// wantDelivered sends 20 datagrams to port 9000, and wants some of them to reach a socket.
func (r route) wantDelivered(t *testing.T, want int) {
	t.Helper()
	r.open(t)
	socket := listenUDP(t, r.to, r.address, 9000)
	defer socket.Close()
	sendDatagrams(t, r.from, r.address, 20)
	for got := range want {
		if !arrives(t, socket, patience) {
			t.Fatalf("%d of 20 datagrams reached %s, want %d", got, r.address, want)
		}
	}
	r.open(t)
	if arrives(t, socket, 10*time.Millisecond) {
		t.Fatalf("more than %d of 20 datagrams reached %s", want, r.address)
	}
}

// wantHeld limits routes on one of the host's hooks, and detaches again. Each packet is
// to cost its IP length and linkHeader. It returns the command that set the limit.
func (h *host) wantHeld(hook string, linkHeader uint64, routes ...route) *process {
	h.t.Helper()
	set := h.ok(strings.Replace(threeEach, "b0", hook, 1))
	var oneOfEach uint64
	for _, r := range routes {
		r.wantDelivered(h.t, 3)
		oneOfEach += linkHeader + uint64(map[bool]int{true: 20, false: 40}[r.address.Is4()]+8+len("probe"))
	}
	if rule := h.statuses(hook)[0].Rules[0]; rule.Conform.Bytes != 3*oneOfEach || rule.Dropped.Bytes != 17*oneOfEach {
		h.t.Errorf("%s counted %+v, want 3 and 17 times %d bytes", hook, rule, oneOfEach)
	}
	h.ok("detach " + hook)
	return set
}

// addressOverlay gives a device of that name in each of the bed's namespaces an
// address of each family, and returns the routes into the host and out of it.
func (h *host) addressOverlay(device string) (in, out []route) {
	h.t.Helper()
	for end, n := range map[string]*testbed.Namespace{"1": h.bed.Inside, "2": h.bed.Outside} {
		ip(h.t, n, "link set "+device+" up", "address add 10.9.0."+end+"/24 dev "+device, "address add fd00:9::"+end+"/64 nodad dev "+device)
	}
	for _, network := range []string{"10.9.0.", "fd00:9::"} {
		in = append(in, route{h.bed.Outside, h.bed.Inside, netip.MustParseAddr(network + "1")})
		out = append(out, route{h.bed.Inside, h.bed.Outside, netip.MustParseAddr(network + "2")})
	}
	return in, out
}

// wantHeldBothWays is for a device that both of the bed's namespaces have. Auto is to
// take tc mode on it, and say why.
func (h *host) wantHeldBothWays(device, why string, linkHeader uint64) {
	h.t.Helper()
	in, out := h.addressOverlay(device)
	h.wantHeld(device, linkHeader, in...).remarks("tc mode", why)
	h.wantHeld(device+":egress", linkHeader, out...)
}
