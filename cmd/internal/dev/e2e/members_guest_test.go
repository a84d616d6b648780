//go:build guest

package e2e

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

// bondBoth joins the far ends of both links in one namespace, and makes a bond at each side
// that sends on its members in turn.
func bondBoth(b0, b1 *host) {
	t := b0.t
	ip(t, b1.bed.Outside, "link set a0 down", "link set a0 name a1")
	must(t, b1.bed.Outside.Move("a1", b0.bed.Outside))
	for n, side := range map[*testbed.Namespace]string{b0.namespace: "b", b0.bed.Outside: "a"} {
		ip(t, n, "link add bond0 type bond mode balance-rr")
		for _, member := range []string{side + "0", side + "1"} {
			ip(t, n, "link set "+member+" down", "link set "+member+" master bond0")
		}
	}
	ip(t, b0.namespace, "link set bond0 up", "address add 10.9.0.1/24 dev bond0")
	ip(t, b0.bed.Outside, "link set bond0 up", "address add 10.9.0.2/24 dev bond0")
}

func TestMembersOfABondShareALimitAndAShaper(t *testing.T) {
	t.Parallel()
	b0 := newHost(t)
	b1 := b0.addLink()
	bondBoth(b0, b1)
	in := route{b0.bed.Outside, b0.namespace, netip.MustParseAddr("10.9.0.1")}
	out := route{b0.namespace, b0.bed.Outside, netip.MustParseAddr("10.9.0.2")}
	b0.ok(threeOnBoth).remarks("attached to b0,b1 in native mode")
	replaced := objects{program: b0.program()}
	b0.ok("set b1 other --dport 1 --conform drop")
	replaced.wantGone(t)
	b0.wantMode("native")
	b1.wantMode("native")
	in.wantDelivered(t, 3)

	b0.ok("set b0,b1:egress" + pacing + " --dport 9000").remarks("installed the fq qdisc on b0,b1")
	out.open(t)
	sink := listenUDP(t, out.to, out.address, 9000)
	defer sink.Close()
	start := time.Now()
	must(t, sink.SetReadDeadline(start.Add(patience)))
	sendDatagrams(t, out.from, out.address, 40)
	for i := range 40 {
		_, err := sink.Read(make([]byte, 16))
		must(t, err)
		if at := time.Since(start); at < time.Duration(i)*20*time.Millisecond {
			t.Fatalf("datagram %d arrived after %v, ahead of the one rate", i, at)
		}
	}

	b0.ok("detach b1:egress")
	for device, want := range map[string]string{"b0": "qdisc fq", "b1": "qdisc noqueue"} {
		wantPhrases(t, b0.run(command(t, fmt.Sprint("tc qdisc show dev ", device))).output(), want)
	}
}
