package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

// The floods' bucket holds a second of its rate, so that a sender loses no tokens
// while a busy machine keeps it off its CPU.
const (
	floodRate = 1000
	floodTime = 2 * time.Second
)

// wantFloodHeld sends the frames from two CPUs, and wants 98% to 100% of
// burst + rate × time to arrive. The bucket's own time, from its first packet to its
// last, lies between two spans that the sender can measure.
func (h *host) wantFloodHeld(frames ...[]byte) {
	h.t.Helper()
	before := time.Now()
	must(h.t, h.bed.Send(frames[0]))
	h.received()
	began := time.Now()

	var senders errgroup.Group
	for cpu := range 2 {
		senders.Go(func() error {
			_, err := h.bed.Stream(h.t.Context(), testbed.Stream{Frames: frames, For: floodTime, CPU: cpu})
			return err
		})
	}
	must(h.t, senders.Wait())
	// The senders may have spent their last moments off their CPUs, leaving tokens.
	flooded := time.Since(began)
	_, err := h.bed.Stream(h.t.Context(), testbed.Stream{Frames: frames, Count: floodRate})
	must(h.t, err)
	passed := float64(h.received().Total())

	least, most := 0.98*floodRate*(1+flooded.Seconds()), floodRate*(1+time.Since(before).Seconds())
	h.t.Logf("%.0f packets passed: %.2f%% of the bound", passed, 100*passed/most)
	if passed < least || passed > most {
		h.t.Errorf("%.0f packets passed in %v, want %.0f to %.0f", passed, flooded, least, most)
	}
}

//kernels:chosen
func TestTwoCPUsFloodOneKey(t *testing.T) {
	at(t, unlessShort([]string{"native", "generic", "egress"}, []string{"native"}), func(_ *testing.T, h *host) {
		h.ok(fmt.Sprintf("set b0 web --per src --rate %dpps --burst 1s", floodRate))
		h.wantFloodHeld(testbed.From("192.0.2.1"))
	})
}

func TestTwoCPUsFloodOneGroup(t *testing.T) {
	inBothModes(t, func(_ *testing.T, h *host) {
		h.ok(fmt.Sprintf("set b0 all --group --rate %dpps --burst 1s", floodRate))
		h.ok("set b0 web --per src --rate 100pps --burst 100 --parent all")
		var frames [][]byte
		for range 100 {
			frames = append(frames, testbed.UDP{Src: h.newSource()}.Frame())
		}
		h.wantFloodHeld(frames...)
	})
}

// How near TCP comes to its rate depends on the machine's load, so that figure is
// the benchmark's. The floor here only shows that the connection did not stall.
func TestTCPNeverGetsMoreThanItsRate(t *testing.T) {
	notWhenShort(t)
	const bytesPerSecond, defaultBurst = 100e6 / 8, 0.25
	inBothModes(t, func(t *testing.T, h *host) {
		must(t, h.bed.Address())
		h.ok("set b0 tcp --proto tcp --rate 100mbit")
		arrived, within, err := h.bed.Transfer(2 * time.Second)
		must(t, err)
		got, most := float64(arrived), bytesPerSecond*(defaultBurst+within.Seconds())
		t.Logf("%.0f bytes arrived: %.1f%% of the bound", got, 100*got/most)
		if got > most || got < most/4 {
			t.Errorf("%.0f bytes arrived within %v, want %.0f at most, and a quarter of that at least", got, within, most)
		}
	})
}

func TestJumboFramesAreChargedInFull(t *testing.T) {
	t.Parallel()
	for mode, flag := range map[string]string{"native": "auto", "generic": "generic"} {
		t.Run(mode, func(t *testing.T) {
			h := newHost(t)
			must(t, h.bed.SetMTU(9000))
			h.ok("attach b0 --mode " + flag)
			h.wantMode(mode)
			h.wantJumboCharged()
		})
	}
}

// wantJumboCharged uses a burst that is one byte short of a fourth frame.
func (h *host) wantJumboCharged() {
	h.t.Helper()
	h.ok(fmt.Sprint("set b0 jumbo --per src --rate 1bit --burst ", 4*9014-1))
	h.wantPassed(testbed.UDP{Src: h.newSource(), Length: 9014}, 10, 3)
	if got := h.status().Rules[0].Conform.Bytes; got != 3*9014 {
		h.t.Errorf("%d bytes conformed, want %d", got, 3*9014)
	}
}

func TestCatchAllLeavesNeighborsReachable(t *testing.T) {
	t.Parallel()
	at(t, allPlaces, func(t *testing.T, h *host) {
		must(t, h.bed.Address())
		h.ok("set b0 all --rate 1/day --burst 1")
		must(t, h.bed.Send(testbed.From("192.0.2.1")))
		h.wantPassed(testbed.UDP{Src: h.newSource()}, 20, 0)

		// One way, the policer meets the requests; the other way, the replies.
		for _, address := range []netip.Addr{testbed.DeviceIPv4, testbed.DeviceIPv6} {
			wantResolved(t, h.bed.Outside, address)
		}
		for _, address := range []netip.Addr{testbed.PeerIPv4, testbed.PeerIPv6} {
			wantResolved(t, h.bed.Inside, address)
		}
	})
}

// wantResolved forgets a neighbour, sends it a datagram, and waits for its answer to ARP or NDP.
func wantResolved(t *testing.T, n *testbed.Namespace, address netip.Addr) {
	t.Helper()
	find := func() *netlink.Neigh {
		neighbors, err := n.Netlink.NeighList(0, netlink.FAMILY_ALL)
		must(t, err)
		for _, neighbor := range neighbors {
			if neighbor.IP.Equal(address.AsSlice()) {
				return &neighbor
			}
		}
		return nil
	}
	if known := find(); known != nil {
		must(t, n.Netlink.NeighDel(known))
	}
	eventually(t, address.String()+" is resolved", func() bool {
		sendDatagrams(t, n, address, 1)
		neighbor := find()
		return neighbor != nil && neighbor.State == netlink.NUD_REACHABLE
	})
}

// sendDatagrams sends to port 9000 through the namespace's own IP stack.
func sendDatagrams(t *testing.T, n *testbed.Namespace, to netip.Addr, count int) {
	t.Helper()
	must(t, n.Do(func() error {
		// Go asks once whether IPv6 works, and may have asked in a namespace without it.
		socket, err := net.ListenUDP(map[bool]string{true: "udp4", false: "udp6"}[to.Is4()], nil)
		if err != nil {
			return err
		}
		defer socket.Close()
		for ; count > 0 && err == nil; count-- {
			_, err = socket.WriteToUDPAddrPort([]byte("probe"), netip.AddrPortFrom(to, 9000))
		}
		return err
	}))
}
