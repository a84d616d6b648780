package e2e

import (
	"encoding/json"
	"net/netip"
	"regexp"
	"testing"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

// banning refills in a few microseconds, so that only the ban can refuse a later packet.
// A frame larger than the burst earns it.
const banning = "set b0 web --proto udp --per src --rate 1gbit --burst 1000 --ban 10m"

func TestBanHoldsOnEveryHookUntilItIsReset(t *testing.T) {
	t.Parallel()
	at(t, allPlaces, func(t *testing.T, h *host) {
		h.ok(banning).remarks("forged")
		first, second := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")
		for _, source := range []netip.Addr{first, second} {
			h.wantPassed(testbed.UDP{Src: source}, 5, 5)
			h.wantPassed(testbed.UDP{Src: source, Length: 1200}, 1, 0)
			h.wantPassed(testbed.UDP{Src: source}, 5, 0)
		}
		h.ok("set b0 web --rate 2gbit")
		h.ok("set b0 other --proto tcp")

		var flows []struct {
			BannedFor int `json:"banned_for"`
		}
		must(t, json.Unmarshal([]byte(h.ok("flows b0 --json").output()), &flows))
		if len(flows) != 2 || flows[0].BannedFor > 600 || flows[0].BannedFor < 300 {
			t.Errorf("flows lists %+v, want two with nearly ten minutes left", flows)
		}
		wantPhrases(t, squeezed(h.ok("flows b0").output()), "web src 192.0.2.1 banned ")
		if page := h.scrape(binary); !regexp.MustCompile(`policer_banned_flows\{.*rule="web"\} 2\n`).MatchString(page) {
			t.Errorf("the metrics count no two bans:\n%s", page)
		}

		wantPhrases(t, h.ok("reset b0 web 192.0.2.1").output(), "lifted 1 ban")
		h.wantPassed(testbed.UDP{Src: first}, 5, 5)
		h.wantPassed(testbed.UDP{Src: second}, 5, 0)
		wantPhrases(t, h.ok("reset b0 web").output(), "lifted 1 ban")
		h.wantPassed(testbed.UDP{Src: second}, 5, 5)
	})
}

func TestResetNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.policer("reset b0 web").exits(1).remarks("no policer")
	h.ok("set b0 web --rate 1/hour --burst 3")
	drained := testbed.UDP{Src: h.newSource()}
	h.wantPassed(drained, 5, 3)
	h.policer("reset b0 wbe").exits(1).remarks(`"wbe"`)
	h.policer("reset b0").exits(2).remarks("RULE")
	h.policer("reset b0 web 192.0.2").exits(2).remarks("not an address")
	h.policer("reset b0 web 192.0.2.1").exits(2).remarks("no bucket for each address")
	h.wantPassed(drained, 5, 0)
	wantPhrases(t, h.ok("reset b0 web").output(), "refilled 1 bucket and lifted 0 bans")
	h.wantPassed(drained, 5, 3)
}

func TestBothEnginesReplayABan(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	small, large := testbed.From("192.0.2.1"), testbed.UDP{Src: netip.MustParseAddr("192.0.2.1"), Length: 1200}.Frame()
	rules := file(t, "rules: [{name: web, match: {proto: udp}, per: src, rate: 1gbit, burst: 1000, ban: 10m}]")
	capture := captureOf(t, small, large, small, testbed.From("192.0.2.2"))
	for _, engine := range []string{"kernel", "model"} {
		got := h.ok("replay --trace --engine " + engine + " " + rules + " " + capture).output()
		if want := "1 web conform pass\n2 web exceed drop\n3 web exceed drop\n4 web conform pass\n"; got != want {
			t.Errorf("the %s engine prints:\n%s", engine, got)
		}
	}
	h.ok("check "+rules).remarks("note: where sources can be forged", "web")
}
