//go:build guest

package e2e

import (
	"fmt"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

// bystander is a subscriber whose goodput is not counted.
const bystander = 100

func (o outcome) total() (megabits float64) {
	for _, each := range o.megabits {
		megabits += each
	}
	return megabits
}

func (o outcome) print(work, shaper string) outcome {
	goodput := fmt.Sprintf("%.2f", o.total())
	if len(o.megabits) <= 4 {
		goodput = strings.Trim(fmt.Sprintf("%.2f", o.megabits), "[]")
	}
	fmt.Printf("| %s | %s | %s | %.1f%% | %.1f | %v |\n", work, shaper, goodput, o.sentAgain, o.ping, o.calls)
	return o
}

// match is one load under a policy, and under cake.
type match struct {
	policy       string
	qdisc        []string
	busy, pinged int
	offer        func(*load)
}

func oneBucket(rate, keys, cakeMode string, busy int, offer func(*load)) match {
	return match{
		policy: fmt.Sprintf("rules: [{name: link, rate: %s, exceed: delay%s}]", rate, keys),
		qdisc:  []string{fmt.Sprintf("qdisc add dev b0 root cake bandwidth %s besteffort %s", rate, cakeMode)},
		busy:   busy, pinged: 1, offer: offer,
	}
}

func (r *router) play(t *testing.T, m match) (ours, cake outcome) {
	_, work, _ := strings.Cut(t.Name(), "/")
	r.apply(m.policy)
	ours = r.measure(m.busy, m.pinged, m.offer).print(work, "policer")
	r.ok("detach b0:egress")
	r.batch(r.namespace, "tc", m.qdisc...)
	defer r.batch(r.namespace, "tc", "qdisc del dev b0 root")
	cake = r.measure(m.busy, m.pinged, m.offer).print(work, "cake")
	if ours.total() < 0.97*cake.total() || ours.sentAgain > cake.sentAgain+2 {
		t.Error("want 97% of cake's goodput, and at most 2 points more sent again")
	}
	return ours, cake
}

func wantHalves(t *testing.T, percent float64, pair []float64) {
	t.Helper()
	if slices.Min(pair) < (pair[0]+pair[1])/2*percent/100 {
		t.Errorf("want %v%% of half for each of %.2f", percent, pair)
	}
}

func TestShapersSideBySideOnStreams(t *testing.T) {
	r := newDistantRouter(t)
	for _, c := range []struct {
		rate, congestion     string
		connections, payload int
		stream, mostLost     float64
	}{
		{"1mbit", "cubic", 2, 1000, 0.25, 0.5},
		{"8mbit", "cubic", 2, 1200, 2, 0.5},
		{"8mbit", "bbr", 2, 1200, 2, 0.5},
		{"15mbit", "cubic", 20, 1200, 0.6, 0.5},
		{"50mbit", "bbr", 20, 1200, 2, 0.5},
		{"500kbit", "cubic", 2, 172, 0.0856, 1},
	} {
		t.Run(fmt.Sprint(c.rate, "-", c.connections, c.congestion), func(t *testing.T) {
			ours, cake := r.play(t, oneBucket(c.rate, "", "flows", 1, func(l *load) {
				l.tcp(r.server, 1, c.connections, c.congestion)
				l.call(bystander, c.payload, c.stream)
			}))
			if call := ours.calls[0]; call.lost > c.mostLost || call.median > cake.calls[0].median+2 {
				t.Errorf("want at most %v%% of the stream lost, and a median wait within 2 ms of cake's", c.mostLost)
			}
		})
	}
}

func TestShapersSideBySideOnShares(t *testing.T) {
	r := newDistantRouter(t)
	for name, other := range map[string]func(*load){
		"flood": func(l *load) { l.udp(2, 12) },
		"bbr":   func(l *load) { l.tcp(r.server, 2, 1, "bbr") },
	} {
		t.Run(name, func(t *testing.T) {
			ours, _ := r.play(t, oneBucket("8mbit", "", "flows", 2, func(l *load) {
				l.tcp(r.server, 1, 1, "cubic")
				other(l)
			}))
			wantHalves(t, 80, ours.megabits)
		})
	}
	t.Run("hosts", func(t *testing.T) {
		ours, _ := r.play(t, oneBucket("15mbit", ", fair: dst", "dual-dsthost", 2, func(l *load) {
			l.tcp(r.server, 1, 1, "cubic")
			l.tcp(r.server, 2, 8, "cubic")
			l.call(bystander, 1200, 0.6)
		}))
		if wantHalves(t, 85, ours.megabits); ours.calls[0].p95 >= 10 {
			t.Error("want the third host's call to wait under 10 ms")
		}
	})
}

func TestShapersSideBySideOnATunnel(t *testing.T) {
	r := newDistantRouter(t)
	server, home := r.addWireGuard(r.server, 51820), r.addWireGuard(r.subscribers, 51821)
	for n, peer := range map[*testbed.Namespace]string{
		r.server:      fmt.Sprintf("%s endpoint %s:51821", home, testbed.PeerIPv4),
		r.subscribers: server,
	} {
		set := command(t, "wg set wg0 peer "+peer+" allowed-ips 0.0.0.0/0")
		set.ended(n.Run(set.Cmd)).exits(0)
	}
	ip(t, r.server, "link set wg0 up", "address add 10.9.0.1/24 dev wg0", "route add 10.1.0.0/16 dev wg0")
	ip(t, r.subscribers, "link set wg0 up", "address add 10.9.0.2/24 dev wg0")
	t.Run("wireguard", func(t *testing.T) {
		ours, cake := r.play(t, oneBucket("15mbit", "", "flowblind", 1, func(l *load) { l.tcp(r.server, 1, 20, "cubic") }))
		if ours.ping > cake.ping+10 {
			t.Error("want a ping inside within 10 ms of cake's")
		}
	})
}

func TestShapersSideBySideOnATower(t *testing.T) {
	r := newDistantRouter(t)
	ip(t, r.subscribers, "link add radio up type ifb")
	r.batch(r.subscribers, "tc", "qdisc add dev radio root netem rate 40mbit limit 100000", "qdisc add dev a0 clsact",
		"filter add dev a0 ingress matchall action mirred egress redirect dev radio")
	const busy, quiet = 11, 12
	p := plans{count: quiet, rate: 30, shared: 36}
	t.Run("tower", func(t *testing.T) {
		ours, _ := r.play(t, match{policy: p.policy(), qdisc: p.htb("cake besteffort"), busy: busy, pinged: quiet, offer: func(l *load) {
			l.call(quiet, 1200, 2)
			// No plan has this one, so it waits only in the link.
			l.call(bystander, 100, 0.2)
			l.tcp(r.server, busy, 1, "cubic")
			for _, s := range []struct {
				fromMs, untilMs, subscribers int
			}{{300, 2300, 10}, {2800, 3800, 3}, {4300, 5800, 10}} {
				spell := l.spell(time.Duration(s.fromMs)*time.Millisecond, time.Duration(s.untilMs)*time.Millisecond)
				for number := 1; number <= s.subscribers; number++ {
					spell.tcp(r.server, number, 1, "cubic")
				}
			}
		}})
		if call, link := ours.calls[0], ours.calls[1]; link.longest > 20 || call.lost >= 1 || call.p95 >= 10 {
			t.Error("want at most 20 ms in the link, and a call that loses under 1% and waits under 10 ms at the 95th percentile")
		}
	})
}

// upload connects a subscriber to the server.
func (l *load) upload(number, connections int) {
	dialer := net.Dialer{Timeout: patience, LocalAddr: &net.TCPAddr{IP: subscriber(number).AsSlice()}}
	for range connections {
		must(l.t, l.subscribers.Do(func() error {
			c, err := dialer.Dial("tcp4", fmt.Sprint("192.0.2.2:", sinkPort))
			if err == nil {
				l.connections = append(l.connections, c.(*net.TCPConn))
			}
			return err
		}))
	}
}

func TestManualsHomeRouterSharesBothDirections(t *testing.T) {
	r := newDistantRouter(t)
	r.sinkTCP(r.server, net.Conn.RemoteAddr)
	page, err := os.ReadFile("../../../../docs/recipes.md")
	must(t, err)
	// An emulated guest cannot fill the manual's rates.
	here := strings.NewReplacer("lan0", "b0", "policer", binary, "90mbit", "16mbit", "18mbit", "12mbit")
	for line := range strings.Lines(regexp.MustCompile("ip link add ifb4lan0[^`]*").FindString(string(page))) {
		r.run(command(t, here.Replace(line))).exits(0)
	}
	o := r.measure(4, 1, func(l *load) {
		l.tcp(r.server, 1, 1, "cubic")
		l.tcp(r.server, 2, 8, "cubic")
		l.upload(3, 1)
		l.upload(4, 8)
	}).print("a home router", "policer")
	wantHalves(t, 80, o.megabits[:2])
	wantHalves(t, 80, o.megabits[2:])
	if wantWithin(t, 10, o.total(), 26); o.ping > 30 {
		t.Error("want a ping within 10 ms of idle")
	}
}
