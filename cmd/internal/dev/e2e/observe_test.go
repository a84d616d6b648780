package e2e

import (
	"strings"
	"testing"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/bedtest"
)

func TestObservingEnforcesNothingAndEnforcingKeepsWhatItLearned(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	path := file(t, `
groups:
  - {name: total, rate: 1/hour, burst: 4}
  - {name: known, rate: 10kpps, fair: src, remember: 1h}
rules:
  - {name: web, match: {dport: 9000}, per: src, rate: 1/hour, burst: 3, parent: total}
  - {name: dns, match: {dport: 53}, parent: known}`)
	h.ok("apply b0 --observe " + path).remarks("only observes")
	h.wantPassed(testbed.UDP{Src: h.newSource()}, 10, 10)
	h.ok("set b0 web --burst 2").remarks("only observes")
	h.wantPassed(testbed.UDP{Src: h.newSource()}, 10, 10)
	regular := testbed.UDP{Src: h.newSource(), DstPort: 53}
	eventually(t, "a regular is learned", func() bool {
		h.wantPassed(regular, 1, 1)
		return h.status().Groups[1].Regulars == 1
	})
	wantPhrases(t, h.ok("status b0").output(), "only observing", "! nothing is enforced")
	wantPhrases(t, h.ok("status b0 --json --rule web").output(), `"observing":true`)

	wantPhrases(t, h.ok("apply b0 "+path).output(), "~ policy: only observed -> enforced")
	if s := h.status(); s.Rules[0].Dropped.Packets != 16 || s.Groups[0].Dropped.Packets != 9 || s.Groups[1].Regulars != 1 {
		t.Errorf("want 16 drops, 9 of them by the group, and a regular: %+v", s)
	}
	h.wantPassed(testbed.UDP{Src: h.newSource()}, 10, 0)
	if text := h.ok("status b0").output(); strings.Contains(text, "observ") {
		t.Errorf("status still says:\n%s", text)
	}
}

func TestDumpSaysWhatAnObservedPolicyWouldDrop(t *testing.T) {
	t.Parallel()
	h, path := newHost(t), file(t, "rules: [{name: block, match: {dport: 9000}, conform: drop}]")
	h.ok("apply b0 --observe " + path)
	d, frame := h.startDump("b0"), testbed.UDP{Src: h.newSource()}
	d.awaitRemark("packets that would be dropped")
	h.wantPassed(frame, 3, 3)
	wantTimes(t, d.interrupt().output(), map[string]int{"\n": 3, "block conform would-drop: udp": 3})

	// A dump misses the packets of a new program until it has found that.
	d = h.startDump("b0 --count 4")
	h.wantPassed(frame, 3, 3)
	h.ok("apply b0 " + path)
	ended := make(chan error, 1)
	go func() { ended <- d.Wait() }()
	eventually(t, "the dump sees a drop", func() bool {
		h.wantPassed(frame, 1, 0)
		return len(ended) > 0
	})
	wantTimes(t, d.ended(<-ended).exits(0).output(), map[string]int{"block conform would-drop: udp": 3, "block conform drop: udp": 1})
}

func TestAnObservedShaperLeavesTheQdiscAlone(t *testing.T) {
	t.Parallel()
	bedtest.Need(t, "tc")
	h := newHost(t)
	must(t, h.bed.Address())
	h.ok("apply b0:egress --observe " + file(t, "rules: [{name: plan, match: {dport: 9000}, rate: 1pps, exceed: delay, queue: fifo, max-delay: 5s}]"))
	sendDatagrams(t, h.bed.Inside, testbed.PeerIPv4, 10)
	wantPhrases(t, h.run(command(t, "tc qdisc show dev b0 root")).output(), "noqueue")
	if c := h.statuses("b0:egress")[0].Rules[0]; c.Delayed.Packets == 0 {
		t.Errorf("no packet would have waited: %+v", c)
	}
}
