package loader_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/xdp-policer/policer/loader"
)

func zipped(t *testing.T, text string) []byte {
	var file bytes.Buffer
	w := gzip.NewWriter(&file)
	_, err := w.Write([]byte(text))
	must(t, err)
	must(t, w.Close())
	return file.Bytes()
}

// blockIn returns the first code block after a heading of the manual.
func blockIn(t *testing.T, page, heading string) string {
	text, err := os.ReadFile("../docs/" + page)
	must(t, err)
	return string(regexp.MustCompile("(?s)\n## " + heading + "\n.*?```[a-z]+\n(.*?)```").FindSubmatch(text)[1])
}

func TestManualsSavedStateIsRestored(t *testing.T) {
	t.Parallel()
	b := bootAt(t, noon, "rules: [{name: web, per: src, rate: 1MB/day, burst: 1MB, ban: 1min}]")
	got := b.Restore(t, b.at(time.Second), zipped(t, blockIn(t, "state.md", "The format")))
	expectEqual(t, "restored", fmt.Sprint(*got), fmt.Sprint(loader.Restored{Bans: 1, Buckets: 1, Counters: 1}))
	want := loader.Flow{Src: netip.MustParsePrefix("203.0.113.9/32"), Tokens: 24, BannedFor: 8 * time.Second}
	expectEqual(t, "the flow", flowsNamed(t, b.Simulator, time.Second, "web")[0], want)
}

func TestDataCapRecipeSlowsDownAcrossAReboot(t *testing.T) {
	t.Parallel()
	text := blockIn(t, "recipes.md", "A data cap")
	// megabits offers 120 Mbit/s for a second.
	megabits := func(b boot, from time.Duration) int {
		const length, frames = 15_000, 1000
		frame, passed := wire{src: nthSource(1).src, dst: netip.MustParseAddr("100.64.0.41")}.bytes(), 0
		for n := range frames {
			if !b.verdict(from+time.Duration(n)*time.Millisecond, frame, length).Dropped {
				passed++
			}
		}
		return passed * length * 8 / 1e6
	}
	first := bootAt(t, noon, text)
	if got := megabits(first, 0); got < 100 {
		t.Errorf("within the cap, %d Mbit/s passed", got)
	}
	first.Restore(t, first.at(time.Second), zipped(t, `{"format":"policer-state","version":1,"time":"2026-06-01T12:00:01Z"}
{"flows":{"name":"cap:10041","meter":"token-bucket","unit":"bytes","flows":[{"shared":true,"tokens":[0]}]}}`))
	expectEqual(t, "Mbit/s beyond the cap", megabits(first, time.Second), 1)
	second := bootAt(t, noon.Add(2*time.Second), text)
	second.Restore(t, second.at(0), first.Save(t, first.at(2*time.Second)))
	expectEqual(t, "Mbit/s after a reboot", megabits(second, 0), 1)
}

// The file is as the first release with save wrote it, for this policy. Never replace it.
func TestVersionOneIsRestored(t *testing.T) {
	t.Parallel()
	file, err := os.ReadFile("testdata/version-1.state")
	must(t, err)
	b := bootAt(t, noon.Add(time.Minute), versionOnePolicy)
	got := b.Restore(t, b.at(0), file)
	expectEqual(t, "left out", strings.Join(got.LeftOut, "\n"), "")
	expectEqual(t, "counted", b.totals().Rules[0].Exceed.Packets, 2)
	var colors []string
	for port := range uint16(7) {
		colors = append(colors, b.colors(0, versionOneSender(port+1), 3))
	}
	expectEqual(t, "each rule's next packets", strings.Join(colors, " "), "YYY YRR YYR GYY GYY GYY GGY")
	b.visit(0, 0, 100)
	b.passes(5*time.Second, versionOneSender(0).bytes(), 1)
	b.passes(7*time.Second, versionOneSender(0).bytes(), 1)
	expectEqual(t, "regulars restored", got.Regulars, 101)
	expectEqual(t, "regulars, once they have been back", b.totals().Rules[7].Regulars, 101)
}

const versionOnePolicy = `
groups: [{name: g, rate: 1/hour, burst: 1}]
rules:
  - {name: ban, match: {dport: 1}, per: src, rate: 1pps, burst: 1, ban: 1h}
  - {name: rfc2697, match: {dport: 2}, per: flow, rate: 1/hour, burst: 2, excess-burst: 2}
  - {name: rfc2698, match: {dport: 3}, per: [src-mac, vlan], rate: 1/hour, burst: 3, peak-rate: 2/hour, peak-burst: 5}
  - {name: bytes, match: {dport: 4}, rate: 500B/hour, burst: 450}
  - {name: fixed, match: {dport: 5}, per: dst, algorithm: fixed-window, window: 4h, rate: 1/hour}
  - {name: sliding, match: {dport: 6}, algorithm: sliding-window, window: 4h, rate: 1/hour}
  - {name: child, match: {dport: 7}, parent: g, rate: 9/hour, burst: 9, guarantee: 1/hour, guarantee-burst: 5}
  - {name: dns, rate: 1000pps, fair: src, remember: 1h}`

func versionOneSender(port uint16) wire {
	return wire{src: netip.MustParseAddr("2001:db8::1"), dport: port, tags: []uint16{7}, macs: []byte{2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2}, length: 100}
}
