//go:build guest

package e2e

import (
	"os"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/pods"
)

func TestDelAfterAKilledAddLeavesNoFQ(t *testing.T) {
	const limit = `"ingressRate": 10000000`
	n := newNode(t, "bridge")
	pod := n.addPod(pods.Bandwidth{})
	hasFQ := func() bool {
		all, err := n.namespace.Netlink.QdiscList(n.on(pod).link())
		must(t, err)
		return slices.ContainsFunc(all, func(q netlink.Qdisc) bool { return q.Type() == "fq" })
	}
	n.interceptProcess(n.plugin("ADD", pod, "eth0", limit), func(p *os.Process, _ call) unix.Errno {
		if !hasFQ() {
			return 0
		}
		_ = p.Kill()
		return unix.EINTR
	}).exits(-1)
	n.wantPolicers(0)
	if n.run(n.plugin("DEL", pod, "eth0", limit)).exits(0); hasFQ() {
		t.Error("DEL has left fq")
	}
}
