package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

// get fetches a page from inside the host, and returns status 0 while nothing listens.
func (h *host) get(url string) (status int, page string) {
	dial := func(_ context.Context, network, address string) (conn net.Conn, err error) {
		err = h.namespace.Do(func() (err error) {
			conn, err = net.Dial(network, address)
			return err
		})
		return conn, err
	}
	client := http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}, Timeout: patience}
	response, err := client.Get(url)
	if err != nil {
		return 0, ""
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body) // a page that is cut short lacks what the caller awaits
	return response.StatusCode, string(text)
}

// awaitPage waits for a line of the page to match.
func (h *host) awaitPage(url, line string) {
	h.t.Helper()
	pattern := regexp.MustCompile("(?m)^" + line + "$")
	eventually(h.t, url+" has "+line, func() bool {
		_, page := h.get(url)
		return pattern.MatchString(page)
	})
}

const runAddress = "http://127.0.0.1:9876"

func fileApplied(device string, value int) string {
	return fmt.Sprintf(`policer_file_applied\{.*interface="%s".*\} %d`, device, value)
}

func (h *host) startRun(args string) *process {
	must(h.t, h.namespace.Edit("lo", h.namespace.Netlink.LinkSetUp))
	run := policer(h.t, "run "+args)
	must(h.t, h.namespace.Start(run.Cmd))
	return run
}

func (p *process) stop() *process {
	p.t.Helper()
	must(p.t, p.Process.Signal(syscall.SIGTERM))
	return p.ended(p.Wait()).exits(0)
}

func (h *host) awaitShown(hook, phrase string) {
	h.t.Helper()
	eventually(h.t, hook+" shows "+phrase, func() bool { return strings.Contains(h.policer("show "+hook).output(), phrase) })
}

func (h *host) wantHealth(want int) {
	h.t.Helper()
	if status, page := h.get(runAddress + "/healthz"); status != want {
		h.t.Errorf("/healthz answers %d %q, want %d", status, page, want)
	}
}

// project updates a folder as a kubelet does a ConfigMap's volume, and returns the file's path.
func project(t *testing.T, folder, text string) string {
	version := filepath.Dir(file(t, text))
	path := filepath.Join(folder, "policy.yaml")
	must(t, os.Symlink(version, filepath.Join(folder, "..data_tmp")))
	must(t, os.Rename(filepath.Join(folder, "..data_tmp"), filepath.Join(folder, "..data")))
	if _, err := os.Lstat(path); err != nil {
		must(t, os.Symlink("..data/policy.yaml", path))
	}
	return path
}

func hourly(burst int) string {
	return fmt.Sprintf("rules: [{name: web, match: {dport: 9000}, per: src, rate: 1/hour, burst: %d}]", burst)
}

func TestRunFollowsAProjectedFile(t *testing.T) {
	t.Parallel()
	h, folder := newHost(t), t.TempDir()
	path := project(t, folder, hourly(3))
	run := h.startRun("b0 " + path)
	h.awaitPage(runAddress+"/metrics", fileApplied("b0", 1))
	drained := testbed.UDP{Src: h.newSource()}
	h.wantPassed(drained, 10, 3)
	wantLimitKept := func() {
		t.Helper()
		h.wantPassed(drained, 10, 0)
		h.wantPassed(testbed.UDP{Src: h.newSource()}, 10, 5)
	}

	project(t, folder, hourly(5))
	h.awaitShown("b0", "burst: 5")
	wantLimitKept()

	project(t, folder, "rules: [{name: web, brust: 7}]")
	h.awaitPage(runAddress+"/metrics", fileApplied("b0", 0))
	h.wantHealth(http.StatusOK)
	if log := run.stop().stderr.String(); strings.Count(log, "brust") != 1 {
		t.Errorf("want the fault told once:\n%s", log)
	}
	wantLimitKept()

	run = h.startRun("b0 " + path)
	h.awaitPage(runAddress+"/metrics", fileApplied("b0", 0))
	wantLimitKept()
	project(t, folder, hourly(5))
	h.awaitPage(runAddress+"/metrics", fileApplied("b0", 1))
	wantLimitKept()

	h.ok("detach b0")
	h.wantHealth(http.StatusServiceUnavailable)
	must(t, run.Process.Signal(syscall.SIGHUP))
	h.awaitShown("b0", "burst: 5")
	run.stop()
}

func (h *host) ip(args string) {
	h.t.Helper()
	h.run(command(h.t, "ip "+args)).exits(0)
}

func TestRunGivesANewDeviceTheLastGoodPolicy(t *testing.T) {
	t.Parallel()
	h, path := newHost(t), file(t, hourly(3))
	run := h.startRun("late " + path)
	h.awaitPage(runAddress+"/metrics", `policer_attached\{.*interface="late".*\} 0`)
	h.wantHealth(http.StatusServiceUnavailable)
	h.ip("link add late type veth")
	h.awaitShown("late", "burst: 3")

	// The file is valid, and only the device refuses it.
	must(t, os.WriteFile(path, []byte("rules: [{name: web, rate: 1mbit, exceed: delay}]"), 0o644))
	h.awaitPage(runAddress+"/metrics", fileApplied("late", 0))
	h.ip("link delete late")
	h.ip("link add late type veth")
	h.awaitShown("late", "burst: 3")
	run.stop().remarks(`no device "late"`, "delay")
}

func TestRunFollowsTheDefaultRoute(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.ip("link add spare type veth")
	h.ip("link set spare up")
	h.ip("route add 192.0.2.0/24 dev spare")
	h.ip("route add default dev b0 metric 20")
	const lists = "lists: [{name: typed}, {name: fed, file: fed.txt}]\n"
	path := file(t, lists+hourly(3))
	feed := func(entry string) {
		must(t, os.WriteFile(filepath.Join(filepath.Dir(path), "fed.txt"), []byte(entry), 0o644))
	}
	feed("192.0.2.1")
	run := h.startRun("default --own-metrics " + path)
	h.awaitPage(runAddress+"/metrics", fileApplied("b0", 1))
	h.ok("attach lo")
	if _, page := h.get(runAddress + "/metrics"); strings.Contains(page, `"lo"`) {
		t.Errorf("--own-metrics serves another device's:\n%s", page)
	}
	h.policer("run b0 " + file(t, hourly(9))).exits(1).remarks("address already in use")
	h.wantPassed(testbed.UDP{Src: h.newSource()}, 10, 3)

	h.ok("list add b0 typed 192.0.2.2")
	h.ok("list add b0 fed 192.0.2.3")
	h.ok("list add b0 fed 192.0.2.4 --for 1h")
	wantMoved := func(from, to, entries string) {
		t.Helper()
		eventually(t, from+" has no policer", func() bool { return !h.policer("show " + from).ProcessState.Success() })
		got := h.ok("list show "+to+" typed").output() + h.ok("list show "+to+" fed").output()
		// A timed entry has more on its line.
		if !regexp.MustCompile(`^192.0.2.2\n` + entries + `192.0.2.4\s.*\d.*\n$`).MatchString(got) {
			t.Errorf("%s has the entries:\n%s", to, got)
		}
		h.ok("show lo")
	}
	h.ip("route add default dev spare metric 10")
	h.awaitPage(runAddress+"/metrics", fileApplied("spare", 1))
	wantMoved("b0", "spare", `192.0.2.1\n192.0.2.3\n`)
	run.stop()

	h.ip("route delete default dev spare")
	feed("192.0.2.0")
	run = h.startRun("default " + path)
	wantMoved("spare", "b0", `192.0.2.0\n`)
	run.stop()

	h.ip("route add default dev spare metric 10")
	feed("nonsense")
	run = h.startRun("default " + path)
	wantMoved("b0", "spare", `192.0.2.0\n`)
	run.stop().remarks("nonsense")
}

func TestRunGivesEachMatchingDeviceAPolicer(t *testing.T) {
	t.Parallel()
	h, shared := newHost(t), file(t, hourly(3))
	h.ip("tuntap add vnet9 mode tap")
	run := h.startRun(fmt.Sprintf("vnet* %[1]s b[!1] %[1]s ppp*:egress %[1]s vnet9 %[2]s", shared, file(t, hourly(9))))
	h.awaitPage(runAddress+"/metrics", fileApplied("b0", 1))
	h.awaitPage(runAddress+"/metrics", fileApplied(`ppp\*`, 1))
	h.awaitShown("vnet9", "burst: 9")
	h.wantPassed(testbed.UDP{Src: h.newSource()}, 10, 3)
	h.wantHealth(http.StatusOK)

	for _, device := range []string{"vnet0 mode tap", "ppp0 mode tun", "other mode tap"} {
		h.ip("tuntap add " + device)
	}
	h.awaitShown("vnet0", "burst: 3")
	h.awaitShown("ppp0:egress", "burst: 3")
	must(t, os.WriteFile(shared, []byte(hourly(5)), 0o644))
	for _, hook := range []string{"b0", "vnet0", "ppp0:egress"} {
		h.awaitShown(hook, "burst: 5")
	}
	h.wantPolicers(4)
	h.awaitShown("vnet9", "burst: 9")

	must(t, os.WriteFile(shared, []byte("rules: [{name: web, brust: 7}]"), 0o644))
	h.awaitPage(runAddress+"/metrics", fileApplied("vnet0", 0))
	h.ip("link delete vnet0")
	h.ip("link set other name vnet1")
	h.awaitShown("vnet1", "burst: 5")
	h.wantHealth(http.StatusOK)
	if _, page := h.get(runAddress + "/metrics"); strings.Contains(page, "vnet0") {
		t.Errorf("a device that has gone still has series:\n%s", page)
	}
	h.ok("detach vnet1")
	h.wantHealth(http.StatusServiceUnavailable)
	if log := run.stop().stderr.String(); strings.Count(log, "brust") != 1 {
		t.Errorf("want the fault told once:\n%s", log)
	}
	wantPhrases(t, run.output(), "ppp0:egress:\n+ ")
}

func TestRunRefusesWrongPairs(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	for args, phrase := range map[string]string{
		"":                  "missing DEV and FILE",
		"b0 a vnet*":        "missing FILE",
		"b0 a vnet* -":      "standard input",
		"b0 a b0:ingress b": "given twice",
		"vnet[ a":           "no pattern",
		"vnet*:out a":       "no pattern",
	} {
		h.policer("run " + args).exits(2).remarks(phrase)
	}
}
