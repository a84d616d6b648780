package e2e

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/cmd/internal/dev/release"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/policy"
	"github.com/xdp-policer/policer/policy/model"
)

// layout is the version of the state that today's code keeps in the kernel.
const layout = 3

// superseded are the releases whose policers today's code has to convert.
var superseded = slices.DeleteFunc(slices.Clone(release.All), func(r release.Release) bool { return r.Layout == layout })

// withEach runs a test with the binary of each release.
func withEach(t *testing.T, releases []release.Release, test func(t *testing.T, old string)) {
	t.Parallel()
	for _, r := range releases {
		t.Run(r.Commit, func(t *testing.T) {
			t.Parallel()
			test(t, released(t, r))
		})
	}
}

// everyBucket has each kind of bucket and of flow key, on a port of its own from
// 9001 on. None gains a token while a test runs, and none holds more than 12.
const (
	everyBucket = `
groups:
  - {name: total, rate: 1/day, burst: 12}
  - {name: subnet, per: src/24/48, rate: 1/day, burst: 5, max-flows: 1000}
  - {name: tight, rate: 1/day, burst: 2}
rules:
  - {name: polite, match: {src: 192.0.2.1}, per: src, rate: 100mpps}
  - {name: flood, match: {src: 192.0.2.66}, per: src, rate: 1/day, burst: 3}
  - {name: shared, match: {dport: 9001}, rate: 1/day, burst: 12}
  - {name: grouped, match: {dport: 9002}, parent: total}
  - {name: by-subnet, match: {dport: 9003}, parent: subnet}
  - {name: assured, match: {dport: 9004}, guarantee: 1/day, guarantee-burst: 12, parent: tight}
  - &each {name: source, match: {dport: 9005}, per: src, rate: 1/day, burst: 5, max-flows: 1000}
  - {<<: *each, name: target, match: {dport: 9006}, per: dst}
  - {<<: *each, name: tuple, match: {dport: 9007}, per: flow}
  - {<<: *each, name: tuple4, match: {dport: 9008, family: ipv4}, per: flow}
  - {<<: *each, name: pair, match: {dport: 9009}, per: [src, dst]}
  - {<<: *each, name: service, match: {dport: 9010}, per: [dst, dport]}
  - {<<: *each, name: port, match: {dport: 9011}, per: [sport, proto], burst: 12}
  - {<<: *each, name: bytes, match: {dport: 9012}, rate: 1bit, burst: 5000}
  - {<<: *each, name: rfc2697, match: {dport: 9013}, burst: 2, excess-burst: 3}
  - {<<: *each, name: rfc2698, match: {dport: 9014}, burst: 2, peak-rate: 2/day, peak-burst: 5}
  - {<<: *each, name: rfc4115, match: {dport: 9015}, burst: 2, excess-rate: 1/day, excess-burst: 3}
  - {name: window, match: {dport: 9016}, per: src, rate: 1/day, algorithm: sliding-window, window: 5day, max-flows: 1000}
  - {name: spare, match: {dport: 1}}
`
	bucketPorts = 16
)

// inherited is a host whose policer the release attached, with a model that has seen the same packets.
type inherited struct {
	*host
	oracle *model.Policer
}

// inherit leaves every bucket part drained.
func (h *host) inherit(old, mode string) inherited {
	h.t.Helper()
	h.using(old, "detach b0").exits(0)
	h.using(old, "apply b0 --mode "+mode+" "+file(h.t, everyBucket)).exits(0)
	oracle, err := model.New(parse(h.t, everyBucket))
	must(h.t, err)
	in := inherited{h, oracle}
	in.offer(3)
	return in
}

// offer sends packets from three sources to each port, and wants the model's share to arrive.
func (in inherited) offer(each int) {
	in.t.Helper()
	var frames [][]byte
	want, before := map[netip.Addr]uint64{}, in.received()
	for _, source := range []string{"10.1.0.1", "10.2.0.1", "2001:db8:1::1"} {
		for port := range uint16(bucketPorts) {
			udp := testbed.UDP{Src: netip.MustParseAddr(source), DstPort: 9001 + port, Length: 900}
			for _, frame := range slices.Repeat([][]byte{udp.Frame()}, each) {
				if frames = append(frames, frame); !in.oracle.Run(0, frame, len(frame)).Dropped {
					want[udp.Src]++
				}
			}
		}
	}
	must(in.t, in.bed.Send(frames...))
	for source, now := range in.received() {
		if got := now.Packets - before[source].Packets; got != want[source] {
			in.t.Errorf("%d packets from %s passed, want %d", got, source, want[source])
		}
	}
}

// wantCounters compares those that the release has too, for the rules and groups on the ports.
func (in inherited) wantCounters() {
	in.t.Helper()
	got, want := in.status().Counters, in.oracle.Counters()
	kept := func(c policy.RuleCounters) [4]policy.Counter {
		return [...]policy.Counter{c.Conform, c.Exceed, c.Violate, c.Dropped}
	}
	all := slices.Concat(got.Rules, got.Groups)
	for _, w := range slices.Concat(want.Rules[2:2+bucketPorts], want.Groups) {
		if g := all[slices.IndexFunc(all, func(c policy.RuleCounters) bool { return c.Name == w.Name })]; kept(g) != kept(w) {
			in.t.Errorf("%s counts %v, want %v", w.Name, kept(g), kept(w))
		}
	}
}

func TestReleasesPolicerIsReadBeforeAnyChange(t *testing.T) {
	withEach(t, release.All, readBeforeAnyChange)
}

func readBeforeAnyChange(t *testing.T, old string) {
	h := newHost(t).inherit(old, "native")
	h.offer(1)
	attached := h.xdp()
	before := func(args string) string { return h.using(old, args).exits(0).output() }

	if was, is := parse(t, before("show b0")), parse(t, h.shown()); !reflect.DeepEqual(was, is) {
		t.Errorf("show prints:\n%s", h.shown())
	}
	h.wantCounters()
	was, is := leaves(t, before("status --json")), leaves(t, h.ok("status --json").output())
	for path, value := range was {
		if is[path] != value && !strings.Contains(path, "memory") {
			t.Errorf("status has %s = %v, and the release %v", path, is[path], value)
		}
	}
	// Flows with equal counts come in any order.
	flows := func(list string) []string {
		return slices.Sorted(slices.Values(strings.Split(strings.Trim(list, "[]\n"), ",\n ")))
	}
	if was, is := flows(before("flows b0 --json")), flows(h.ok("flows b0 --json").output()); !slices.Equal(was, is) || len(was) < 2*bucketPorts {
		t.Errorf("flows lists:\n%s\nand the release:\n%s", strings.Join(is, "\n"), strings.Join(was, "\n"))
	}
	// The first release has no such label.
	scrape := func(program string) string { return strings.ReplaceAll(h.scrape(program), `direction="ingress",`, "") }
	scraped, samples := scrape(binary), sampleInScrape.FindAllString(scrape(old), -1)
	for _, sample := range samples {
		if !strings.Contains(scraped, sample+"\n") && !strings.Contains(sample, "memory") {
			t.Errorf("the metrics lack the release's %s", sample)
		}
	}
	if len(samples) < 5*bucketPorts {
		t.Errorf("the release served only %d samples", len(samples))
	}
	if now := h.xdp(); now != attached {
		t.Errorf("reading changed the program from %+v to %+v", attached, now)
	}
}

// underTraffic makes a change while a polite source and a flood send, and wants the
// one to lose nothing, the other to gain nothing, and every packet to be counted.
func (h *host) underTraffic(change func()) {
	h.t.Helper()
	ctx, stop := context.WithCancel(h.t.Context())
	var (
		sender errgroup.Group
		sent   testbed.Sent
	)
	defer sender.Wait() //nolint:errcheck // Only a failed test ends here with the sender running.
	defer stop()
	sender.Go(func() (err error) {
		sent, err = h.bed.Stream(ctx, testbed.Stream{Frames: [][]byte{testbed.From("192.0.2.1"), testbed.From("192.0.2.66")}, For: patience, PerSecond: 20_000})
		return err
	})
	flowing := func() {
		start := h.received().From("192.0.2.1")
		eventually(h.t, "traffic flows", func() bool { return h.received().From("192.0.2.1") > start+10 })
	}
	flowing()
	change()
	flowing()
	stop()
	must(h.t, sender.Wait())

	counts, polite, flood := h.received(), (sent.Packets+1)/2, sent.Packets/2
	if counts.From("192.0.2.1") != polite || counts.From("192.0.2.66") != 3 {
		h.t.Errorf("%d of %d polite packets passed, and %d of the flood's, want 3", counts.From("192.0.2.1"), polite, counts.From("192.0.2.66"))
	}
	if rules := h.status().Rules; int(rules[0].Conform.Packets) != polite || int(rules[1].Dropped.Packets) != flood-3 {
		h.t.Errorf("the counters are %+v, want %d conforming and %d dropped", rules[:2], polite, flood-3)
	}
}

func TestFirstChangeTakesOverFromTheRelease(t *testing.T) {
	t.Parallel()
	first, last := release.All[0], release.Last
	for _, c := range []struct {
		from       release.Release
		mode, args string
	}{
		{first, "native", "attach b0"},
		{first, "generic", "set b0 polite --rate 200mpps"},
		{last, "native", "attach b0"},
		{last, "native", "set b0 polite --rate 200mpps"},
		{last, "tc", "set b0 new --dport 2 --per dst --rate 1pps"},
		{last, "generic", "delete b0 spare"},
	} {
		t.Run(c.from.Commit+" "+c.args+" "+c.mode, func(t *testing.T) {
			h := hostAt(t, c.mode).inherit(released(t, c.from), c.mode)
			old := h.objects()
			h.underTraffic(func() { h.ok(c.args) })
			if c.from.Layout != layout && h.objects().program == old.program {
				t.Fatal("the release's program is still attached")
			}
			h.wantMode(c.mode)
			h.wantCounters()
			h.offer(4)
			h.wantCounters()
			h.ok("detach b0")
			old.wantGone(t)
		})
	}
}

func TestTakeoverKeepsTheReleasesListsAndBans(t *testing.T) {
	t.Parallel()
	h, old := newHost(t), released(t, release.Last)
	for _, args := range []string{blockListed, banning, "list add b0 blocked 10.1.0.0/16 2001:db8:bad::/48", "list add b0 blocked 10.2.0.1 --for 1h"} {
		h.using(old, args).exits(0)
	}
	h.wantPassed(testbed.UDP{Src: netip.MustParseAddr("192.0.2.1"), Length: 1200}, 1, 0)
	for _, args := range []string{"status b0", "attach b0", "set b0 other --proto tcp"} {
		h.ok(args)
		h.wantListed("10.1.0.0/16 10.2.0.1* 2001:db8:bad::/48")
		h.wantBlocked("10.1.2.3 10.2.0.1 !10.2.0.2 2001:db8:bad::1 192.0.2.1 !192.0.2.2")
	}

	// A change of entries may be the first change too.
	h.ok("detach b0")
	h.using(old, blockListed).exits(0)
	h.using(old, "list add b0 blocked 10.1.0.0/16").exits(0)
	h.ok("list add b0 blocked 10.3.0.1")
	h.wantListed("10.1.0.0/16 10.3.0.1")
	h.wantBlocked("10.1.2.3 10.3.0.1 !10.3.0.2")
}

func TestKillDuringATakeoverLeavesOnePolicerWhole(t *testing.T) {
	withEach(t, superseded[len(superseded)-1:], killDuringATakeover)
}

func killDuringATakeover(t *testing.T, old string) {
	kill := func(process *os.Process) unix.Errno {
		_ = process.Kill()
		return unix.EINTR
	}
	h := newHost(t).inherit(old, "native")
	asReleaseSees := func() string { return h.using(old, "status b0 --json").exits(0).output() }
	shown, attached, seen := h.shown(), h.xdp(), asReleaseSees()
	var leftOld, leftNew int
	for n := 1; ; n++ {
		p, killed := h.failNth("attach b0", n, call.mayShow, kill)
		if !killed {
			p.exits(0)
			break
		}
		if h.xdp() == attached {
			// The next round shows that the takeover still works, and the first to succeed that the buckets were kept.
			leftOld++
			if now := asReleaseSees(); now != seen {
				t.Fatalf("killed at step %d, the release's status went from\n%s\nto\n%s", n, seen, now)
			}
			continue
		}
		leftNew++
		h.wantShown(shown)
		h.offer(4)
		h.ok("set b0 spare --dport 2")
		h.wantCounters()
		h = h.inherit(old, "native")
		attached, seen = h.xdp(), asReleaseSees()
	}
	h.offer(4)
	h.wantCounters()
	t.Logf("%d kills left the release's policer, and %d the new one", leftOld, leftNew)
	if leftOld < 5 || leftNew < 1 {
		t.Errorf("%d kills left the release's policer and %d the new one: too few steps were intercepted", leftOld, leftNew)
	}
}

// onReleasesTrial has the release replace firstPolicy with secondPolicy, and returns what show prints of each.
func (h *host) onReleasesTrial(old string, within time.Duration) (before, trial string) {
	h.t.Helper()
	h.ok("apply b0 " + file(h.t, secondPolicy))
	trial = h.shown()
	h.ok("detach b0")
	h.using(old, "apply b0 "+file(h.t, firstPolicy)).exits(0)
	before = h.shown()
	h.t.Cleanup(func() { h.killTimers(old) })
	h.using(old, fmt.Sprintf("apply b0 --confirm %v %s", within, file(h.t, secondPolicy))).exits(0)
	return before, trial
}

func TestReleasesPendingConfirmIsKept(t *testing.T) { withEach(t, release.All, pendingConfirmIsKept) }

func pendingConfirmIsKept(t *testing.T, old string) {
	t.Run("confirmed", func(t *testing.T) {
		t.Parallel()
		h := newHost(t)
		_, trial := h.onReleasesTrial(old, time.Hour)
		drained := testbed.UDP{Src: h.newSource()}
		h.wantPassed(drained, 20, 7)
		wantPhrases(t, h.ok("status b0").output(), "the previous policy comes back")
		h.policer("set b0 web --burst 9").exits(1).remarks("confirm")
		h.ok("confirm b0")
		h.policer("confirm b0").exits(1)
		h.wantShown(trial)
		h.wantEnforced(trial)
		h.wantPassed(drained, 20, 0)
	})
	// An attach, as an upgrade runs it, must not leave the release's timer unable to undo the trial.
	for name, wait := range map[string]func(*host){
		"undone by its timer": func(h *host) {
			h.policer("attach b0")
			eventually(h.t, "the trial is over", func() bool { return !strings.Contains(h.shown(), "name: new") })
		},
		"undone by the next change": func(h *host) {
			h.killTimers(old)
			eventually(h.t, "the trial is overdue", func() bool { return h.policer("attach b0").ProcessState.Success() })
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newHost(t)
			before, _ := h.onReleasesTrial(old, 2*time.Second)
			wait(h)
			h.wantShown(before)
			h.wantEnforced(before)
		})
	}
}

func TestReleaseRefusesTheNewLayoutAndTheWayBackWorks(t *testing.T) { withEach(t, superseded, goBack) }

func goBack(t *testing.T, old string) {
	h := newHost(t)
	saved := file(t, firstPolicy)
	h.using(old, "apply b0 "+saved).exits(0)
	h.ok("attach b0")
	shown, attached := h.shown(), h.xdp()
	for _, args := range []string{"show b0", "status b0", "flows b0", "attach b0", "set b0 web --rate 2/hour", "delete b0 web", "apply b0 " + saved} {
		h.using(old, args).exits(1).remarks("b0", fmt.Sprint("layout ", layout)).saysOneLine()
	}
	if h.wantShown(shown); h.xdp() != attached {
		t.Fatal("the release changed the program")
	}

	h.ok("detach b0")
	h.using(old, "apply b0 "+file(t, shown)).exits(0)
	h.wantEnforced(shown)
}
