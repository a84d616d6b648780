//go:build guest

package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

func (h *host) addWireGuard(home *testbed.Namespace, port int) (publicKey string) {
	ip(h.t, home, "link add wg0 type wireguard")
	key := h.run(command(h.t, "wg genkey")).exits(0).output()
	set, public := command(h.t, fmt.Sprintf("wg set wg0 listen-port %d private-key %s", port, file(h.t, key))), command(h.t, "wg pubkey")
	set.ended(home.Run(set.Cmd)).exits(0)
	public.Stdin = strings.NewReader(key)
	return strings.TrimSpace(h.run(public).exits(0).output())
}

func TestWireGuardPeersEachHaveALimit(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	must(t, h.bed.Address())
	address := func(n *testbed.Namespace, host int) {
		ip(t, n, "link set wg0 up", fmt.Sprintf("address add 10.9.0.%d/24 dev wg0", host), fmt.Sprintf("address add fd00:9::%d/64 dev wg0", host))
	}
	// All three devices keep their sockets on the bed, wherever they then go.
	serverKey := h.addWireGuard(h.namespace, 51820)
	address(h.namespace, 1)
	var routes []route
	for host := 2; host <= 3; host++ {
		peer, err := testbed.NewNamespace()
		must(t, err)
		t.Cleanup(peer.Close)
		h.run(command(t, fmt.Sprintf("wg set wg0 peer %s allowed-ips 10.9.0.%d,fd00:9::%[2]d", h.addWireGuard(h.bed.Outside, 51820+host), host))).exits(0)
		set := command(t, fmt.Sprintf("wg set wg0 peer %s allowed-ips 0.0.0.0/0,::/0 endpoint %s:51820", serverKey, testbed.DeviceIPv4))
		set.ended(h.bed.Outside.Run(set.Cmd)).exits(0)
		must(t, h.bed.Outside.Move("wg0", peer))
		address(peer, host)
		for _, network := range []string{"10.9.0.", "fd00:9::"} {
			routes = append(routes,
				route{peer, h.namespace, netip.MustParseAddr(network + "1")},
				route{h.namespace, peer, netip.MustParseAddr(fmt.Sprint(network, host))})
		}
	}
	h.ok("set wg0 peers --dport 9000 --per src/32/128 --rate 1/hour --burst 3").remarks("tc mode", "no Ethernet header")
	h.ok("set wg0:egress peers --dport 9000 --per dst/32/128 --rate 1/hour --burst 3")
	for _, r := range routes {
		r.wantDelivered(t, 3)
	}
	for _, s := range h.statuses("wg0") {
		if got, want := s.Rules[0].Conform.Bytes, uint64(6*33+6*53); got != want {
			t.Errorf("%d bytes conformed, want the %d of the IP packets", got, want)
		}
	}
}

// The kernel shows tc the outer headers of these packets too.
func TestGREIsPolicedByItsInnerPackets(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	must(t, h.bed.Address())
	ip(t, h.bed.Inside, fmt.Sprintf("link add g0 type gre local %s remote %s key 7", testbed.DeviceIPv4, testbed.PeerIPv4))
	ip(t, h.bed.Outside, fmt.Sprintf("link add g0 type gre local %s remote %s key 7", testbed.PeerIPv4, testbed.DeviceIPv4))
	h.wantHeldBothWays("g0", "no Ethernet header", 0)
	h.redirectToIFB("g0")
	h.wantHeld("i0:egress", 0, route{h.bed.Outside, h.bed.Inside, netip.MustParseAddr("10.9.0.1")})

	// With no remote, a tunnel puts its headers on before the egress hook.
	ip(t, h.bed.Inside, "link del g0", fmt.Sprintf("link add g0 up type gre local %s key 7", testbed.DeviceIPv4),
		"address add 10.9.0.1/24 dev g0", fmt.Sprintf("neigh add 10.9.0.2 lladdr %s dev g0", testbed.PeerIPv4))
	h.wantHeld("g0:egress", 0, route{h.bed.Inside, h.bed.Outside, netip.MustParseAddr("10.9.0.2")})
}

func TestBondIsPolicedInTCMode(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	for n, member := range map[*testbed.Namespace]string{h.bed.Inside: "b0", h.bed.Outside: "a0"} {
		ip(t, n, "link add bond0 type bond mode active-backup miimon 100", "link set "+member+" down", "link set "+member+" master bond0")
	}
	h.wantHeldBothWays("bond0", "never frees", 14)
	h.device = "bond0"
	h.ok("attach bond0")
	replaced := h.objects()
	h.apply(secondPolicy)
	h.ok("detach bond0")
	replaced.wantGone(t)

	h.ok("attach bond0 --mode native").remarks("never frees")
}

func TestVLANDeviceSeesNoTagAndItsParentDoes(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	ip(t, h.bed.Inside, "link add link b0 name v7 type vlan id 7")
	ip(t, h.bed.Outside, "link add link a0 name v7 type vlan id 7")
	h.wantHeldBothWays("v7", "does not support XDP", 14)

	h.ok("attach b0 --mode tc")
	h.wantHeld("b0", 18, route{h.bed.Outside, h.bed.Inside, netip.MustParseAddr("10.9.0.1")})
	h.wantHeld("b0:egress", 18, route{h.bed.Inside, h.bed.Outside, netip.MustParseAddr("10.9.0.2")})
}

func TestXDPFilterWorksBesideThePolicer(t *testing.T) {
	for _, order := range []string{"before", "after"} {
		t.Run(order, func(t *testing.T) {
			h := hostAt(t, "tc")
			if order == "after" {
				h.ok("attach b0 --mode tc")
			}
			h.run(command(t, "xdp-filter load b0 --features udp")).exits(0)
			defer func() { h.run(command(t, "xdp-filter unload b0")).exits(0) }()
			h.run(command(t, "xdp-filter port 9001 --proto udp")).exits(0)
			filter, filtered := h.xdp(), testbed.UDP{Src: h.newSource(), DstPort: 9001}
			h.ok(threeEach)
			h.wantThreeEach()
			h.wantPassed(filtered, 20, 0)

			h.ok("detach b0")
			h.wantPassed(testbed.UDP{Src: h.newSource()}, 20, 20)
			h.wantPassed(filtered, 20, 0)
			if now := h.xdp(); now != filter {
				t.Errorf("the XDP program changed from %+v to %+v", filter, now)
			}
		})
	}
}
