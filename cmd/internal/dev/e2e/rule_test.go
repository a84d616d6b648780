package e2e

import (
	"strings"
	"testing"
)

func TestCountersSayWhichLevelRefused(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.apply(twoLevels)
	h.overrunTwoLevels()
	wantPhrases(t, squeezed(h.ok("status b0").output()), "OVER LIMIT BY SELF BY GROUP", "80.0% 7 9")
	wantPhrases(t, h.ok("status b0 --json").output(), `"refused_by_self":{"packets":7,"bytes":448}`, `"refused_by_group":{"packets":9,"bytes":9000}`)
	wantPhrases(t, h.ok("top b0 --interval 100ms --count 1").output(), "BY GROUP")
}

func TestViewsOfOneRuleOrGroup(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.apply(twoLevels)
	h.overrunTwoLevels()
	h.ok("set b0 uplink --group --rate 1gbit")
	h.ok("set b0 total --parent uplink")
	for _, view := range []string{"status b0", "status --json", "show b0", "top b0 --interval 100ms --count 1"} {
		for rule, want := range map[string]string{"block": "block", "uplink": "web total uplink"} {
			text := h.ok(view + " --rule " + rule).output()
			for _, name := range []string{"block", "web", "total", "uplink", "(no rule)"} {
				if strings.Contains(text, name) != strings.Contains(want, name) {
					t.Errorf("%s --rule %s, of %s:\n%s", view, rule, name, text)
				}
			}
			if rule == "uplink" && !strings.HasPrefix(view, "top") {
				wantPhrases(t, text, "Café 東京")
			}
		}
		h.policer(view + " --rule wbe").exits(1).remarks(`"wbe"`)
	}
	if got := h.statuses("b0 --rule web")[0]; len(got.Groups) != 0 || len(got.Rules) != 1 || got.Rules[0].Dropped.Packets != 16 {
		t.Errorf("got %+v, want web's 16 drops alone", got)
	}
}
