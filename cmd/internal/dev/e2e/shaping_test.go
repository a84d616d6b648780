package e2e

import (
	"strings"
	"testing"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/bedtest"
)

func TestShapingIsRefusedWhereNothingHoldsThePackets(t *testing.T) {
	t.Parallel()
	bedtest.Need(t, "tc")
	h := newHost(t)
	const rule = " plan --rate 1mbit --exceed delay"
	h.policer("set b0"+rule).exits(1).remarks("cannot shape", "egress of the next device", "IFB").saysOneLine()

	h.run(command(t, "tc qdisc add dev b0 root handle 7: pfifo")).exits(0)
	h.policer("set b0:egress"+rule).exits(1).remarks("cannot shape", "pfifo 7:").saysOneLine()
	h.ok("detach b0:egress")
	wantPhrases(t, h.run(command(t, "tc qdisc show dev b0")).output(), "pfifo 7:")

	hasFQ := h.run(command(t, "tc qdisc replace dev b0 root handle 8: fq")).ProcessState.Success()
	h.run(command(t, "tc qdisc del dev b0 root")).exits(0)
	if hasFQ {
		h.ok("set b0:egress" + rule).remarks("installed the fq qdisc")
		h.ok("delete b0:egress plan").remarks("put back the default qdisc")
	} else {
		h.policer("set b0:egress"+rule).exits(1).remarks("cannot shape", "sch_fq").saysOneLine()
		h.policer("apply --dry-run b0:egress " + file(t, "rules: [{name: a, rate: 1mbit, exceed: delay}]")).exits(1).remarks("sch_fq")
		h.policer("show b0:egress").exits(1).remarks("no policer")
	}
	if left := h.run(command(t, "tc qdisc show dev b0 root")).output(); !strings.Contains(left, "noqueue") {
		t.Errorf("b0 is left with %s", left)
	}
}
