package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/xdp-policer/policer/cmd/internal/dev/release"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

var buildingRelease sync.Mutex

// released is the binary of a release.
func released(t *testing.T, r release.Release) string {
	t.Helper()
	if os.Getenv("POLICER_GUEST") != "" {
		t.Skip("a guest has no clone to build a release from")
	}
	buildingRelease.Lock()
	defer buildingRelease.Unlock()
	path, err := r.Binary()
	must(t, err)
	return path
}

// using runs one binary or the other on the host.
func (h *host) using(program, args string) *process {
	h.t.Helper()
	return h.run(command(h.t, program+" "+args))
}

// surface is the things that a script can rely on, each as a line of text.
type surface map[string]bool

// wantKept wants all that the release has. The witnesses show that its surface was read.
func wantKept(t *testing.T, read func(program string) surface, witnesses ...string) {
	t.Helper()
	was, is := read(released(t, release.Last)), read(binary)
	for _, item := range slices.Sorted(maps.Keys(was)) {
		if !is[item] {
			t.Errorf("%s had this, and scripts may need it: %s", release.Last.Commit, item)
		}
	}
	for _, item := range witnesses {
		if !was[item] {
			t.Errorf("%q was not found among the %d things that the release has", item, len(was))
		}
	}
}

var (
	commandsInHelp = regexp.MustCompile(`(?s)Available Commands:\n(.*?)\n\n`)
	flagInHelp     = regexp.MustCompile(`(?m)^  (?:(-\w), | {4})(--[\w-]+)( \S)?`)
)

func (s surface) addCommands(t *testing.T, program, path string) {
	help := command(t, program+path+" --help")
	text := help.ended(help.Run()).exits(0).output()
	_, flags, _ := strings.Cut(text, "\nFlags:\n")
	for _, flag := range flagInHelp.FindAllStringSubmatch(flags, -1) {
		value := map[bool]string{true: " VALUE"}[flag[3] != ""]
		s["policer"+path+" "+flag[2]+value] = true
		if flag[1] != "" {
			s["policer"+path+" "+flag[1]+value] = true
		}
	}
	for _, list := range commandsInHelp.FindAllStringSubmatch(text, -1) {
		for line := range strings.Lines(list[1]) {
			below := path + " " + strings.Fields(line)[0]
			s["policer"+below] = true
			s.addCommands(t, program, below)
		}
	}
}

func TestCommandsAndFlagsOfTheReleaseRemain(t *testing.T) {
	t.Parallel()
	wantKept(t, func(program string) surface {
		s := surface{}
		s.addCommands(t, program, "")
		return s
	}, "policer detach", "policer completion zsh", "policer set --rate VALUE", "policer set --observe", "policer -h", "policer list add --for VALUE")
}

// leaves returns the values in a JSON text by their paths, such as [0].rules[1].name.
func leaves(t *testing.T, text string) map[string]any {
	t.Helper()
	var root any
	must(t, json.Unmarshal([]byte(text), &root))
	found := map[string]any{}
	var walk func(path string, value any)
	walk = func(path string, value any) {
		switch value := value.(type) {
		case map[string]any:
			for name, member := range value {
				walk(path+"."+name, member)
			}
		case []any:
			for i, item := range value {
				walk(fmt.Sprintf("%s[%d]", path, i), item)
			}
		default:
			found[path] = value
		}
	}
	walk("", root)
	return found
}

// scrape returns what a binary's metrics command serves.
func (h *host) scrape(program string) string {
	h.t.Helper()
	must(h.t, h.namespace.Edit("lo", h.namespace.Netlink.LinkSetUp))
	server := command(h.t, program+" metrics --expect b1")
	must(h.t, h.namespace.Start(server.Cmd))
	var conn net.Conn
	eventually(h.t, "metrics listens", func() bool {
		return h.namespace.Do(func() (err error) {
			conn, err = net.Dial("tcp", "127.0.0.1:9876")
			return err
		}) == nil
	})
	defer conn.Close()
	_, err := io.WriteString(conn, "GET /metrics HTTP/1.0\r\n\r\n")
	must(h.t, err)
	page, err := io.ReadAll(conn)
	must(h.t, err)
	must(h.t, server.Process.Signal(syscall.SIGTERM))
	server.ended(server.Wait()).exits(0)
	return string(page)
}

var (
	typeInScrape   = regexp.MustCompile(`(?m)^# TYPE .*`)
	sampleInScrape = regexp.MustCompile(`(?m)^(\w+)\{(.*)\} (\S+)$`)
	index          = regexp.MustCompile(`\[\d+\]`)
)

// everyField gives each optional field of the JSON and the metrics a reason to appear.
const everyField = `
lists: [{name: blocked}]
groups:
  - {name: all, rate: 1gbit, description: the link}
  - {name: each, per: src, rate: 1gbit, parent: all}
rules:
  - {name: web, match: {dport: 9000}, per: [flow, vlan], rate: 1/hour, burst: 3, ban: 1h, parent: each}
  - {name: gold, match: {dport: 9001}, rate: 1mbit, peak-rate: 2mbit, guarantee: 1mbit, exceed: dscp af12, parent: all}
  - {name: silver, match: {dport: 9002}, rate: 1mbit, excess-rate: 2mbit, observe: true}
  - {name: quota, match: {dport: 9003}, rate: 1pps, algorithm: fixed-window, window: 1s}
  - {name: dns, match: {dport: 9004}, rate: 1kpps, fair: src}
  - {name: block, match: {src: "@blocked"}, conform: drop}
`

// captureOf saves frames that all came at once.
func captureOf(t *testing.T, frames ...[]byte) string {
	t.Helper()
	saved, err := os.CreateTemp(t.TempDir(), "*.pcap")
	must(t, err)
	defer saved.Close()
	w := pcapgo.NewWriter(saved)
	must(t, w.WriteFileHeader(1<<16, layers.LinkTypeEthernet))
	for _, frame := range frames {
		must(t, w.WritePacket(gopacket.CaptureInfo{CaptureLength: len(frame), Length: len(frame)}, frame))
	}
	return saved.Name()
}

func TestJSONFieldsAndMetricsOfTheReleaseRemain(t *testing.T) {
	t.Parallel()
	frames := slices.Repeat([][]byte{testbed.From("192.0.2.1")}, 2000)
	rules, capture := file(t, everyField), captureOf(t, frames[:10]...)
	wantKept(t, func(program string) surface {
		h, s := newHost(t), surface{}
		for _, args := range []string{"apply b0 " + rules, "list add b0 blocked 10.9.9.9 --for 1h", "apply b0 --confirm 1h " + rules} {
			h.using(program, args).exits(0)
		}
		defer h.killTimers(program)
		must(t, h.bed.Send(frames...))
		h.received()
		for _, args := range []string{"status", "flows b0", "list show b0 blocked", "replay " + rules + " " + capture, "suggest --rate 1mbit " + capture} {
			for path, value := range leaves(t, h.using(program, args+" --json").exits(0).output()) {
				s[fmt.Sprintf("%s --json: %s %T", strings.Fields(args)[0], index.ReplaceAllString(path, "[]"), value)] = true
			}
		}
		page := h.scrape(program)
		for _, line := range typeInScrape.FindAllString(page, -1) {
			s[line] = true
		}
		for _, sample := range sampleInScrape.FindAllStringSubmatch(page, -1) {
			for label := range strings.SplitSeq(sample[2], ",") {
				s[sample[1]+"{"+label+"}"] = true
			}
		}
		return s
	}, "status --json: [].rules[].dropped.packets float64", "flows --json: [].key.src string", "flows --json: [].estimated bool",
		"replay --json: .groups[].name string", "suggest --json: [].burst float64",
		"list --json: [].expires_in float64", "flows --json: [].banned_for float64", "status --json: [].lists[].timed float64",
		"# TYPE policer_packets_total counter", `policer_packets_total{outcome="violate"}`)
}

// killTimers ends the processes that an apply --confirm of the test's has left.
func (h *host) killTimers(program string) {
	h.t.Helper()
	for _, pid := range h.running(program) {
		_ = syscall.Kill(pid, syscall.SIGKILL) // it may just have ended
	}
}
