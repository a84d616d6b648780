package e2e

import (
	"net/netip"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/bedtest"
)

// redirectToIFB makes i0, which sends on all that some devices receive.
func (h *host) redirectToIFB(devices ...string) {
	h.t.Helper()
	bedtest.Need(h.t, "tc")
	ip(h.t, h.namespace, "link add i0 up type ifb")
	for _, device := range devices {
		h.run(command(h.t, "tc qdisc replace dev "+device+" clsact")).exits(0)
		h.run(command(h.t, "tc filter add dev "+device+" ingress u32 match u32 0 0 action mirred egress redirect dev i0")).exits(0)
	}
}

func TestIFBTakesPacketsWithAndWithoutEthernet(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	must(t, h.bed.Address())
	h.joinByTaps(unix.IFF_TUN)
	// Where a frame has its ethertype, these sources read as IPv4's.
	ip(t, h.bed.Inside, "address add 8.0.0.1/24 dev t0")
	ip(t, h.bed.Outside, "address add 8.0.0.2/24 dev t0")
	bare, _ := h.addressOverlay("t0")
	bare = append(bare, route{h.bed.Outside, h.bed.Inside, netip.MustParseAddr("8.0.0.1")})
	h.redirectToIFB("b0", "t0")
	h.ok(strings.Replace(threeEach, "b0", "i0:egress", 1))

	for _, r := range append(bare, route{h.bed.Outside, h.bed.Inside, testbed.DeviceIPv4}) {
		r.wantDelivered(t, 3)
	}
	if got, want := h.statuses("i0")[0].Rules[0].Conform.Bytes, uint64(3*(33+53+33+14+33)); got != want {
		t.Errorf("%d bytes conformed, want %d", got, want)
	}

	d := h.startDump("i0:egress --count 2")
	sendDatagrams(t, h.bed.Outside, bare[2].address, 1)
	sendDatagrams(t, h.bed.Outside, testbed.DeviceIPv4, 1)
	wantPhrases(t, d.await().exits(0).output(), "> 8.0.0.1:9000 length 33", "> 198.51.100.1:9000 length 47")

	saved := filepath.Join(t.TempDir(), "dropped.pcapng")
	d = h.startDump("i0:egress --count 1 --write " + saved)
	sendDatagrams(t, h.bed.Outside, bare[2].address, 1)
	d.await().exits(0)
	wantPhrases(t, h.ok("replay --trace --engine model "+file(t, "rules: [{name: tun, match: {src: 8.0.0.2}}]")+" "+saved).output(), "1 tun conform")
}
