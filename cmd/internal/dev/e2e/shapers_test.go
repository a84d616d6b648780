//go:build guest

package e2e

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

const warmUp, measured = 2 * time.Second, 6 * time.Second

// outcome is what a shaper made of some load.
type outcome struct {
	// megabits has each subscriber's goodput, from subscriber 1.
	megabits []float64
	// sentAgain is in percent of TCP's segments, and ping is the mean in milliseconds.
	sentAgain, ping float64
	calls           []quality
}

func (r *router) ping(number int, length time.Duration) float64 {
	const gap = 100 * time.Millisecond
	p := command(r.t, fmt.Sprintf("ping -n -q -i %v -c %d %s", gap.Seconds(), length/gap, subscriber(number)))
	mean := regexp.MustCompile(`= [\d.]+/([\d.]+)/`).FindStringSubmatch(p.ended(r.server.Run(p.Cmd)).exits(0).output())
	ms, err := strconv.ParseFloat(mean[1], 64)
	must(r.t, err)
	return ms
}

// measure runs a load for subscribers 1 to busy, and pings one subscriber meanwhile.
func (r *router) measure(busy, pinged int, offer func(*load)) outcome {
	l := &load{router: r}
	offer(l)
	l.start()
	defer l.stop()
	time.Sleep(warmUp)
	o, start := outcome{megabits: make([]float64, busy)}, time.Now()
	sentBefore, againBefore := l.segments()
	for i := range o.megabits {
		r.received[i+1].Store(0)
	}
	for _, c := range l.calls {
		c.countFor(measured)
	}
	var spells sync.WaitGroup
	for _, s := range l.spells {
		spells.Go(s.run)
	}
	o.ping = r.ping(pinged, measured)
	spells.Wait()
	for _, c := range l.calls {
		o.calls = append(o.calls, c.quality())
	}
	for i := range o.megabits {
		o.megabits[i] = float64(r.received[i+1].Load()) * 8 / 1e6 / time.Since(start).Seconds()
	}
	sent, again := l.segments()
	o.sentAgain = 100 * (again - againBefore) / (sent - sentBefore)
	return o
}

// plans are subscribers 1 to count, each with a rate, and under a shared rate unless that is 0. Rates are in Mbit/s.
type plans struct{ count, rate, shared int }

func (p plans) policy() string {
	var text strings.Builder
	parent := ""
	if p.shared > 0 {
		parent = ", parent: tower"
		fmt.Fprintf(&text, "groups: [{name: tower, rate: %dmbit, fair: children}]\n", p.shared)
	}
	text.WriteString("rules:\n")
	for i := 1; i <= p.count; i++ {
		fmt.Fprintf(&text, "- {name: s%d, match: {dst: %s}, rate: %dmbit, exceed: delay%s}\n", i, subscriber(i), p.rate, parent)
	}
	return text.String()
}

func (p plans) htb(leaf string) []string {
	lines, assured, top := []string{"qdisc add dev b0 root handle 1: htb"}, p.rate, p.rate*p.count
	if p.shared > 0 {
		assured, top = p.shared/p.count, p.shared
	}
	lines = append(lines, fmt.Sprintf("class add dev b0 parent 1: classid 1:1 htb rate %dmbit quantum 1514", top))
	for i := 1; i <= p.count; i++ {
		lines = append(lines,
			fmt.Sprintf("class add dev b0 parent 1:1 classid 1:%x htb rate %dmbit ceil %dmbit quantum 1514", i+1, assured, p.rate),
			fmt.Sprintf("qdisc add dev b0 parent 1:%x %s", i+1, leaf),
			fmt.Sprintf("filter add dev b0 parent 1: prio 1 protocol ip u32 match ip dst %s flowid 1:%x", subscriber(i), i+1))
	}
	return lines
}

// cake has one rate, so it can stand for one plan or for a shared rate, and not for many plans.
func (p plans) cake() []string {
	switch {
	case p.shared > 0:
		return []string{fmt.Sprintf("qdisc add dev b0 root cake bandwidth %dmbit besteffort dual-dsthost", p.shared)}
	case p.count == 1:
		return []string{fmt.Sprintf("qdisc add dev b0 root cake bandwidth %dmbit besteffort", p.rate)}
	}
	return nil
}

// compare gives each shaper the same load, and prints a row of a table for each.
func (r *router) compare(work string, p plans, busy, pinged int, offer func(*load)) (ours, cake outcome) {
	row := func(shaper string) outcome {
		o := r.measure(busy, pinged, offer)
		goodput := strings.Trim(fmt.Sprintf("%.2f", o.megabits), "[]")
		if busy > 3 {
			goodput = fmt.Sprintf("%.2f to %.2f", slices.Min(o.megabits), slices.Max(o.megabits))
		}
		fmt.Printf("| %s | %s | %s | %.1f%% | %.1f |\n", work, shaper, goodput, o.sentAgain, o.ping)
		return o
	}
	under := func(shaper string, qdisc []string) outcome {
		r.batch(r.namespace, "tc", qdisc...)
		defer r.batch(r.namespace, "tc", "qdisc del dev b0 root")
		return row(shaper)
	}
	r.apply(p.policy())
	ours = row("policer")
	r.ok("detach b0:egress")
	under("HTB + fq_codel", p.htb("fq_codel"))
	if qdisc := p.cake(); qdisc != nil {
		cake = under("cake", qdisc)
	}
	return ours, cake
}

func wantWithin(t *testing.T, percent float64, got, want float64) {
	t.Helper()
	if math.Abs(got-want) > want*percent/100 {
		t.Errorf("a subscriber got %.2f Mbit/s, want within %v%% of %.2f", got, percent, want)
	}
}

// newDistantRouter has a round trip of 20 ms.
func newDistantRouter(t *testing.T) *router {
	notWhenShort(t)
	r := newRouter(t)
	r.batch(r.subscribers, "tc", "qdisc add dev a0 root netem delay 20ms limit 100000")
	r.ping(1, time.Second) // it resolves the neighbours
	return r
}

// "make compare-shapers" runs the tests that start with this name.
func TestShapersSideBySide(t *testing.T) {
	const tcpShare, udpShare = tcpPayload / 1514.0, udpPayload / 1514.0
	r := newDistantRouter(t)
	idle := r.ping(1, 2*time.Second)
	fmt.Printf("An idle ping takes %.1f ms.\n\n| Work | Shaper | Goodput (Mbit/s) | Sent again | Ping (ms) |\n|---|---|--:|--:|--:|\n", idle)

	for _, congestion := range []string{"cubic", "bbr"} {
		for _, connections := range []int{1, 8} {
			t.Run(fmt.Sprint(congestion, connections), func(t *testing.T) {
				work := fmt.Sprintf("20mbit, %d × %s", connections, strings.ToUpper(congestion))
				ours, cake := r.compare(work, plans{count: 1, rate: 20}, 1, 1, func(l *load) { l.tcp(r.server, 1, connections, congestion) })
				if ours.megabits[0] < 0.97*cake.megabits[0] || ours.ping > idle+5 || ours.sentAgain > cake.sentAgain+0.5 {
					t.Error("want 97% of cake's goodput, a ping within 5 ms of idle, and at most half a point more sent again than with cake")
				}
			})
		}
	}
	t.Run("shared", func(t *testing.T) {
		ours, _ := r.compare("three plans under 24mbit", plans{count: 4, rate: 20, shared: 24}, 3, 4, func(l *load) {
			l.tcp(r.server, 1, 1, "cubic")
			l.tcp(r.server, 2, 8, "cubic")
			l.udp(3, 50)
		})
		for i, share := range []float64{tcpShare, tcpShare, udpShare} {
			wantWithin(t, 10, ours.megabits[i], 8*share)
		}
		if ours.ping > idle+10 {
			t.Error("want the quiet subscriber's ping within 10 ms of idle")
		}
	})
	t.Run("thousand", func(t *testing.T) {
		const busy, rate = 20, 2
		ours, _ := r.compare("20 of 1,000 plans of 2mbit", plans{count: 1000, rate: rate}, busy, 1, func(l *load) {
			for i := 1; i <= busy; i++ {
				l.tcp(r.server, i, 1, "cubic")
			}
		})
		for _, got := range ours.megabits {
			wantWithin(t, 5, got, rate*tcpShare)
		}
	})
}
