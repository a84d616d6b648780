package e2e

import (
	"encoding/json"
	"net/netip"
	"strings"
	"testing"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

const subscribersOfATower = `
lists: [{name: unpaid}]
groups:
  - {name: site, rate: 1/hour, burst: 100}
  - {name: cap, rate: 1/hour, burst: 50, per: src, parent: site}
  - {name: elsewhere, rate: 1/hour}
rules:
  - {name: suspended, match: {src: "@unpaid"}, conform: drop}
  - {name: alice, description: Café 東京, match: {src: [192.0.2.1, "2001:db8::/56"]}, rate: 1/hour, burst: 3, parent: cap}
  - {name: bob, description: Smith, match: {src: [192.0.2.2, 192.0.2.3]}, rate: 1/hour, burst: 5, parent: cap}
  - {name: carol, description: Smith, match: {src-mac: "00:00:5e:00:53:01"}, rate: 1/hour, parent: elsewhere}`

func TestSupportCall(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.apply(subscribersOfATower)
	from := func(address string) testbed.UDP { return testbed.UDP{Src: netip.MustParseAddr(address)} }
	h.wantPassed(from("192.0.2.1"), 10, 3)
	h.wantPassed(from("192.0.2.2"), 10, 5)

	text := squeezed(h.ok("status --address 192.0.2.1").output())
	wantPhrases(t, text, "Café 東京", "alice 0pps 0% 0 of 3 src 192.0.2.1,2001:db8::/56, rate 1/hour", "cap 0pps - 47 of 50", "site 0pps 0% 92 of 100")
	if strings.Contains(text, "bob") || strings.Contains(text, "elsewhere") || strings.Contains(text, "suspended") {
		t.Errorf("others are shown too:\n%s", text)
	}
	h.ok("list add b0 unpaid 2001:db8::/32")
	for address, want := range map[string]string{"2001:DB8::7": "suspended alice cap site", "0000.5e00.5301": "carol elsewhere"} {
		var found []struct{ Levels []struct{ Name string } }
		must(t, json.Unmarshal([]byte(h.ok("status b0 --json --address "+address).output()), &found))
		var names []string
		for _, l := range found[0].Levels {
			names = append(names, l.Name)
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("%s has %q, want %q", address, got, want)
		}
	}
	h.policer("status --address 192.0.2.9").exits(1).remarks("b0 has no rule that names 192.0.2.9")
	h.policer("status --address alice").exits(2).remarks("give one IP address")

	for _, view := range []string{"status", "show b0", "flows b0", "top b0 --interval 100ms --count 1"} {
		p := policer(t, view+" --rule")
		p.Args = append(p.Args, "CAFE\u0301 東京")
		wantPhrases(t, h.run(p).exits(0).output(), "alice")
	}
	h.policer("status --rule smith").exits(1).remarks("several rules", "bob: Smith", "carol: Smith")
	h.policer("status --rule café").exits(1).remarks("alice: Café 東京")
	for typed, want := range map[string]string{
		"status --address 192.0.2.3": "192.0.2.3", "status b0 --rule Caf": "Café 東京", "set b0 alice --remove src=2": "src=2001:db8::/56", "set b0 alice --add dst-": "dst-mac=",
	} {
		wantPhrases(t, h.ok("__complete "+typed).output(), want+"\n")
	}

	// A new lease keeps the subscriber's empty bucket, and the old address is free of it.
	h.ok("set b0 alice --add src=192.0.2.7 --remove src=192.0.2.1")
	h.wantPassed(from("192.0.2.7"), 10, 0)
	h.wantPassed(from("192.0.2.1"), 10, 10)
	h.ok("set b0 alice --remove src=192.0.2.1").remarks("alice does not list src 192.0.2.1")
	h.ok("set b0 dave --src 192.0.2.3 --rate 1/hour").remarks("warning: src 192.0.2.3 of rule bob never matches, because the earlier rule dave")
}
