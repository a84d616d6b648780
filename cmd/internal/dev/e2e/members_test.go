package e2e

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/bedtest"
)

// addLink gives the host a second device, b1, and returns the host as seen through that.
func (h *host) addLink() *host {
	const device = "b1"
	h.t.Helper()
	bedtest.Need(h.t, "ip")
	bed := bedtest.New(h.t)
	ip(h.t, bed.Inside, "link set b0 down", "link set b0 name "+device)
	other := &host{t: h.t, bed: bed, namespace: bed.Inside, device: device, lastSource: netip.MustParseAddr("10.128.0.0")}
	other.moveTo(h.namespace)
	return other
}

func (h *host) moveTo(n *testbed.Namespace) {
	h.t.Helper()
	must(h.t, h.namespace.Move(h.device, n))
	h.namespace = n
	h.raise()
}

// raise brings the device up, and counts anew what arrives on it.
func (h *host) raise() {
	h.t.Helper()
	must(h.t, h.namespace.Up(h.device))
	must(h.t, h.bed.AwaitCarrier())
	receiver, err := h.bed.ReceiveOn(h.namespace, h.device)
	must(h.t, err)
	h.t.Cleanup(receiver.Close)
	h.receiver = receiver
}

const threeOnBoth = "set b0,b1 web --proto udp --dport 9000 --per src --rate 1/hour --burst 3"

// wantThreeInAll wants a new source to have one bucket on both devices.
func wantThreeInAll(a, b *host) {
	a.t.Helper()
	frame := testbed.UDP{Src: a.newSource()}
	a.wantPassed(frame, 2, 2)
	b.wantPassed(frame, 20, 1)
	a.wantPassed(frame, 20, 0)
}

func TestDevicesShareOnePolicer(t *testing.T) {
	t.Parallel()
	b0 := newHost(t)
	b1 := b0.addLink()
	b0.ok(threeEach)
	spent := testbed.UDP{Src: b0.newSource()}
	b0.wantPassed(spent, 20, 3)
	wantPhrases(t, b0.ok("attach b1,b0").output(), "attached to b0,b1 in native mode")
	b1.wantPassed(spent, 20, 0)
	wantThreeInAll(b0, b1)
	if all := b0.statuses(""); len(all) != 1 || all[0].Interface != "b0,b1" || all[0].Rules[0].Conform.Packets != 6 {
		t.Errorf("status has %+v, want one policer with 6 conforming packets", all)
	}

	// A rename changes nothing, and either name reaches both.
	ip(t, b0.namespace, "link set b1 down", "link set b1 name w,1")
	b1.device = "w,1"
	b1.raise()
	b0.ok("set w,1 banned --src @bad --conform drop --first")
	listed := testbed.UDP{Src: b0.newSource()}
	b0.ok("list add w,1,b0 bad " + listed.Src.String())
	b0.wantPassed(listed, 20, 0)
	b1.wantPassed(listed, 20, 0)
	b1.wantPassed(spent, 20, 0)

	b0.ok("detach b0")
	b0.wantPassed(spent, 20, 20)
	b1.wantPassed(spent, 20, 0)
	b0.ok("status b0,w,1").remarks("b0 has no policer")
	b0.policer("list add b0,w,1 bad 192.0.2.1").exits(1).remarks("b0 has no policer")
	b0.ok("set b0,w,1 web --rate 2/hour").remarks("attached to b0,w,1")
	wantThreeInAll(b0, b1)

	last := objects{program: b0.program()}
	ip(t, b0.namespace, "link del w,1")
	b0.ok("set b0 web --burst 4")
	b0.wantPassed(spent, 20, 0)
	b0.wantPassed(testbed.UDP{Src: b0.newSource()}, 20, 4)
	last.wantGone(t)
}

func TestViewsCountASharedPolicerOnce(t *testing.T) {
	t.Parallel()
	notWhenShort(t)
	b0 := newHost(t)
	b1 := b0.addLink()
	b0.ok(threeOnBoth + " --mode tc")
	frame := testbed.From("192.0.2.1")
	for _, h := range []*host{b0, b1} {
		must(t, h.bed.Send(frame, frame))
		h.received()
	}
	if all := b0.statuses("b1,b0"); len(all) != 1 || all[0].Rules[0].Conform.Packets != 3 || all[0].Rules[0].Dropped.Packets != 1 {
		t.Errorf("status has %+v, want one policer that has passed 3 and dropped 1", all)
	}
	wantPhrases(t, b0.ok("top b1 --count 1 --interval 100ms").output(), "b0,b1: tc mode")
	if flows := b0.ok("flows b0,b1").output(); strings.Count(flows, "192.0.2.1") != 1 {
		t.Errorf("flows prints:\n%s", flows)
	}

	dump := policer(t, "dump b0 --count 1")
	must(t, b0.namespace.Start(dump.Cmd))
	ended := make(chan error, 1)
	go func() { ended <- dump.Wait() }()
	eventually(t, "a dump of b0 shows a drop on b1", func() bool {
		must(t, b1.bed.Send(frame))
		return len(ended) > 0
	})
	wantPhrases(t, dump.ended(<-ended).exits(0).remarks("listening on b0,b1").output(), "192.0.2.1")

	must(t, b0.namespace.Edit("lo", b0.namespace.Netlink.LinkSetUp))
	exporter := policer(t, "metrics --expect b1")
	must(t, b0.namespace.Start(exporter.Cmd))
	defer exporter.stop()
	b0.awaitPage(runAddress+"/metrics", `policer_attached\{.*interface="b0,b1".*\} 1`)
	if _, page := b0.get(runAddress + "/metrics"); strings.Count(page, "interface=") != strings.Count(page, `interface="b0,b1"`) {
		t.Errorf("a device has series of its own:\n%s", page)
	}
}

func TestRulesTellAPolicersDevicesApart(t *testing.T) {
	t.Parallel()
	for _, mode := range unlessShort([]string{"native", "generic", "tc"}, []string{"native"}) {
		b0 := newHost(t)
		b1 := b0.addLink()
		wantMatched := func(want ...uint64) {
			t.Helper()
			for i, h := range []*host{b0, b1, b1} {
				must(t, h.bed.Send(testbed.From("192.0.2.1")))
				if i != 1 {
					h.received()
				}
			}
			for i, rule := range b0.status().Rules {
				if rule.Conform.Packets != want[i] {
					t.Errorf("in %s mode, %d packets have matched %s, want %d", mode, rule.Conform.Packets, rule.Name, want[i])
				}
			}
		}
		b0.ok("apply b0,b1 --mode " + mode + " " + file(t, `rules:
- {name: elsewhere, match: {device: [b9, lo]}}
- {name: second, match: {device: b1}, rate: 1000pps}
- {name: first, match: {device: [b0, b1], proto: udp}}`)).remarks("matches on the device b9, but the policer is on b0,b1")
		wantMatched(0, 2, 1)
		if mode != "native" {
			continue
		}

		// A name is looked up again even for a change that would keep the program.
		ip(t, b0.namespace, "link set b1 down", "link set b1 name b9")
		b1.device = "b9"
		b1.raise()
		b0.ok("set b0 second --rate 2000pps").remarks("matches on the device b1")
		wantMatched(2, 2, 2)
	}
}

func TestWhatCannotShareAPolicerIsRefusedByName(t *testing.T) {
	t.Parallel()
	notWhenShort(t)
	h := newHost(t)
	b1 := h.addLink()
	ip(t, h.namespace, "tuntap add tun0 mode tun", "tuntap add tap0 mode tap")
	h.policer("attach b0,b9").exits(1).remarks(`no device "b9"`)
	h.policer("attach b0:egress,b1:egress").exits(1).remarks("the direction comes once")
	h.policer("attach b0,tun0").exits(1).remarks("b0 carries Ethernet frames, and tun0 bare IP packets")
	// The kernel refuses lo only after b0 has taken the program.
	h.policer("attach b0,lo --mode native").exits(1).remarks("lo in native mode")
	h.wantShown(noPolicer)
	h.ok("attach b0,lo").remarks("tc mode", "as for lo")
	h.wantMode("tc")
	h.ok("detach b0,lo")

	h.ok(threeEach)
	before := h.shown()
	h.policer("attach b0,tap0").exits(1).remarks("native mode", "as for tap0", "--mode tc")
	h.policer("set b0,lo web --burst 9").exits(1).remarks("lo in native mode")
	h.policer("apply b0,b1 --confirm 1m "+file(t, secondPolicy)).exits(1).remarks("b1", "attach it first")
	b1.ok("attach b1")
	h.policer("apply b0,b1 " + file(t, secondPolicy)).exits(1).remarks("b0 and b1 each have a policer of their own")
	h.wantShown(before)
	h.wantThreeEach()
	h.ok("detach b0,b1")
	b1.wantShown(noPolicer)
}

func TestMemberThatLeavesTheNamespaceLeavesThePolicer(t *testing.T) {
	t.Parallel()
	notWhenShort(t)
	b0 := newHost(t)
	b1 := b0.addLink()
	b0.ok(threeOnBoth)
	b1.moveTo(b1.bed.Inside)
	b1.policer("set b1 web --burst 9").exits(1).remarks("b1 has left the network namespace")
	wantThreeInAll(b0, b1)

	b0.ok("set b0 other --dport 9001 --conform drop")
	b1.policer("show b1").exits(1).remarks("b1 has no policer")
	frame := testbed.UDP{Src: b0.newSource()}
	b1.wantPassed(frame, 20, 20)
	b0.wantPassed(frame, 20, 3)

	b1.moveTo(b0.namespace)
	b0.ok("attach b0,b1")
	wantThreeInAll(b0, b1)
}

func TestUnconfirmedChangeIsUndoneWithoutTheDeviceThatWasNamed(t *testing.T) {
	t.Parallel()
	notWhenShort(t)
	b0 := newHost(t)
	b1 := b0.addLink()
	b0.ok(threeOnBoth)
	before := b1.shown()
	b0.ok("apply b0 --confirm 3s " + file(t, secondPolicy))
	ip(t, b0.namespace, "link del b0")
	b1.awaitShown("b1", before)
}

func TestKillLeavesEachMemberTheOldPolicyOrTheNew(t *testing.T) {
	t.Parallel()
	notWhenShort(t)
	const (
		before = "rules: [{name: web, match: {dport: 9000}, per: src, rate: 1/hour, burst: 3}]"
		after  = "rules: [{name: web, match: {dport: 9000}, per: src, rate: 2/hour, burst: 7}, {name: new, match: {dport: 9001}, conform: drop}]"
	)
	b0 := newHost(t)
	b1 := b0.addLink()
	differed := false
	for n, killed := 1, true; killed; n++ {
		b0.ok("apply b0,b1 " + file(t, before))
		old, loaded := b0.program(), false
		// Until the new program is loaded, nothing is done to either device.
		counts := func(c call) bool {
			loaded = loaded || c.isBPF(unix.BPF_PROG_BIND_MAP)
			return loaded && (c.number != unix.SYS_BPF || c.isBPF(unix.BPF_MAP_UPDATE_ELEM))
		}
		_, killed = b0.failNth("apply b1 "+file(t, after), n, counts, func(process *os.Process) unix.Errno {
			_ = process.Kill()
			return unix.EINTR
		})
		for _, h := range []*host{b0, b1} {
			h.wantEnforced(map[bool]string{true: before, false: after}[h.program() == old])
		}
		differ := b0.program() != b1.program()
		if says := strings.Contains(b1.ok("status b1").output(), "b1 still has the previous policy"); says != differ {
			t.Fatalf("killed at step %d: that the devices differ is %v, and status says %v", n, differ, says)
		}
		if !differ && b0.program() != old {
			break
		}
		if !differ {
			continue
		}
		// They go on sharing the bucket, each under its own burst.
		differed = true
		frame := testbed.UDP{Src: b0.newSource()}
		b0.wantPassed(frame, 5, 5)
		b1.wantPassed(frame, 1, 1)
		b0.wantPassed(frame, 20, 1)
		b1.ok("reset b1 web")
		b1.wantEnforced(after)
	}
	if !differed {
		t.Error("no kill came between the two devices")
	}
}

func TestWritersThatNameDifferentMembersTakeTurns(t *testing.T) {
	t.Parallel()
	notWhenShort(t)
	const writers = 4
	b0 := newHost(t)
	b1 := b0.addLink()
	b0.ok("attach b0,b1")
	var all []*process
	for i := range writers {
		all = append(all, policer(t, fmt.Sprintf("set b%d r%d --dport %[2]d --conform drop", i%2, i+1)))
		must(t, b0.namespace.Start(all[i].Cmd))
	}
	for _, p := range all {
		p.ended(p.Wait()).exits(0)
	}
	if rules := len(b1.status().Rules); rules != writers || b0.program() != b1.program() {
		t.Errorf("%d writers left %d rules, and the programs %d and %d", writers, rules, b0.program(), b1.program())
	}
}

func TestBoundHoldsOverAllMembersThroughEditsAndSwaps(t *testing.T) {
	notWhenShort(t)
	const rate, burst = 1000, 1000
	b0 := newHost(t)
	b1 := b0.addLink()
	policyWith := func(burst, rules int) string {
		return file(t, lines(fmt.Sprintf("rules:\n- {name: web, match: {dport: 9000}, per: src, rate: %dpps, burst: %d}\n", rate, burst), rules,
			func(i int) string { return fmt.Sprintf("- {name: r%d, match: {dport: %[1]d}, conform: drop}\n", i+1) }))
	}
	b0.ok("apply b0,b1 " + policyWith(burst, 0))
	flood, stop := context.WithCancel(t.Context())
	defer stop()
	began := time.Now()
	var senders errgroup.Group
	for cpu, h := range []*host{b0, b1} {
		senders.Go(func() error {
			_, err := h.bed.Stream(flood, testbed.Stream{Frames: [][]byte{testbed.From("192.0.2.1")}, For: patience, PerSecond: 50 * rate, CPU: cpu})
			return err
		})
	}
	// Every change has a new burst, and every other one a new rule.
	for i := 1; i <= 4; i++ {
		b0.ok(fmt.Sprintf("apply b%d %s", i/2%2, policyWith(burst-i, i/2)))
	}
	stop()
	must(t, senders.Wait())
	first, second := b0.received().Total(), b1.received().Total()
	most := burst + rate*time.Since(began).Seconds()
	t.Logf("%d and %d packets passed: %.2f%% of the bound", first, second, 100*float64(first+second)/most)
	if passed := float64(first + second); passed > most || passed < most/2 || min(first, second) == 0 {
		t.Errorf("%d and %d packets passed, want %.0f at most in all, and half of that at least", first, second, most)
	}
}

func TestRunKeepsSeveralDevicesUnderOnePolicer(t *testing.T) {
	t.Parallel()
	notWhenShort(t)
	b0 := newHost(t)
	path := file(t, "rules: [{name: web, per: src, rate: 1/hour, burst: 3}]")
	b0.policer(fmt.Sprintf("run b0,b1 %s b1 %[1]s", path)).exits(2).remarks("b1 is given twice")
	b0.policer("run b0,vnet* " + path).exits(2).remarks("mixes a pattern")
	run := b0.startRun("b1,b0 " + path)
	b0.awaitShown("b0", "web")
	b0.awaitPage(runAddress+"/metrics", fileApplied("b0", 0))

	b1 := b0.addLink()
	b0.awaitPage(runAddress+"/metrics", fileApplied("b0,b1", 1))
	wantThreeInAll(b0, b1)

	ip(t, b0.namespace, "link del b0")
	must(t, os.WriteFile(path, []byte("rules: [{name: later, conform: drop}]"), 0o644))
	b1.awaitShown("b1", "later")
	run.stop().remarks(`no device "b1"`, `no device "b0"`)
}
