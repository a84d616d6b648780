package e2e

import (
	codec "encoding/binary"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/bedtest"
	"github.com/xdp-policer/policer/policy"
)

// openTap makes t0, a tun or a tap, with the offloads that a hypervisor turns on.
func openTap(t *testing.T, n *testbed.Namespace, kind uint16) (tap *os.File) {
	t.Helper()
	bedtest.Need(t, "ip")
	must(t, n.Do(func() error {
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
		must(t, err)
		request, err := unix.NewIfreq("t0")
		must(t, err)
		request.SetUint16(kind | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
		must(t, unix.IoctlIfreq(fd, unix.TUNSETIFF, request))
		tap = os.NewFile(uintptr(fd), "t0")
		return unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, unix.TUN_F_CSUM|unix.TUN_F_TSO4|unix.TUN_F_TSO6)
	}))
	t.Cleanup(func() { tap.Close() })
	return tap
}

// joinByTaps plays a hypervisor or a VPN between the bed's namespaces.
func (h *host) joinByTaps(kind uint16) {
	carry := func(from, to *os.File) {
		frame := make([]byte, 1<<17)
		for n, err := from.Read(frame); err == nil; n, err = from.Read(frame) {
			_, _ = to.Write(frame[:n]) // a device that is down loses it, as a wire would
		}
	}
	near, far := openTap(h.t, h.bed.Inside, kind), openTap(h.t, h.bed.Outside, kind)
	go carry(near, far)
	go carry(far, near)
}

//kernels:chosen
func TestTunIsPolicedByIPLength(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.joinByTaps(unix.IFF_TUN)
	h.wantHeldBothWays("t0", "no Ethernet header", 0)
}

func TestTapIsPolicedBothWays(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.joinByTaps(unix.IFF_TAP)
	h.wantHeldBothWays("t0", "merged frame", 14)
}

// guestFrame is a merged TCP frame behind a virtio header, which gives the size of
// its segments but not their number.
func guestFrame(t *testing.T, payload int, segmentSize uint16) []byte {
	const headers, transport, checksumField = 14 + 20 + 20, 14 + 20, 16
	packet := gopacket.NewSerializeBuffer()
	must(t, gopacket.SerializeLayers(packet, gopacket.SerializeOptions{FixLengths: true},
		&layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolTCP, SrcIP: testbed.PeerIPv4.AsSlice(), DstIP: testbed.DeviceIPv4.AsSlice()},
		&layers.TCP{SrcPort: 40000, DstPort: 9000, ACK: true}, make(gopacket.Payload, payload)))
	virtio, err := codec.Append([]byte{unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, unix.VIRTIO_NET_HDR_GSO_TCPV4},
		codec.LittleEndian, []uint16{headers, segmentSize, transport, checksumField})
	must(t, err)
	return slices.Concat(virtio, testbed.Ethernet(unix.ETH_P_IP, packet.Bytes()))
}

//kernels:chosen
func TestGuestsMergedFramesCountAsTheirSegments(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	tap := openTap(t, h.namespace, unix.IFF_TAP)
	must(t, h.namespace.Up("t0"))
	// 39 full segments and a short one, of which the last rule sees only the length of a full one.
	const segments, wire = 40, 39*1514 + 54 + 100
	frame := guestFrame(t, 39*1460+100, 1460)
	cases := 0
	for limit, passes := range map[string]uint64{
		"rate: 1/hour, burst: 119":               2,
		"rate: 1/hour, burst: 120":               3,
		"rate: 1/hour, burst: 10":                1,
		"rate: 1bit, burst: 177599":              2,
		"rate: 1bit, burst: 177600":              3,
		"rate: 1bit, burst: 177600, overhead: 1": 2,
		"match: {length: 1514}, conform: drop":   0,
	} {
		cases++ // a new name gets a new bucket
		h.ok("apply t0 " + file(t, fmt.Sprintf("rules: [{name: vm-%d, %s}]", cases, limit)))
		for range 5 {
			_, err := tap.Write(frame)
			must(t, err)
		}
		rule := h.statuses("t0")[0].Rules[0]
		if want := (policy.Counter{Packets: (5 - passes) * segments, Bytes: (5 - passes) * wire}); rule.Dropped != want {
			t.Errorf("%s: dropped %+v of 5 frames, want %+v", limit, rule.Dropped, want)
		}
	}
}
