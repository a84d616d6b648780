//go:build guest

package e2e

import (
	wireorder "encoding/binary"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A busy machine only makes packets later, so these tests bound times from below.

// qdiscs lists the kinds of qdisc through which b0 sends.
func (h *host) qdiscs() string {
	h.t.Helper()
	link, err := h.namespace.Netlink.LinkByName("b0")
	must(h.t, err)
	all, err := h.namespace.Netlink.QdiscList(link)
	must(h.t, err)
	var kinds []string
	for _, q := range all {
		if q.Attrs().Parent != netlink.HANDLE_CLSACT {
			kinds = append(kinds, q.Type())
		}
	}
	return strings.Join(kinds, " ")
}

func (h *host) wantQdiscs(want string) {
	h.t.Helper()
	if got := h.qdiscs(); got != want {
		h.t.Fatalf("b0 has the qdiscs %q, want %q", got, want)
	}
}

func TestShapingLive(t *testing.T) {
	r := newRouter(t)
	r.ok("apply b0:egress " + file(t, `
rules:
  - {name: paced, match: {proto: udp}, per: dst, max-flows: 64, rate: 100pps, burst: 1, exceed: delay, queue: fifo, max-delay: 5s}
  - {name: plans, match: {proto: tcp}, per: dst, max-flows: 64, rate: 2mbit, exceed: delay}
`)).remarks("installed the fq qdisc on b0")
	r.wantQdiscs("mq fq fq")
	r.wantTCPShaped()

	r.run(command(t, "tc qdisc del dev b0 root")).exits(0)
	wantPhrases(t, r.ok("status b0:egress").output(), "MEAN WAIT", "not shaping: b0 has the qdisc noqueue")
	r.ok("attach b0:egress").remarks("installed the fq qdisc")

	// More than fq's own flow_limit would hold.
	r.wantPaced(1, 150, 50, func() { r.ok("set b0:egress paced --rate 101pps") })
	r.wantPaced(2, 300, 0, func() { r.ok("detach b0:egress") })
	r.wantQdiscs("noqueue")
}

// wantTCPShaped sends merged frames to one subscriber from afar, and to another from the router.
func (r *router) wantTCPShaped() {
	const bytesPerSecond, wanted, mergedFrame = 250_000, 400_000, 64 << 10
	l, start := &load{router: r}, time.Now()
	l.tcp(r.server, 1, 2, "cubic")
	l.tcp(r.namespace, 2, 2, "bbr")
	l.start()
	defer l.stop()
	eventually(r.t, "both subscribers have had their bytes", func() bool {
		forwarded, local := r.received[1].Load(), r.received[2].Load()
		if most := int64(time.Since(start).Seconds()*bytesPerSecond) + mergedFrame; max(forwarded, local) > most {
			r.t.Fatalf("%d forwarded and %d local bytes arrived, where the rate allows %d", forwarded, local, most)
		}
		return min(forwarded, local) >= wanted
	})
}

// wantPaced sends datagrams all at once, makes a change and sends some more. It wants
// every one to arrive, in order, and none before its time at 101pps.
func (r *router) wantPaced(number, before, after int, change func()) {
	sink, c, start := r.listenUDP(number), r.dial(r.server, "udp4", number, ""), time.Now()
	must(r.t, sink.SetReadDeadline(start.Add(patience)))
	var arrivals sync.WaitGroup
	defer arrivals.Wait()
	arrivals.Go(func() {
		for want := range before + after {
			var got uint32
			err := wireorder.Read(sink, wireorder.BigEndian, &got)
			if at := time.Since(start); err != nil || int(got) != want || at < time.Duration(want)*time.Second/101 {
				r.t.Errorf("datagram %d came in place %d, after %v (%v)", got, want, at, err)
				return
			}
		}
	})
	for i := range before + after {
		if i == before {
			change()
		}
		must(r.t, wireorder.Write(c, wireorder.BigEndian, uint32(i)))
	}
	if after == 0 {
		change()
	}
}

func TestKillWhileInstallingFQ(t *testing.T) {
	r := newRouter(t)
	const shape = "set b0:egress plan --rate 1mbit --exceed delay"
	killAt := func(queuesDone int) {
		r.intercept(shape, func(p *os.Process, _ call) unix.Errno {
			if got := r.qdiscs(); strings.Count(strings.ReplaceAll(got, "fq_codel", "default"), "fq") == queuesDone && strings.HasPrefix(got, "mq") {
				_ = p.Kill()
				return unix.EINTR
			}
			return 0
		}).exits(-1)
	}
	killAt(0)
	r.ok("detach b0:egress")
	r.wantQdiscs("noqueue")

	killAt(1)
	r.policer("show b0:egress").exits(1).remarks("no policer")
	r.ok(shape).remarks("installed the fq qdisc")
	r.wantQdiscs("mq fq fq")
}
