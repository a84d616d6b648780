package e2e

import (
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/pods"
)

// newShortcut is a program that hands every IPv4 packet straight to the far end of a veth.
func newShortcut(t *testing.T, veth int) neighbour {
	const skbProtocol, ipv4, accept = 16, unix.ETH_P_IP >> 8, 0
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: otherTool, Type: ebpf.SchedCLS, Instructions: asm.Instructions{
		asm.LoadMem(asm.R0, asm.R1, skbProtocol, asm.Word),
		asm.JNE.Imm(asm.R0, ipv4, "accept"),
		asm.Mov.Imm(asm.R1, int32(veth)), asm.Mov.Imm(asm.R2, 0), asm.FnRedirectPeer.Call(), asm.Return(),
		asm.Mov.Imm(asm.R0, accept).WithSymbol("accept"), asm.Return(),
	}})
	must(t, err)
	t.Cleanup(func() { program.Close() })
	return neighbour{Program: program}
}

func (n *node) on(pod *pods.Pod) *host {
	return &host{t: n.t, namespace: n.namespace, device: pod.Veth}
}

func TestDownloadThatSkipsTheHostsVethIsLimited(t *testing.T) {
	t.Parallel()
	for _, join := range waysToJoin(t) {
		n := newNode(t, "bridge", pods.Chained("policer-cni"))
		sender, pod := n.addPod(pods.Annotated(0, 1e9)), n.addPod(pods.Annotated(8, 0))
		inside := &host{t: t, namespace: pod.Namespace}
		inside.wantPolicers(0)

		must(t, join(n.on(sender), newShortcut(t, n.on(pod).link().Attrs().Index), false))
		wantError(t, pod.Check(t.Context()), sender.Veth+" may hand straight to the container is not limited")
		must(t, pod.AddLast(t.Context()))
		must(t, pod.Check(t.Context()))
		// The burst holds 65 of these.
		if got := n.carried(sender, pod, pod.Address, 150); got < 55 || got > 65 {
			t.Errorf("%d of 150 datagrams arrived, want the burst alone", got)
		}
		if seen := n.statuses(pod.Veth + ":egress")[0].Rules[0].Conform.Packets; seen > 10 {
			t.Errorf("%d packets took no shortcut", seen)
		}
		must(t, pod.DelLast(t.Context()))
		inside.wantPolicers(0)

		late := n.plugin("ADD", pod, "eth0", `"policy": {"ingress": {"rules": [{"name": "late", "rate": "1mbit", "exceed": "delay"}]}}`)
		n.run(late).remarks("may hand straight to the container is not limited")
	}
}
