package e2e

import (
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/xdp-policer/policer/cmd/internal/testbed/bedtest"
)

func (h *host) asNobody(args string) *process {
	h.t.Helper()
	const nobody = 65534
	p := policer(h.t, args)
	p.Dir, p.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	return h.run(p)
}

func TestMissingPrivilegesAreNamed(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.asNobody("attach b0").exits(1).remarks("root").saysOneLine()
	h.ok(threeEach)
	for _, args := range []string{"set b0 web --burst 9", "delete b0 web", "detach b0", "show b0", "status", "flows b0", "demo"} {
		p := h.asNobody(args).exits(1).remarks("root")
		p.saysOneLine()
		if strings.Contains(p.stderr.String(), "MEMLOCK") {
			t.Errorf("%s blames MEMLOCK: %s", args, &p.stderr)
		}
	}
	h.wantThreeEach()
}

func TestUnitsGrantEnoughCapabilities(t *testing.T) {
	t.Parallel()
	if testing.Short() {
		t.Skip("needs the source tree")
	}
	bedtest.Need(t, "setpriv")
	h := newHost(t)
	within := func(unit string) string {
		text, err := os.ReadFile("../packaging/" + unit)
		must(t, err)
		granted := regexp.MustCompile(`CapabilityBoundingSet=(.*)`).FindStringSubmatch(string(text))[1]
		return "setpriv --bounding-set -all" + strings.NewReplacer("cap_", ",+", " ", "").Replace(strings.ToLower(granted)) + " " + binary
	}
	h.run(command(t, within("policer@.service")+" apply b0 "+file(t, firstPolicy))).exits(0)
	h.wantThreeEach()
	for _, args := range []string{" status", " flows b0"} {
		wantPhrases(t, h.run(command(t, within("policer-metrics.service")+args)).exits(0).output(), "web")
	}
	h.run(command(t, within("policer@.service")+" detach b0")).exits(0)
	h.wantShown(noPolicer)
}
