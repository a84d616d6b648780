//go:build guest

package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/loader"
)

// These tests need the devices and modules of a guest of "make test-kernels".

// virtioHost is on the guest's two cards. It takes them by the addresses that the
// guest gave them, so it can take no card of a real machine.
func virtioHost(t *testing.T) *host {
	take := func(mac, name string, into *testbed.Namespace) error {
		var card netlink.Link
		// A card comes back a moment after the last test's namespace was closed.
		eventually(t, "the guest's card "+mac+" is free", func() bool {
			links, err := netlink.LinkList()
			must(t, err)
			i := slices.IndexFunc(links, func(l netlink.Link) bool { return l.Attrs().HardwareAddr.String() == mac })
			if i >= 0 {
				card = links[i]
			}
			return i >= 0
		})
		namespace, err := netns.GetFromPath(into.Path())
		must(t, err)
		defer namespace.Close()
		return errors.Join(netlink.LinkSetName(card, name), netlink.LinkSetNsFd(card, int(namespace)))
	}
	bed, err := testbed.NewOn(func(b *testbed.Bed) error {
		return errors.Join(take("02:00:00:00:00:0a", testbed.Peer, b.Outside), take("02:00:00:00:00:0b", testbed.Device, b.Inside))
	})
	must(t, err)
	t.Cleanup(bed.Close)
	h := hostOn(t, bed)
	t.Cleanup(func() {
		must(t, errors.Join(bed.SetMTU(1500), bed.Inside.Do(func() error { return loader.Detach(testbed.Device) })))
	})
	return h
}

func TestVirtioTakesNativeMode(t *testing.T) {
	h := virtioHost(t)
	h.apply(firstPolicy)
	h.wantMode("native")
	h.wantEnforced(h.shown())
	h.apply(secondPolicy)
	h.wantEnforced(h.shown())
}

// virtio-net has multi-buffer XDP from Linux 6.3, and refuses a large MTU before that.
func TestVirtioJumboFramesAreChargedInFull(t *testing.T) {
	h := virtioHost(t)
	must(t, h.bed.SetMTU(9000))
	attach := h.ok("attach b0")
	release := command(t, "uname -r")
	if strings.HasPrefix(h.run(release).exits(0).output(), "6.1.") {
		attach.remarks("tc mode", "MTU", "virtio_net needs")
		h.wantMode("tc")
		h.receiveBehindTC()
	} else {
		h.wantMode("native")
	}
	h.wantJumboCharged()
}

func TestRealVLANDevices(t *testing.T) {
	h := virtioHost(t)
	address := func(vlan, end byte) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, vlan, end}) }
	addVLAN := func(n *testbed.Namespace, parent string, vlan, end byte) {
		for _, line := range []string{
			fmt.Sprintf("ip link add link %s name v%d up type vlan id %[2]d", parent, vlan),
			fmt.Sprintf("ip address add %s/24 dev v%d", address(vlan, end), vlan),
		} {
			ip := command(t, line)
			ip.ended(n.Run(ip.Cmd)).exits(0)
		}
	}
	for _, vlan := range []byte{7, 8} {
		addVLAN(h.bed.Inside, testbed.Device, vlan, 1)
		addVLAN(h.bed.Outside, testbed.Peer, vlan, 2)
	}
	h.ok("set b0 seven --vlan 7 --proto udp --rate 1/hour --burst 3")
	h.wantMode("native")
	h.ok("set v8 stacked --mode generic --proto udp --rate 1/hour --burst 5")

	for vlan, want := range map[byte]uint64{7: 3, 8: 5} {
		behind, err := h.bed.ReceiveOn(h.namespace, fmt.Sprint("v", vlan))
		must(t, err)
		t.Cleanup(behind.Close)
		sendDatagrams(t, h.bed.Outside, address(vlan, 1), 20)
		eventually(t, "both policers have counted 20 packets", func() bool {
			rule := h.statuses(map[byte]string{7: "b0", 8: "v8"}[vlan])[0].Rules[0]
			return rule.Conform.Packets+rule.Exceed.Packets == 20
		})
		h.received()
		counts, err := behind.Counts()
		if got := counts[address(vlan, 2)].Packets; err != nil || got != want {
			t.Errorf("%d of 20 packets reached VLAN %d (%v), want %d", got, vlan, err, want)
		}
	}
	h.ok("detach v8")
}

// The policer only observes, so tc, behind it, meters the very same packets.
func TestTCPoliceAgrees(t *testing.T) {
	h := newHost(t)
	h.ok("set b0 like-tc --rate 400kbit --burst 20000 --overhead -14 --observe")
	h.run(command(t, "tc qdisc add dev b0 ingress")).exits(0)
	h.run(command(t, "tc filter add dev b0 ingress protocol ip matchall action police rate 400kbit burst 20000 conform-exceed drop/ok")).exits(0)

	// Short frames, so that counting the Ethernet header would be off by a tenth.
	frame := testbed.UDP{Src: h.newSource(), Length: 14 + 140}.Frame()
	sent, err := h.bed.Stream(t.Context(), testbed.Stream{Frames: [][]byte{frame}, For: 3 * time.Second, PerSecond: 1500})
	must(t, err)
	h.received()

	statistics := h.run(command(t, "tc -s filter show dev b0 ingress")).exits(0).output()
	dropped, err := strconv.Atoi(regexp.MustCompile(`dropped (\d+)`).FindStringSubmatch(statistics)[1])
	must(t, err)
	theirs, ours := sent.Packets-dropped, int(h.status().Rules[0].Conform.Packets)
	t.Logf("of %d packets, tc passed %d and the policer %d", sent.Packets, theirs, ours)
	if dropped == 0 || max(theirs-ours, ours-theirs) > theirs/100 {
		t.Errorf("of %d packets, tc passed %d and the policer %d; want some dropped, and the two within 1%%", sent.Packets, theirs, ours)
	}
}
