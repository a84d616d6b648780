package e2e

import (
	native "encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/cilium/ebpf"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/bedtest"
)

// dumping is a dump that runs, and what it has remarked so far.
type dumping struct {
	*process
	mutex sync.Mutex
}

func (d *dumping) Write(text []byte) (int, error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return d.stderr.Write(text)
}

func (d *dumping) awaitRemark(phrase string) {
	d.t.Helper()
	eventually(d.t, "dump says "+phrase, func() bool {
		d.mutex.Lock()
		defer d.mutex.Unlock()
		if said := d.stderr.String(); strings.HasPrefix(said, "policer:") {
			d.t.Fatal(said)
		}
		return strings.Contains(d.stderr.String(), phrase)
	})
}

func (h *host) startDump(args string) *dumping {
	h.t.Helper()
	d := &dumping{process: policer(h.t, "dump "+args)}
	d.Stderr = d
	must(h.t, h.namespace.Start(d.Cmd))
	d.awaitRemark("listening")
	return d
}

func (d *dumping) await() *process { return d.ended(d.Wait()) }

func (d *dumping) interrupt() *process {
	d.t.Helper()
	must(d.t, d.Process.Signal(os.Interrupt))
	return d.await().exits(0)
}

func wantTimes(t *testing.T, text string, times map[string]int) {
	t.Helper()
	for phrase, want := range times {
		if got := strings.Count(text, phrase); got != want {
			t.Errorf("%q appears %d times, want %d:\n%.2000s", phrase, got, want, text)
		}
	}
}

// Of ten packets from each of two sources, web's own meter refuses seven of the
// first's, and the group then refuses all but one of the second's.
const twoLevels = `
groups: [{name: total, rate: 1/hour, burst: 4}]
rules:
  - {name: block, match: {dport: 1}, conform: drop}
  - {name: web, description: "Café 東京", match: {dport: 9000}, per: src, rate: 1/hour, burst: 3, parent: total}`

func (h *host) overrunTwoLevels() {
	h.t.Helper()
	h.wantPassed(testbed.UDP{Src: netip.MustParseAddr("192.0.2.1")}, 10, 3)
	h.wantPassed(testbed.UDP{Src: netip.MustParseAddr("2001:db8::1"), Length: 1000}, 10, 1)
	h.wantPassed(testbed.UDP{Src: netip.MustParseAddr("192.0.2.2"), DstPort: 1}, 2, 0)
}

//kernels:chosen
func TestDumpShowsEachDropOnEveryHook(t *testing.T) {
	t.Parallel()
	for _, hook := range unlessShort([]string{"b0 --mode native", "b0 --mode generic", "b0 --mode tc", "b0:egress"}, []string{"b0 --mode native", "b0:egress"}) {
		t.Run(hook, func(t *testing.T) {
			h := newHost(t)
			must(t, h.bed.Address())
			h.ok("set " + hook + " web --dport 9000 --rate 1/hour --burst 3")
			d := h.startDump(strings.Fields(hook)[0] + " --count 7")
			sender, to := h.bed.Outside, testbed.DeviceIPv4
			if hook == "b0:egress" {
				sender, to = h.bed.Inside, testbed.PeerIPv4
			}
			sendDatagrams(t, sender, to, 10)
			wantTimes(t, d.await().exits(0).remarks("7 packets").output(),
				map[string]int{"\n": 7, "web exceed drop by rule: udp 198.51.100.": 7, fmt.Sprintf("> %s:9000 length 47\n", to): 7})
		})
	}
}

func TestDumpNamesTheLevelThatRefused(t *testing.T) {
	t.Parallel()
	const own, group, blocked = "web exceed drop by rule: udp 192.0.2.1:", "web exceed drop by group total: udp [2001:db8::1]:", "block conform drop: "
	for flags, want := range map[string]map[string]int{
		"":                   {"\n": 18, own: 7, group: 9, blocked: 2},
		"--rule block":       {"\n": 2, blocked: 2},
		"--rule total --all": {"\n": 20, own: 7, group: 9, "web conform pass:": 4},
		"--all":              {own: 7, "web conform pass:": 4},
	} {
		h := newHost(t)
		h.apply(twoLevels)
		d := h.startDump("b0 " + flags)
		h.overrunTwoLevels()
		text := d.interrupt().output()
		wantTimes(t, text, want)
		if strings.Contains(text, "(no rule) pass") != (flags == "--all") {
			t.Errorf("with %q, of the packets that met no rule:\n%s", flags, text)
		}
	}
}

func TestDumpSavesWhatWiresharkReads(t *testing.T) {
	t.Parallel()
	bedtest.Need(t, "tshark")
	h := newHost(t)
	h.ok("apply b0 --mode tc " + file(t, twoLevels))
	path := filepath.Join(t.TempDir(), "drops.pcapng")
	d := h.startDump("b0 --top --write " + path)
	// The kernel takes the last one's tag out before a tc hook runs.
	for _, frame := range []testbed.UDP{{Src: netip.MustParseAddr("192.0.2.1")}, {Src: netip.MustParseAddr("2001:db8::1"), Length: 1000},
		{Src: netip.MustParseAddr("192.0.2.2"), DstPort: 1, VLAN: 7, Length: 100}} {
		must(t, h.bed.Send(slices.Repeat([][]byte{frame.Frame()}, 10)...))
	}
	eventually(t, "all are judged", func() bool { return h.status().Rules[0].Dropped.Packets == 10 })
	wantPhrases(t, squeezed(d.interrupt().output()), "2001:db8::1 9 34.6% 192.0.2.1 7 26.9%", "DESTINATION PORT PACKETS SHARE 9000 16 61.5%")

	fields := h.run(command(t, "tshark -r "+path+" -T fields -e frame.comment -e vlan.id -e udp.dstport -e frame.len -e frame.cap_len")).exits(0)
	wantTimes(t, fields.output(), map[string]int{
		"\n": 26, "web exceed drop by group total\t\t9000\t1000\t1000\n": 9, "block conform drop\t7\t1\t100\t100\n": 10,
	})
}

func TestDumpSamplesAFlood(t *testing.T) {
	notWhenShort(t)
	h := newHost(t)
	h.apply(twoLevels)
	d := h.startDump("b0 --top")
	var frames [][]byte
	for _, source := range []string{"192.0.2.1", "192.0.2.1", "192.0.2.1", "203.0.113.1"} {
		frames = append(frames, testbed.UDP{Src: netip.MustParseAddr(source), DstPort: 1}.Frame())
	}
	const sent = 200_000
	_, err := h.bed.Stream(t.Context(), testbed.Stream{Frames: frames, Count: sent, PerSecond: sent})
	must(t, err)
	h.received()
	p := d.interrupt().remarks("sampling 1 in")
	figure := func(text, pattern string) float64 {
		found := regexp.MustCompile(pattern).FindStringSubmatch(strings.ReplaceAll(text, ",", ""))
		if found == nil {
			t.Fatalf("no %s in:\n%s", pattern, text)
		}
		value, err := strconv.ParseFloat(found[1], 64)
		must(t, err)
		return value
	}
	// The bounds leave room for a reader that a busy machine holds up, and that so gets few samples.
	shown, share := figure(p.stderr.String(), `(\d+) packets sampled`), figure(p.output(), `192.0.2.1 +\S+ +([\d.]+)%`)
	if counted := h.status().Rules[0].Dropped.Packets; counted != sent || shown > sent/2 || share < 50 || share > 95 {
		t.Errorf("%d of %d packets were dropped, and %v shown, of which %v%% from the source of three quarters", counted, sent, shown, share)
	}
}

// dumpOdds reads the word that the program tests for each packet: dump_request.odds[true].
func (h *host) dumpOdds() uint32 {
	h.t.Helper()
	const offset = 68
	for _, id := range h.objects().maps {
		m, err := ebpf.NewMapFromID(id)
		must(h.t, err)
		defer m.Close()
		if info, err := m.Info(); err == nil && info.Name == "policer_scratch" {
			scratch, err := m.LookupBytes(uint32(0))
			must(h.t, err)
			return native.NativeEndian.Uint32(scratch[offset:])
		}
	}
	h.t.Fatal("the program has no scratch")
	return 0
}

func TestADumpThatStallsOrDiesStopsCosting(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.apply(twoLevels)
	flood := func(packets int) {
		_, err := h.bed.Stream(t.Context(), testbed.Stream{Frames: [][]byte{testbed.UDP{Src: h.newSource(), DstPort: 1, Length: 256}.Frame()}, Count: packets})
		must(t, err)
		h.received()
	}
	stalled := h.startDump("b0")
	h.policer("dump b0").exits(1).remarks("another dump")
	must(t, stalled.Process.Signal(syscall.SIGSTOP))
	certain := h.dumpOdds()
	flood(20_000)
	if odds := h.dumpOdds(); odds == 0 || odds > certain/64 {
		t.Errorf("with its buffer full, the odds went from %d to %d", certain, odds)
	}
	must(t, stalled.Process.Kill())
	stalled.await()

	// The flood is not even of this dump's rule.
	killed := h.startDump("b0 --rule web")
	must(t, killed.Process.Kill())
	killed.await()
	before := h.dumpOdds()
	flood(1 << 16)
	if after := h.dumpOdds(); before != certain || after != 0 {
		t.Errorf("after a kill, the odds went from %d to %d, want from %d to 0", before, after, certain)
	}
}

func TestDumpFollowsChangesOfPolicy(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.apply(twoLevels)
	d := h.startDump("b0 --rule block --count 1")
	h.apply("rules: [{name: first, match: {dport: 2}, conform: drop}, {name: block, match: {dport: 3}, conform: drop}]")
	ended := make(chan error, 1)
	go func() { ended <- d.Wait() }()
	eventually(t, "dump has seen the new program", func() bool {
		must(t, h.bed.Send(testbed.UDP{Src: h.newSource(), DstPort: 2}.Frame(), testbed.UDP{Src: h.newSource(), DstPort: 3}.Frame()))
		time.Sleep(50 * time.Millisecond)
		return len(ended) > 0
	})
	wantPhrases(t, d.ended(<-ended).exits(0).output(), "block conform drop", ":3 length")

	d = h.startDump("b0")
	h.ok("detach b0")
	d.await().exits(1).remarks("no policer")
}

func TestDumpRefusesWhatItCannotDo(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	kept := file(t, "kept")
	h.policer("dump b0 --write " + kept).exits(1).remarks("no policer")
	h.apply(twoLevels)
	h.policer("dump b0 --rule wbe --write " + kept).exits(1).remarks(`"wbe"`)
	h.policer("dump b0 --count 0").exits(2).remarks("--count")
	h.policer("dump b0 --top --write -").exits(2).remarks("standard output")
	if text, err := os.ReadFile(kept); err != nil || string(text) != "kept" {
		t.Errorf("a dump that never began left %q, %v", text, err)
	}
}
