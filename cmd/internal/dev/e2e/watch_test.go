package e2e

import (
	"context"
	"encoding/json"
	"net/netip"
	"strings"
	"testing"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/bedtest"
	"github.com/xdp-policer/policer/cmd/internal/dev/traffic"
	"github.com/xdp-policer/policer/policy"
)

// startLogging is for a command that runs until it is interrupted. Its remarks then hold all that it prints.
func (h *host) startLogging(args, ready string) *dumping {
	h.t.Helper()
	d := &dumping{process: policer(h.t, args)}
	d.Stdout, d.Stderr = d, d
	must(h.t, h.namespace.Start(d.Cmd))
	d.awaitRemark(ready)
	return d
}

// floodWithTTL sends packets from forged sources, which share a TTL and a hostile payload, until it is stopped.
func (h *host) floodWithTTL() (stop func()) {
	var frames [][]byte
	for i := range 5000 {
		source := netip.AddrFrom4([4]byte{byte(1 + i%120), byte(i / 120), 0, 1})
		frames = append(frames, traffic.Packet{Src: source, SrcPort: uint16(2000 + i), DstPort: 9000, TTL: 242, Payload: []byte("\x1b[2J'$(id)\n")}.Frame())
	}
	ctx, cancel := context.WithTimeout(h.t.Context(), patience)
	ended := make(chan error, 1)
	go func() {
		_, err := h.bed.Stream(ctx, testbed.Stream{Frames: frames, Count: 200_000, PerSecond: 2000})
		ended <- err
	}()
	return func() {
		cancel()
		must(h.t, <-ended)
	}
}

const watchedPolicy = `
groups: [{name: total, rate: 1/hour, burst: 10}]
rules:
  - {name: ssh, match: {dport: 22}, per: src, rate: 1/hour, burst: 1, ban: 10m}
  - {name: game, match: {dport: 9000}, parent: total}`

func TestWatchLogsAFloodAndABanAndGivesWayToADump(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.policer("watch b1").exits(1).remarks("b1")
	asJSON := h.startLogging("watch b0 --json", "watching b0")
	asText := h.startLogging("watch", "watching every policer")
	must(t, h.namespace.Edit("lo", h.namespace.Netlink.LinkSetUp))
	run := h.startLogging("run b0 "+file(t, watchedPolicy), "+ rule game")
	h.awaitPage(runAddress+"/metrics", fileApplied("b0", 1))
	h.wantPassed(testbed.UDP{Src: netip.MustParseAddr("192.0.2.9"), DstPort: 22}, 3, 1)
	for _, log := range []*dumping{asText, run} {
		log.awaitRemark("b0 rule ssh: banned src 192.0.2.9 for 10min\n")
		log.interrupt()
	}
	asJSON.awaitRemark(`"event":"ban"`)

	stop := h.floodWithTTL()
	asJSON.awaitRemark(`"event":"start"`)
	h.ok("set b0 first --dport 1 --conform drop --first")
	h.ok("dump b0 --count 3000")
	stop()
	h.received()

	var events []string
	for line := range strings.Lines(asJSON.interrupt().stderr.String()) {
		var e struct {
			Event, Rule, Group string
			Ongoing            bool
			Dropped            policy.Counter
			Common             map[string]string
			Flow               struct{ Key struct{ Src string } }
		}
		if !strings.HasPrefix(line, "{") {
			continue
		}
		must(t, json.Unmarshal([]byte(line), &e))
		events = append(events, e.Event+" "+e.Rule+e.Group+e.Flow.Key.Src)
		// The flood's first moments may be too few to start the incident.
		if counted := h.status().Groups[0].Dropped.Packets; e.Event == "end" &&
			(!e.Ongoing || e.Dropped.Packets > counted || e.Dropped.Packets < counted*3/4 || e.Common["ttl"] != "242" || e.Common["payload"] != "0:1b5b324a2724286964290a") {
			t.Errorf("the group dropped %d packets, and the log says %s", counted, line)
		}
	}
	if got, want := strings.Join(events, ", "), "ban ssh192.0.2.9, start total, end total"; got != want {
		t.Errorf("got %s, want %s:\n%s", got, want, &asJSON.stderr)
	}
}

func TestTheRuleThatDumpOffersStopsTheFlood(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.apply("rules: [{name: game, match: {dport: 9000}, per: ttl, rate: 1/hour, burst: 100}]")
	d := h.startDump("b0 --top --count 1000")
	player := testbed.UDP{Src: netip.MustParseAddr("192.0.2.9")}
	h.wantPassed(player, 50, 50)
	stop := h.floodWithTTL()
	text := d.await().exits(0).output()
	stop()
	wantPhrases(t, squeezed(text), "TTL PACKETS SHARE 242 1,000 100%", "and 0% of the other traffic (50 packets")

	_, offered, _ := strings.Cut(text, "\n  policer ")
	shell := command(t, "sh -c")
	shell.Args = append(shell.Args, binary+" "+offered)
	h.run(shell).exits(0)
	h.received()
	before := h.status().Rules
	stop = h.floodWithTTL()
	eventually(t, "the new rule drops the flood", func() bool { return h.status().Rules[0].Dropped.Packets > before[0].Dropped.Packets+100 })
	stop()
	if after := h.status().Rules; after[1] != before[1] {
		t.Errorf("the flood still reaches the limit: %+v, and then %+v", before[1], after[1])
	}
	h.wantPassed(player, 50, 50)
}

func TestWatchLogsAPolicerOnSeveralDevicesOnce(t *testing.T) {
	t.Parallel()
	bedtest.Need(t, "ip")
	h := newHost(t)
	h.run(command(t, "ip link add c0 type veth peer name c1")).exits(0)
	h.ok("apply b0,c0 " + file(t, watchedPolicy))
	log := h.startLogging("watch b0,c0", "watching")
	h.wantPassed(testbed.UDP{Src: h.newSource(), DstPort: 22}, 3, 1)
	wantTimes(t, log.interrupt().stderr.String(), map[string]int{"b0,c0 rule ssh: banned": 1})
}
