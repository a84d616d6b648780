package e2e

import (
	"net/netip"
	"testing"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

func TestSetTellsOfARuleThatTakesItsPacketsAndFirstMendsIt(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	blocked := testbed.UDP{Src: netip.MustParseAddr("192.0.2.7")}
	h.ok("set b0 web --proto udp --dport 9000 --rate 1mpps")
	h.ok("set b0 block --src 192.0.2.7 --conform drop").remarks("warning: rule block drops", "web", "--first")
	h.ok("check "+file(t, h.shown())).remarks("rule block drops", "web")
	h.wantPassed(blocked, 5, 5)

	if said := h.ok("set b0 block --existing --first").stderr.String(); said != "" {
		t.Errorf("set --first says: %s", said)
	}
	h.wantPassed(blocked, 5, 0)
	h.ok("set b0 ssh --proto tcp --dport 22 --rate 1mpps").remarks("note: the earlier rule block takes", "--first")
}

func TestLoweredGroupNamesTheRuleThatItHoldsBack(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.apply("groups: [{name: site, rate: 100mbit}]\nrules: [{name: plan, rate: 50mbit, parent: site}]")
	h.ok("set b0 site --rate 20mbit").remarks("plan can never reach", "site")
}

func TestGuardedEditsChangeNothing(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.policer("set b0 web --existing --rate 1pps").exits(1).remarks(`"web"`)
	h.wantShown(noPolicer)

	h.apply(firstPolicy)
	before, short := h.shown(), file(t, "rules: [{name: web}]")
	h.policer("set b0 wbe --existing --rate 1pps").exits(1).remarks(`"wbe"`)
	for _, flags := range []string{"", "--dry-run", "--confirm 1h"} {
		h.policer("apply b0 --max-removed 1 "+short+" "+flags).exits(1).remarks("2 rules (api and old)", "allows 1")
	}
	h.policer("apply b0 --max-removed -1 " + short).exits(2)
	h.wantShown(before)
	wantPhrases(t, h.ok("apply b0 --max-removed 2 "+short).output(), "- rule api")
}
