package e2e

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/bedtest"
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

// holding runs the binary as root, with these capabilities and no others.
func (h *host) holding(capabilities []string, args string) *process {
	h.t.Helper()
	set := strings.Join(append([]string{"-all"}, capabilities...), ",+")
	return h.run(command(h.t, "setpriv --bounding-set "+set+" "+binary+" "+args))
}

func TestEachCommandNeedsExactlyItsCapabilities(t *testing.T) {
	t.Parallel()
	notWhenShort(t)
	bedtest.Need(t, "setpriv")
	h, policy := newHost(t), file(t, firstPolicy)
	reading, writing := []string{"sys_admin"}, []string{"sys_admin", "net_admin"}
	for _, c := range []struct {
		args  string
		needs []string
	}{
		{"check " + policy, nil},
		{"attach b0", writing},
		{threeEach, writing},
		{"reset b0 web", writing},
		{"set b0 block --src @blocked --conform drop", writing},
		{"list add b0 blocked 192.0.2.9", writing},
		{"list show b0 blocked", reading},
		{"delete b0 web", writing},
		{"apply b0 --dry-run " + policy, writing},
		{"apply b0 --confirm 1h " + policy, writing},
		{"confirm b0", writing},
		{"show b0", reading},
		{"status", reading},
		{"flows b0", reading},
		{"top b0 --count 1", reading},
		{"detach b0", writing},
		{"demo", []string{"sys_admin", "net_admin", "net_raw"}},
	} {
		for i := range c.needs {
			h.holding(slices.Delete(slices.Clone(c.needs), i, i+1), c.args).exits(1).remarks("root")
		}
		h.holding(c.needs, c.args).exits(0)
	}
}

func TestUnitsGrantEnoughCapabilities(t *testing.T) {
	t.Parallel()
	notWhenShort(t)
	bedtest.Need(t, "setpriv")
	h := newHost(t)
	grantedBy := func(unit string) []string {
		text, err := os.ReadFile("../packaging/" + unit)
		must(t, err)
		granted := regexp.MustCompile(`CapabilityBoundingSet=(.*)`).FindStringSubmatch(string(text))[1]
		return strings.Fields(strings.ReplaceAll(strings.ToLower(granted), "cap_", ""))
	}
	h.holding(grantedBy("policer@.service"), "apply b0 "+file(t, firstPolicy)).exits(0)
	h.wantThreeEach()
	for _, args := range []string{"status", "flows b0"} {
		wantPhrases(t, h.holding(grantedBy("policer-metrics.service"), args).exits(0).output(), "web")
	}
	h.holding(grantedBy("policer@.service"), "detach b0").exits(0)
	h.wantShown(noPolicer)
}
