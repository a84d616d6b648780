package e2e

import (
	"maps"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/bedtest"
)

var attachFlags = map[string]int{"native": nl.XDP_FLAGS_DRV_MODE, "generic": nl.XDP_FLAGS_SKB_MODE}

// attachForeign plays another tool, whose program is called other_firewall.
func (h *host) attachForeign(flags int) netlink.LinkXdp {
	const xdpPass = 2
	foreign, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Name: otherTool, Type: ebpf.XDP, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, xdpPass), asm.Return()},
	})
	must(h.t, err)
	defer foreign.Close()
	link := h.link()
	must(h.t, h.namespace.Do(func() error { return netlink.LinkSetXdpFdWithFlags(link, foreign.FD(), flags) }))
	return h.xdp()
}

func TestForeignProgramIsNamedAndLeftAlone(t *testing.T) {
	t.Parallel()
	for mode, flags := range attachFlags {
		t.Run(mode, func(t *testing.T) {
			h := newHost(t)
			before := h.attachForeign(flags)
			for _, args := range []string{"attach b0 --mode native", threeEach + " --mode generic", "apply b0 --mode native " + file(t, firstPolicy), "detach b0"} {
				h.policer(args).exits(1).remarks("other_firewall")
				if after := h.xdp(); after != before {
					t.Fatalf("%s changed the device's program from %+v to %+v", args, before, after)
				}
			}
			if list := h.statuses(""); len(list) != 0 {
				t.Errorf("status lists %+v, want nothing", list)
			}
		})
	}
}

// addBridge makes the host's device a port of br0.
func (h *host) addBridge() {
	bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "br0"}, MulticastSnooping: new(false)}
	must(h.t, h.namespace.Netlink.LinkAdd(bridge))
	must(h.t, h.namespace.Netlink.LinkSetMaster(h.link(), bridge))
	must(h.t, h.namespace.Up("br0"))
}

func TestProgramOnAnUpperDeviceBlocksSwapsButNotRateEdits(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.addBridge()
	h.ok(threeEach)
	h.ok("attach br0 --mode generic")
	for _, args := range []string{"apply b0 " + file(t, firstPolicy), "detach b0"} {
		h.policer(args).exits(1).remarks("upper device", "first detach").saysOneLine()
	}
	h.wantThreeEach()
	h.ok("set b0 web --burst 5")
	h.wantPassed(testbed.UDP{Src: h.newSource()}, 20, 5)

	h.ok("detach br0")
	h.ok("detach b0")
}

// receiveAgain counts on the host's device, wherever that now is.
func (h *host) receiveAgain() {
	h.t.Helper()
	receiver, err := h.bed.ReceiveOn(h.namespace, h.device)
	must(h.t, err)
	h.t.Cleanup(receiver.Close)
	h.receiver = receiver
}

func TestUnknownDeviceIsNamed(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	for _, args := range []string{"attach b1", "set b1 web --rate 1mbit", "delete b1 web", "show b1", "status b1", "flows b1", "detach b1"} {
		h.policer(args).exits(1).remarks("b1").saysOneLine()
	}
}

func (p *process) saysOneLine() {
	p.t.Helper()
	if strings.Count(p.stderr.String(), "\n") != 1 || p.output() != "" {
		p.t.Errorf("%s: want one line, on stderr:\n%s%s", p.Cmd, &p.stdout, &p.stderr)
	}
}

func TestPolicerFollowsItsDevice(t *testing.T) {
	t.Parallel()
	down := func(h *host) { must(h.t, h.namespace.Netlink.LinkSetDown(h.link())) }
	events := map[string]func(*host){
		"down": down,
		"renamed": func(h *host) {
			down(h)
			must(h.t, h.namespace.Netlink.LinkSetName(h.link(), "wan-0"))
			h.device = "wan-0"
		},
		"MTU raised": func(h *host) { must(h.t, h.bed.SetMTU(9000)) },
		"moved": func(h *host) {
			elsewhere, err := testbed.NewNamespace()
			must(h.t, err)
			h.t.Cleanup(elsewhere.Close)
			must(h.t, h.namespace.Move(h.device, elsewhere))
			if list := h.statuses(""); len(list) != 0 {
				h.t.Errorf("status in the old namespace lists %+v", list)
			}
			h.namespace = elsewhere
		},
	}
	for _, name := range unlessShort(slices.Sorted(maps.Keys(events)), []string{"moved"}) {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, func(t *testing.T, h *host) {
				h.ok(threeEach)
				drained, shown := testbed.UDP{Src: h.newSource()}, h.shown()
				h.wantPassed(drained, 20, 3)

				events[name](h)
				h.wantShown(shown)
				h.ok("set " + h.device + " api --proto udp --dport 9001 --per src --rate 1/hour --burst 5")

				if h.link().Attrs().Flags&net.FlagUp == 0 {
					must(t, h.namespace.Up(h.device))
				}
				must(t, h.bed.AwaitCarrier())
				h.receiveAgain()
				h.wantPassed(drained, 20, 0)
				h.wantEnforced(h.shown())
				h.ok("detach " + h.device)
				h.wantEnforced(noPolicer)
			})
		})
	}
}

func TestRecreatedDeviceHasNoPolicer(t *testing.T) {
	t.Parallel()
	at(t, allPlaces, func(t *testing.T, h *host) {
		h.ok(threeEach)
		attached, index := h.objects(), h.link().Attrs().Index
		must(t, h.namespace.Netlink.LinkDel(h.link()))
		attached.wantGone(t)

		again := netlink.NewVeth(netlink.LinkAttrs{Name: "b0", Index: index})
		again.PeerName = "c0"
		must(t, h.namespace.Netlink.LinkAdd(again))
		wantPhrases(t, h.ok("status b0").output(), "no policer")
		h.wantShown(noPolicer)
		h.ok(threeEach)
	})
}

//kernels:chosen
func TestTCModeFollowsItsDevice(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.ok(threeEach + " --mode tc")
	h.ok("set b0:egress out --rate 1mbit")
	must(t, h.namespace.Netlink.LinkSetDown(h.link()))
	must(t, h.namespace.Netlink.LinkSetName(h.link(), "wan"))
	if list := h.statuses("wan"); len(list) != 2 {
		t.Fatalf("after a rename, status lists %+v", list)
	}

	// A move takes a device's qdiscs away, and with clsact the policer.
	elsewhere := newHost(t)
	must(t, h.namespace.Move("wan", elsewhere.namespace))
	if list, hasTCX := elsewhere.statuses("wan"), kernelHasTCX(t); len(list) != map[bool]int{true: 2}[hasTCX] {
		t.Errorf("after a move, status lists %+v; the kernel has tcx: %v", list, hasTCX)
	}
}

func TestIPLinkIsTheEmergencySwitch(t *testing.T) {
	t.Parallel()
	bedtest.Need(t, "ip")
	h := newHost(t)
	h.ok(threeEach)
	attached := h.objects()
	h.run(command(t, "ip link set b0 xdp off")).exits(0)
	h.wantShown(noPolicer)
	h.wantEnforced(noPolicer)
	attached.wantGone(t)
}
