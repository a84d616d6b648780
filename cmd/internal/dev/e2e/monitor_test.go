package e2e

import (
	"encoding/json"
	"io"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

// watchedHost has refused 17 packets of one source and 2 of another, and none of a third.
func watchedHost(t *testing.T) *host {
	h := newHost(t)
	h.apply(`
rules:
  - {name: web, match: {dport: 9000}, per: src, rate: 1/hour, burst: 3}
  - {name: idle, match: {dport: 1}, rate: 1mbit}`)
	for source, offered := range map[string]int{"192.0.2.1": 1, "192.0.2.9": 20, "2001:db8::1": 5} {
		h.wantPassed(testbed.UDP{Src: netip.MustParseAddr(source)}, offered, min(offered, 3))
	}
	return h
}

func squeezed(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestStatusReadsAtAGlance(t *testing.T) {
	h := watchedHost(t)
	wantPhrases(t, squeezed(h.ok("status").output()),
		"b0: native mode, 2 rules", "web 1/hour per src 7 448 B 19 1.22 kB 73.1%", "! no packet has matched idle")
	wantPhrases(t, h.ok("status --json").output(), `"groups":[]`, `"dropped":{"packets":19,"bytes":1216}`)

	h.ok("detach b0")
	wantPhrases(t, h.ok("status b0").output(), "b0 has no policer")
	if got := h.ok("status b0 --json").output(); got != "[]\n" {
		t.Errorf("got %q, want an empty list", got)
	}
	h.policer("status b7").exits(1).remarks("b7")
}

func TestRemarksOnWhatThePolicyTextLeavesOut(t *testing.T) {
	h := watchedHost(t)
	saved := file(t, h.ok("show b0").output())
	wantPhrases(t, h.ok("apply b0 --max-flows 1000 "+saved).output(), "~ --max-flows: 65536 -> 1000")
	wantPhrases(t, h.ok("apply b0 --max-flows 1000 "+saved).output(), "no changes")
	h.ok("show b0").remarks("--max-flows 1000")
	h.ok("set b0 wbe --rate 2/hour").remarks("wbe is a new rule with no match")
}

func TestCompletionOffersTheDevicesNames(t *testing.T) {
	h := watchedHost(t)
	h.ok("set b0 whole --group --rate 1gbit")
	for typed, want := range map[string]string{
		"show b": "b0", "delete b0 w": "web whole", "set b0 x --before w": "web", "set b0 x --parent w": "whole", "flows b0 --rule i": "idle",
	} {
		if got := squeezed(h.ok("__complete " + typed).output()); got != want+" :4" {
			t.Errorf("%s: got %q, want %q", typed, got, want)
		}
	}
}

func TestFlowsListsTheMostRefusedFirst(t *testing.T) {
	h := watchedHost(t)
	type flow struct {
		Rule            string
		Key             map[string]string
		Tokens, Refused int
	}
	want := []flow{
		{"web", map[string]string{"src": "192.0.2.9"}, 0, 17},
		{"web", map[string]string{"src": "2001:db8::/64"}, 0, 2},
		{"web", map[string]string{"src": "192.0.2.1"}, 2, 0},
	}
	for flags, length := range map[string]int{"": 3, "--rule web --limit 2": 2, "--rule idle": 0} {
		var got []flow
		must(t, json.Unmarshal([]byte(h.ok("flows b0 --json "+flags).output()), &got))
		if !slices.EqualFunc(got, want[:length], func(a, b flow) bool { return reflect.DeepEqual(a, b) }) {
			t.Errorf("flows %s: got %v, want %v", flags, got, want[:length])
		}
	}
	wantPhrases(t, squeezed(h.ok("flows b0 --limit 1").remarks("1 of 3 flows").output()), "web src 192.0.2.9 0 17")
	h.policer("flows b0 --rule wbe").exits(1).remarks(`"wbe"`)
	h.policer("flows b0 --limit -1").exits(2).remarks("-1")
}

func TestTopPrintsPlainSnapshotsIntoAPipe(t *testing.T) {
	h := watchedHost(t)
	text := h.ok("top b0 --interval 100ms --count 2").output()
	wantPhrases(t, squeezed(text), "web 1/hour per src 0 - 0 0 <1%", "web src 192.0.2.9 0 17")
	if strings.Count(text, "b0: native mode") != 2 || strings.Contains(text, "\x1b") {
		t.Errorf("want two snapshots without escape sequences:\n%q", text)
	}
	h.policer("top b0 --interval 0").exits(2).remarks("100ms")
	h.ok("detach b0")
	h.policer("top b0").exits(1).remarks("no policer")
}

func TestMetricsServesOnLoopbackUntilStopped(t *testing.T) {
	h := watchedHost(t)
	must(t, h.namespace.Edit("lo", h.namespace.Netlink.LinkSetUp))
	server := policer(t, "metrics --expect b1")
	must(t, h.namespace.Start(server.Cmd))
	var conn net.Conn
	eventually(t, "metrics listens", func() bool {
		return h.namespace.Do(func() (err error) {
			conn, err = net.Dial("tcp", "127.0.0.1:9876")
			return err
		}) == nil
	})
	defer conn.Close()
	_, err := io.WriteString(conn, "GET /metrics HTTP/1.0\r\n\r\n")
	must(t, err)
	page, err := io.ReadAll(conn)
	must(t, err)
	wantPhrases(t, string(page),
		`policer_packets_total{direction="ingress",interface="b0",outcome="exceed",rule="web"} 19`, `policer_attached{direction="ingress",interface="b1"} 0`)

	h.policer("metrics").exits(1).remarks("address already in use")
	h.policer("metrics --listen 9876").exits(2).remarks("127.0.0.1:9876")
	must(t, server.Process.Signal(syscall.SIGTERM))
	server.ended(server.Wait()).exits(0)
}
