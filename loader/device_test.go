package loader_test

import (
	"runtime"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/loader"
)

const device = "eth0"

// enterNamespace moves the test to a network namespace that holds one veth
// pair. Its thread, and with it the namespace, ends with the test.
func enterNamespace(t *testing.T) {
	t.Helper()
	needKernel(t)
	runtime.LockOSThread()
	must(t, unix.Unshare(unix.CLONE_NEWNET))
	must(t, netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: device}, PeerName: "peer"}))
}

func attachedProgram(t *testing.T) *ebpf.Program {
	t.Helper()
	link, err := netlink.LinkByName(device)
	must(t, err)
	program, err := ebpf.NewProgramFromID(ebpf.ProgramID(link.Attrs().Xdp.ProgId))
	must(t, err)
	t.Cleanup(func() { program.Close() })
	return program
}

// passesOnDevice runs a frame n times through the attached program, and counts those that pass.
func passesOnDevice(t *testing.T, w wire, n int) (passed int) {
	t.Helper()
	program := attachedProgram(t)
	for range n {
		const xdpPass = 2
		action, err := program.Run(&ebpf.RunOptions{Data: w.bytes()})
		must(t, err)
		if action == xdpPass {
			passed++
		}
	}
	return passed
}

func open(t *testing.T) *loader.Policer {
	t.Helper()
	p, err := loader.Open(device)
	must(t, err)
	t.Cleanup(func() { p.Close() })
	return p
}

func TestExamplePolicesItsDevice(t *testing.T) {
	enterNamespace(t)
	Example()
	expectEqual(t, "queries passed", passesOnDevice(t, wire{dport: 53}, 30), 20)
}
