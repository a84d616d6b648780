package metrics

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/bedtest"
	"github.com/xdp-policer/policer/cmd/internal/status"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

const everyMetric = `
lists: [{name: blocked, file: testdata/blocked.txt}]
groups:
  - {name: nets, per: src/24/48, rate: 1kpps, parent: uplink}
  - {name: uplink, rate: 1gbit}
rules:
  - {name: web, match: {dport: 9000}, per: src, max-flows: 1000, rate: 1/hour, burst: 3, parent: nets, conform: dscp af11}
  - {name: two, match: {dport: 1}, rate: 8mbit, peak-rate: 16mbit, guarantee: 1mbit, parent: uplink}
  - {name: one, match: {dport: 2}, rate: 10pps, excess-burst: 2s}
  - {name: bans, match: {dport: 4}, per: src, max-flows: 10, rate: 1pps, ban: 1m}
  - {name: window, match: {dport: 3}, rate: 10pps, algorithm: fixed-window, window: 1s}
  - {name: fair, match: {dport: 53}, rate: 1kpps, fair: src, remember: 1h}
`

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func apply(t *testing.T, bed *testbed.Bed, text string) {
	t.Helper()
	p, err := policy.Parse("test", strings.NewReader(text))
	must(t, err)
	must(t, bed.Inside.Do(func() error {
		_, err := loader.Apply(testbed.Device, p, loader.Options{})
		return err
	}))
}

// policed returns a bed on which 3 of 20 packets have passed, and an exporter that looks into it.
func policed(t *testing.T) (*testbed.Bed, Exporter) {
	bed := bedtest.New(t)
	apply(t, bed, everyMetric)
	must(t, bed.Send(slices.Repeat([][]byte{testbed.From("192.0.2.1")}, 20)...))
	_, err := bedtest.Receive(t, bed).Settled()
	must(t, err)
	return bed, Exporter{
		devices: func() (devices []string, err error) {
			err = bed.Inside.Do(func() error { devices, err = loader.Devices(); return err })
			return devices, err
		},
		read: func(device string, take func(*status.Status)) error {
			return bed.Inside.Do(func() error { return status.ReadInParts(device, take) })
		},
		Failed: func(err error) { t.Error(err) },
	}
}

func scrape(t *testing.T, c Exporter, want ...string) string {
	t.Helper()
	response := httptest.NewRecorder()
	c.Handler().ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	text := response.Body.String()
	for _, line := range want {
		if !strings.Contains(text, "\npolicer_"+line+"\n") {
			t.Errorf("want policer_%s in:\n%.20000s", line, text)
		}
	}
	return text
}

func TestValuesHoldAcrossSwapsAndDetach(t *testing.T) {
	bed, c := policed(t)
	c.Expected = []string{testbed.Device}
	counters := []string{
		`packets_total{direction="ingress",interface="b0",outcome="conform",rule="web"} 3`,
		`bytes_total{direction="ingress",interface="b0",outcome="exceed",rule="web"} 1088`,
		`dropped_packets_total{direction="ingress",interface="b0",rule="web"} 17`,
		`refused_packets_total{by="self",direction="ingress",interface="b0",rule="web"} 17`,
		`refused_packets_total{by="group",direction="ingress",interface="b0",rule="web"} 0`,
		`marked_packets_total{direction="ingress",interface="b0",rule="web"} 3`,
		`flows{direction="ingress",interface="b0",rule="web"} 1`,
		`max_flows{direction="ingress",interface="b0",rule="web"} 1000`,
	}
	scrape(t, c, append(counters,
		`attached{direction="ingress",interface="b0"} 1`,
		`info{direction="ingress",interface="b0",mode="native"} 1`,
		`list_entries{direction="ingress",interface="b0",list="blocked"} 2`,
		`group_packets_total{direction="ingress",group="uplink",interface="b0",outcome="conform"} 3`,
		`rate_bytes_per_second{bucket="peak",direction="ingress",interface="b0",rule="two"} 2e+06`,
		`burst_bytes{bucket="committed",direction="ingress",interface="b0",rule="two"} 250000`,
		`burst_packets{bucket="excess",direction="ingress",interface="b0",rule="one"} 20`,
		`regulars_full{direction="ingress",interface="b0",rule="fair"} 0`,
		`window_seconds{direction="ingress",interface="b0",rule="window"} 1`)...)

	apply(t, bed, strings.Replace(everyMetric, "rules:", "rules:\n  - {name: first, match: {dport: 4}}", 1))
	scrape(t, c, append(counters, `packets_total{direction="ingress",interface="b0",outcome="conform",rule="first"} 0`)...)

	must(t, bed.Inside.Do(func() error { return loader.Detach(testbed.Device) }))
	if text := scrape(t, c, `attached{direction="ingress",interface="b0"} 0`); strings.Contains(text, "web") {
		t.Errorf("a detached policer still has series:\n%s", text)
	}
}

func TestRulesChoosesWhichHaveSeries(t *testing.T) {
	_, c := policed(t)
	for rules, want := range map[Rules][2]bool{AllRules: {true, true}, ActiveRules: {true, false}, NoRules: {false, false}} {
		c.Rules = rules
		text := scrape(t, c, `group_parent_info{direction="ingress",group="nets",interface="b0",parent="uplink"} 1`)
		busy := strings.Contains(text, `parent_info{direction="ingress",interface="b0",parent="nets",rule="web"} 1`)
		if got := [2]bool{busy, strings.Contains(text, `rule="two"`)}; got != want {
			t.Errorf("%s: the busy and the idle rule have series: %v, want %v", rules, got, want)
		}
	}
}

func TestALargePolicyIsServedWhole(t *testing.T) {
	const rules = 9000
	bed, c := policed(t)
	var text strings.Builder
	for i := range rules {
		fmt.Fprintf(&text, "  - {name: r%d, match: {dport: %d}, rate: %dpps, parent: uplink}\n", i, 10_000+i, 1+i%7)
	}
	apply(t, bed, strings.Replace(everyMetric, "rules:\n", "rules:\n"+text.String(), 1))
	served := scrape(t, c, `rate_packets_per_second{bucket="committed",direction="ingress",interface="b0",rule="r8999"} 5`,
		`dropped_packets_total{direction="ingress",interface="b0",rule="web"} 17`, `flows{direction="ingress",interface="b0",rule="web"} 1`,
		`group_packets_total{direction="ingress",group="uplink",interface="b0",outcome="conform"} 3`)
	_, others, _ := strings.Cut(everyMetric, "rules:")
	if got, want := strings.Count(served, "\npolicer_dropped_packets_total{"), rules+strings.Count(others, "name:"); got != want {
		t.Errorf("%d rules have a series, want %d", got, want)
	}
}

func TestEachHookIsExpectedOnItsOwn(t *testing.T) {
	_, c := policed(t)
	c.Expected = []string{"b0:ingress", "b0"}
	c.Files = func() []File { return []File{{Hook: "b0:egress"}, {Hook: "tap*", Applied: true, Vacant: true}} }
	text := scrape(t, c, `attached{direction="ingress",interface="b0"} 1`, `attached{direction="egress",interface="b0"} 0`,
		`file_applied{direction="egress",interface="b0"} 0`+"\n"+`policer_file_applied{direction="ingress",interface="tap*"} 1`)
	if n := strings.Count(text, "\npolicer_attached{"); n != 2 {
		t.Errorf("%d hooks, want 2:\n%s", n, text)
	}
}

func TestOddAndUnreadableDevicesHideNoOther(t *testing.T) {
	var failures int
	c := Exporter{
		devices: func() ([]string, error) { return []string{"a\xff", "a\xfe", `q"\`, "newer", "gone"}, nil },
		read: func(device string, take func(*status.Status)) error {
			take(&status.Status{Policy: &policy.Policy{}, Memory: 7})
			return map[string]error{"newer": errors.New("a newer layout"), "gone": loader.ErrNotAttached}[device]
		},
		Failed: func(error) { failures++ },
	}
	text := scrape(t, c, `memory_bytes{direction="ingress",interface="hex:61ff"} 7`, `memory_bytes{direction="ingress",interface="hex:61fe"} 7`,
		`memory_bytes{direction="ingress",interface="q\"\\"} 7`, `read_failed{direction="ingress",interface="newer"} 1`)
	if failures != 1 || strings.Contains(text, "gone") {
		t.Errorf("%d failures, want 1 and no word of the device that is gone:\n%s", failures, text)
	}
}

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	bedtest.Need(t, "promtool")
	cmd := exec.Command("promtool", args...)
	cmd.Stdin = strings.NewReader(input)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%s: %v\n%s", cmd, err, out)
	}
}

func TestPromtoolAcceptsTheMetrics(t *testing.T) {
	_, c := policed(t)
	promtool(t, scrape(t, c, `attached{direction="ingress",interface="b0"} 1`), "check", "metrics")
}

func TestAlerts(t *testing.T) {
	promtool(t, "", "check", "rules", "alerts.yaml")
	promtool(t, "", "test", "rules", "testdata/alerts_test.yaml")
}

func contents(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func save(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file.yaml")
	must(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func TestFilesNameOnlyMetricsThatExist(t *testing.T) {
	served := allSamples(t)
	for _, path := range []string{"dashboard.json", "alerts.yaml", "../../../docs/monitoring.md"} {
		names := regexp.MustCompile(`\bpolicer_[a-z_]*[a-z]\b`).FindAllString(contents(t, path), -1)
		if len(names) == 0 {
			t.Errorf("%s names no metric", path)
		}
		for _, name := range names {
			if !strings.Contains(served, "\n"+name+"{") {
				t.Errorf("%s names %s, which is not served", path, name)
			}
		}
	}
}

func TestPrometheusScrapes(t *testing.T) {
	bedtest.Need(t, "prometheus", "promtool")
	bed, c := policed(t)
	must(t, bed.Inside.Edit("lo", bed.Inside.Netlink.LinkSetUp))
	var listener net.Listener
	must(t, bed.Inside.Do(func() (err error) {
		listener, err = net.Listen("tcp", "127.0.0.1:0")
		return err
	}))
	served := make(chan error)
	go func() { served <- Serve(t.Context(), listener, c.Handler()) }()
	t.Cleanup(func() { must(t, <-served) })

	config := fmt.Sprintf("scrape_configs: [{job_name: policer, scrape_interval: 1s, static_configs: [{targets: [%q]}]}]", listener.Addr())
	const address = "127.0.0.1:9090"
	server := exec.CommandContext(t.Context(), "prometheus",
		"--config.file", save(t, config), "--storage.tsdb.path", t.TempDir(), "--web.listen-address", address)
	must(t, bed.Inside.Start(server))
	t.Cleanup(func() { _ = server.Wait() })

	var answer strings.Builder
	for start := time.Now(); !strings.Contains(answer.String(), "=> 20 @"); time.Sleep(250 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			t.Fatalf("Prometheus does not count 20 packets: %s", &answer)
		}
		answer.Reset()
		query := exec.Command("promtool", "query", "instant", "http://"+address, `sum(policer_packets_total{outcome!="unmatched"})`)
		query.Stdout, query.Stderr = &answer, io.Discard
		_ = bed.Inside.Run(query) // It fails until the server is up.
	}
}
