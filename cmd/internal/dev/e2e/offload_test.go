package e2e

import (
	"bytes"
	"crypto/rand"
	codec "encoding/binary"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/bedtest"
	"github.com/xdp-policer/policer/policy"
)

// relayHooks both lie on the way through a relay.
var relayHooks = []string{"x0:ingress", "b0:egress"}

func setOption(t *testing.T, socket *net.UDPConn, level, option, value int) {
	t.Helper()
	raw, err := socket.SyscallConn()
	must(t, err)
	must(t, raw.Control(func(fd uintptr) { must(t, unix.SetsockoptInt(int(fd), level, option, value)) }))
}

// The policer meets merged frames whose checksums are still to be done. The relay's
// last device then cuts and sums them in software, so the receiver checks every sum.
//
//kernels:chosen
func TestMarksOnOffloadedFramesReachRealSockets(t *testing.T) {
	t.Parallel()
	bedtest.Need(t, "ethtool")
	for _, hook := range relayHooks {
		t.Run(hook, func(t *testing.T) {
			h := newRelay(t)
			must(t, h.bed.Address())
			h.run(command(t, "ethtool -K b0 tx off")).exits(0)
			h.ok("attach " + hook + " --mode tc")
			end := hostOn(t, h.bed)
			end.ok("apply b0 --mode tc " + file(t, "rules: [{name: marked, match: {dscp: af11}}, {name: missed, match: {dport: 9000}}]"))
			for _, address := range []netip.Addr{testbed.DeviceIPv4, testbed.DeviceIPv6} {
				r := route{h.bed.Outside, h.bed.Inside, address}
				r.open(t)
				h.ok("apply " + hook + " " + file(t, `rules:
  - {name: udp, match: {proto: udp, dport: 9000}, conform: dscp af11}
  - {name: tcp, match: {proto: tcp, dport: 9000}, conform: dscp af11}`))
				r.wantMergedDatagrams(t)
				r.wantStream(t)
			}
			// The sender's last acknowledgement may still be on its way.
			eventually(t, "the segments that were counted are those that arrived", func() bool {
				rules, arrived := h.statuses(hook)[0].Rules, end.status().Rules
				udp, tcp := rules[0].Marked, rules[1].Marked
				if want := (policy.Counter{Packets: 20, Bytes: 10*(42+1000) + 10*(62+1000)}); udp != want || arrived[1].Conform.Packets > 0 {
					t.Fatalf("marked %+v of UDP, want %+v; %+v arrived unmarked", udp, want, arrived[1].Conform)
				}
				return arrived[0].Conform == policy.Counter{Packets: udp.Packets + tcp.Packets, Bytes: udp.Bytes + tcp.Bytes}
			})
		})
	}
}

// wantMergedDatagrams sends ten datagrams of 1,000 bytes as one frame.
func (r route) wantMergedDatagrams(t *testing.T) {
	t.Helper()
	near, far := listenUDP(t, r.from, r.address, 0), listenUDP(t, r.to, r.address, 9000)
	defer near.Close()
	defer far.Close()
	setOption(t, near, unix.IPPROTO_UDP, unix.UDP_SEGMENT, 1000)
	_, err := near.WriteToUDPAddrPort(bytes.Repeat([]byte("0123456789"), 1000), netip.AddrPortFrom(r.address, 9000))
	must(t, err)
	for got := range 10 {
		if !arrives(t, far, patience) {
			t.Fatalf("%s accepted %d of 10 datagrams", r.address, got)
		}
	}
}

func (r route) wantStream(t *testing.T) {
	t.Helper()
	var (
		listener  *net.TCPListener
		near, far *net.TCPConn
		network   = map[bool]string{true: "tcp4", false: "tcp6"}[r.address.Is4()]
		to        = net.TCPAddrFromAddrPort(netip.AddrPortFrom(r.address, 9000))
	)
	bindIn(t, r.to, func() (err error) { listener, err = net.ListenTCP(network, to); return err })
	defer listener.Close()
	must(t, r.from.Do(func() (err error) { near, err = net.DialTCP(network, nil, to); return err }))
	far, err := listener.AcceptTCP()
	must(t, err)
	defer far.Close()

	sent := make([]byte, 1<<20)
	_, _ = rand.Read(sent) // never fails
	var sender errgroup.Group
	sender.Go(func() error {
		defer near.Close()
		_, err := near.Write(sent)
		return err
	})
	must(t, far.SetDeadline(time.Now().Add(patience)))
	got, err := io.ReadAll(far)
	if err != nil || !bytes.Equal(got, sent) {
		t.Fatalf("%s received %d of %d bytes (%v), or other ones", r.address, len(got), len(sent), err)
	}
	must(t, sender.Wait())
}

// The kernel takes a tag out of the frame before tc runs, as VLAN offload would.
//
//kernels:chosen
func TestStrippedTagIsMatchedCountedAndMarked(t *testing.T) {
	t.Parallel()
	for _, hook := range relayHooks {
		t.Run(hook, func(t *testing.T) {
			h := newRelay(t)
			set := h.ok("apply " + hook + " --mode tc " + file(t, "rules: [{name: seven, match: {vlan: 7, length: 100}, rate: 1bit, burst: 399, conform: pcp 5}]"))
			if strings.Contains(set.stderr.String(), "rxvlan") {
				t.Errorf("tc mode sees the tag, but apply says: %s", &set.stderr)
			}
			nextTag := h.watchTags()
			h.wantPassed(testbed.UDP{Src: h.newSource(), VLAN: 7, Length: 100}, 20, 3)
			if tag := nextTag(); tag != 5<<13|7 {
				t.Errorf("the tag arrived as %#x, want priority 5 and VLAN 7", tag)
			}
			h.wantPassed(testbed.UDP{Src: h.newSource(), VLAN: 8, Length: 100}, 20, 20)
			if got := h.statuses(hook)[0].Rules[0].Conform.Bytes; got != 300 {
				t.Errorf("%d bytes conformed, want 300", got)
			}
		})
	}
}

// Marking takes the outer tag off and puts it on again, which moves the inner one twice.
//
//kernels:chosen
func TestMarkedFrameWithTwoTagsReachesASocket(t *testing.T) {
	t.Parallel()
	for _, hook := range relayHooks {
		t.Run(hook, func(t *testing.T) {
			h := newRelay(t)
			must(t, h.bed.Address())
			socket := listenUDP(t, h.bed.Inside, testbed.DeviceIPv4, 9000)
			defer socket.Close()
			apply := h.ok("apply " + hook + " --mode tc " + file(t, "rules: [{name: all, match: {dport: 9000}, conform: [pcp 5, dscp af11]}]"))
			nextTag := h.watchTags()
			// The stack takes a frame of VLAN 0 as untagged.
			twoTags := []byte{0, 0, 0x81, 0, 0x20, 0, 0x08, 0}
			must(t, h.bed.Send(testbed.Ethernet(unix.ETH_P_8021AD, append(twoTags, testbed.UDP{Src: testbed.PeerIPv4}.Frame()[14:]...))))
			if !arrives(t, socket, patience) {
				t.Fatal("the frame was damaged")
			}
			want := uint16(5 << 13)
			if strings.Contains(apply.stderr.String(), "two VLAN tags") {
				want = 0
			}
			if tag := nextTag(); tag != want {
				t.Errorf("the outer tag arrived as %#x, want %#x after the remarks %q", tag, want, &apply.stderr)
			}
		})
	}
}

// watchTags returns a function that waits for the next tag to reach the end of the bed.
func (h *host) watchTags() func() uint16 {
	var socket int
	must(h.t, h.bed.Inside.Do(func() (err error) {
		const everyEthertype = unix.ETH_P_ALL << 8
		socket, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, everyEthertype)
		return err
	}))
	h.t.Cleanup(func() { _ = unix.Close(socket) })
	must(h.t, unix.SetsockoptInt(socket, unix.SOL_PACKET, unix.PACKET_AUXDATA, 1))
	return func() uint16 {
		var about unix.TpacketAuxdata
		for control := make([]byte, 64); about.Status&unix.TP_STATUS_VLAN_VALID == 0; {
			_, _, _, _, err := unix.Recvmsg(socket, make([]byte, 1), control, 0)
			must(h.t, err)
			_, err = codec.Decode(control[unix.CmsgLen(0):], codec.NativeEndian, &about)
			must(h.t, err)
		}
		return about.Vlan_tci
	}
}

func TestVLANWarningGoesOnceItsAdviceIsFollowed(t *testing.T) {
	t.Parallel()
	bedtest.Need(t, "ethtool")
	h := newHost(t)
	const advice = "ethtool -K b0 rxvlan off rx-vlan-stag-hw-parse off"
	h.ok("set b0 seven --vlan 7 --rate 1mbit").remarks(advice)
	h.run(command(t, advice)).exits(0)
	if said := h.ok("set b0 seven --rate 2mbit").stderr.String(); said != "" {
		t.Errorf("set still says: %s", said)
	}
}

func TestNativeModeOnAVethSaysWhatItTurnsOff(t *testing.T) {
	t.Parallel()
	bedtest.Need(t, "ethtool")
	h := newHost(t)
	wantPeersOffload := func(state string) {
		features := command(t, "ethtool -k a0")
		wantPhrases(t, features.ended(h.bed.Outside.Run(features.Cmd)).output(), "tcp-segmentation-offload: "+state)
	}
	h.ok("attach b0").remarks("segmentation offload", "--mode tc")
	h.wantMode("native")
	wantPeersOffload("off")
	h.ok("detach b0")
	h.ok("attach b0 --mode tc")
	wantPeersOffload("on")
}

func TestMarksOnChainedSegmentsAreWarnedOf(t *testing.T) {
	t.Parallel()
	bedtest.Need(t, "ethtool")
	h := newRelay(t)
	const advice = "ethtool -K x0 rx-gro-list off"
	set := func(hook string) *process {
		p := policer(t, "set "+hook+" voice --mode tc --proto udp --conform")
		p.Args = append(p.Args, "dscp ef")
		return h.run(p).exits(0)
	}
	h.run(command(t, "ethtool -K x0 gro on rx-gro-list on")).exits(0)
	for _, hook := range relayHooks {
		set(hook).remarks(advice)
	}
	wantPhrases(t, h.ok("status x0").output(), advice)
	h.run(command(t, advice)).exits(0)
	if said := set("b0:egress").stderr.String(); said != "" {
		t.Errorf("set still says: %s", said)
	}
}
