package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/bedtest"
)

// threeEach lets three packets through from each source.
const threeEach = "set b0 web --proto udp --dport 9000 --per src --rate 1/hour --burst 3"

// Two policies that treat each of the ports that wantEnforced probes differently.
const (
	firstPolicy = `
rules:
  - {name: web, match: {proto: udp, dport: 9000}, per: src, rate: 1/hour, burst: 3}
  - {name: api, match: {proto: udp, dport: 9001}, per: src, rate: 1/hour, burst: 5}
  - {name: old, match: {proto: udp, dport: 9002}, conform: drop}
`
	secondPolicy = `
rules:
  - {name: new, match: {proto: udp, dport: 9003}, per: src, rate: 1/hour, burst: 2}
  - {name: api, match: {proto: udp, dport: 9001}, per: src, rate: 2/hour, burst: 11}
  - {name: web, match: {proto: udp, dport: 9000}, per: src, rate: 1/day, burst: 7}
`
)

func (h *host) wantThreeEach() {
	h.t.Helper()
	h.wantPassed(testbed.UDP{Src: h.newSource()}, 20, 3)
}

func TestPolicingOutlivesIPNetnsExec(t *testing.T) {
	bedtest.Need(t, "ip")
	inBothModes(t, func(t *testing.T, h *host) {
		name := fmt.Sprint("policer-test-", os.Getpid())
		must(t, os.MkdirAll("/run/netns", 0o755))
		must(t, os.Symlink(h.namespace.Path(), "/run/netns/"+name))
		defer os.Remove("/run/netns/" + name)

		set := command(t, fmt.Sprintf("ip netns exec %s %s %s", name, binary, threeEach))
		set.ended(h.bed.Outside.Run(set.Cmd)).exits(0)

		for _, source := range []string{"192.0.2.1", "192.0.2.2", "2001:db8:1::1", "2001:db8:2::1"} {
			h.wantPassed(testbed.UDP{Src: netip.MustParseAddr(source)}, 20, 3)
		}
		h.wantPassed(testbed.UDP{Src: h.newSource(), DstPort: 9001}, 20, 20)
		if web := h.status().Rules[0]; web.Conform.Packets != 4*3 || web.Dropped.Packets != 4*17 {
			t.Errorf("status counts %+v, want 12 packets conforming and 68 dropped", web)
		}
	})
}

func TestSetAttachesAndDetachRemoves(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.ok(threeEach)
	h.wantMode("native")
	shown, attached := h.shown(), h.objects()

	h.ok("attach b0")
	h.wantShown(shown)
	h.wantThreeEach()

	h.ok("detach b0")
	h.wantPassed(testbed.UDP{Src: h.newSource()}, 20, 20)
	attached.wantGone(t)
	h.ok("detach b0")
}

func TestShowIsAcceptedByApplyUnchanged(t *testing.T) {
	t.Parallel()
	notWhenShort(t)
	h := newHost(t)
	h.apply(`
malformed: pass
groups:
  - {name: uplink, rate: 20%}
  - {name: subnet, per: src/24/48, rate: 10kpps, parent: uplink, overflow: drop, max-flows: 1000}
rules:
  - {name: admin, match: {src: [192.0.2.0/24, "2001:db8::/32"], proto: tcp, dport: 22}}
  - {name: web, match: {proto: udp, dport: 9000}, per: src, rate: 1/hour, burst: 3, parent: subnet}
  - {name: syn, match: {tcp-flags: "syn,!ack"}, rate: 5/8s, algorithm: sliding-window, window: 8s}
  - {name: gold, match: {dscp: af11}, rate: 4294967297bit, peak-rate: 5gbit, exceed: dscp af12, overhead: 24}
  - {name: rest, rate: 100mbit, guarantee: 10mbit, parent: uplink, observe: true}
`)
	drained := testbed.UDP{Src: h.newSource()}
	h.wantPassed(drained, 20, 3)
	shown, program := h.shown(), h.xdp().ProgId

	for _, target := range []*host{h, newHost(t)} {
		apply := policer(t, "apply b0 -")
		apply.Stdin = strings.NewReader(shown)
		target.run(apply).exits(0)
		target.wantShown(shown)
	}
	if h.xdp().ProgId != program {
		t.Error("applying the same policy loaded another program")
	}
	h.wantPassed(drained, 20, 0)
}

func TestRateEditKeepsTheProgramAndReachesLiveFlows(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, h *host) {
		h.ok(threeEach)
		flow, program := testbed.UDP{Src: h.newSource()}, h.xdp().ProgId
		h.wantPassed(flow, 20, 3)

		h.ok("set b0 web --rate 2/hour --burst 9")
		h.wantPassed(flow, 20, 0)
		h.wantPassed(testbed.UDP{Src: h.newSource()}, 20, 9)

		h.ok("set b0 web --rate 100mpps --burst 100")
		h.wantPassed(flow, 20, 20)
		if h.xdp().ProgId != program {
			t.Error("a rate edit loaded another program")
		}
	})
}

func TestRuleChangeKeepsOtherRulesBucketsAndCounters(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, h *host) {
		h.ok(threeEach)
		flow := testbed.UDP{Src: h.newSource()}
		h.wantPassed(flow, 20, 3)

		h.ok("set b0 dns --proto udp --dport 53 --conform drop --before web")
		h.wantPassed(flow, 20, 0)
		if web := h.status().Rules[1]; web.Name != "web" || web.Dropped.Packets != 37 {
			t.Errorf("the second rule is %+v, want web with 37 packets dropped", web)
		}

		h.ok("delete b0 web")
		h.wantPassed(flow, 20, 20)
		h.ok(threeEach)
		h.wantPassed(flow, 20, 3)
	})
}

func TestDryRunChangesNothing(t *testing.T) {
	t.Parallel()
	notWhenShort(t)
	h := newHost(t)
	dryRun := "apply b0 --dry-run " + file(t, secondPolicy)
	h.ok(dryRun)
	h.wantShown(noPolicer)

	h.apply(firstPolicy)
	shown := h.shown()
	wantPhrases(t, h.ok(dryRun).output(), "new", "old", "2/hour")
	h.wantShown(shown)
	h.wantEnforced(shown)
}

func TestRefusedCommandChangesNothing(t *testing.T) {
	t.Parallel()
	notWhenShort(t)
	h := newHost(t)
	refuse := func() {
		h.policer("set b0 web --rate 10mbps").exits(2).remarks("10mbps")
		h.policer("set b0 web --rate 1mbit --parent nobody").exits(2).remarks("nobody")
		h.policer("apply b0 "+file(t, "rules:\n  - name: web\n    rat: 1mbit\n")).exits(2).remarks("policy.yaml:3", "rate")
	}
	refuse()
	h.wantShown(noPolicer)

	h.apply(firstPolicy)
	shown := h.shown()
	refuse()
	h.wantShown(shown)
	h.wantEnforced(shown)
}
