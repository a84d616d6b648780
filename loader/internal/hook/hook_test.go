package hook

import (
	"errors"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A test gives up its thread, which must not be the main one.
func init() { runtime.LockOSThread() }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newVeth moves the test to a network namespace that ends with it.
func newVeth(t *testing.T) *Device {
	runtime.LockOSThread()
	err := unix.Unshare(unix.CLONE_NEWNET)
	if errors.Is(err, os.ErrPermission) && os.Getenv("CI") != "true" {
		t.Skip("needs root")
	}
	must(t, err)
	must(t, netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "eth0"}, PeerName: "peer"}))
	device, err := ByName("eth0")
	must(t, err)
	return device
}

func newProgram(t *testing.T) (*ebpf.Program, ebpf.ProgramID) {
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, -1), asm.Return()}})
	must(t, err)
	t.Cleanup(func() { program.Close() })
	info, err := program.Info()
	must(t, err)
	id, _ := info.ID()
	return program, id
}

func wantPrograms(t *testing.T, s Slot, want ...ebpf.ProgramID) {
	t.Helper()
	if got, err := s.Programs(); err != nil || !slices.Equal(got, want) {
		t.Fatalf("the programs are %d (%v), want %d", got, err, want)
	}
}

func addFilter(t *testing.T, s clsact, priority, protocol uint16) {
	t.Helper()
	program, _ := newProgram(t)
	must(t, s.addQdisc())
	must(t, netlink.FilterAdd(&netlink.BpfFilter{
		FilterAttrs: netlink.FilterAttrs{LinkIndex: s.hook.Index, Parent: s.parent(), Priority: priority, Protocol: protocol},
		Fd:          program.FD(), DirectAction: true,
	}))
}

//kernels:chosen
func TestClsactFilterGoesFirstWhereItCanAndKeepsItsPlace(t *testing.T) {
	for name, c := range map[string]struct {
		priority, protocol uint16
		place              int
	}{
		"a late filter":               {100, unix.ETH_P_IP, 0},
		"one at its usual priority":   {2, unix.ETH_P_IP, 0},
		"a first one like it":         {1, unix.ETH_P_ALL, 0},
		"a first one of another kind": {1, unix.ETH_P_IP, 1},
	} {
		t.Run(name, func(t *testing.T) {
			s := clsact{&Hook{Device: newVeth(t), Egress: true}}
			addFilter(t, s, c.priority, c.protocol)
			var old *ebpf.Program
			for range 2 {
				next, id := newProgram(t)
				must(t, s.Replace(old, next))
				wantPrograms(t, s, slices.Insert([]ebpf.ProgramID{0}, c.place, id)...)
				old = next
			}
			must(t, s.Replace(old, nil))
			wantPrograms(t, s, 0)
			wantPrograms(t, clsact{&Hook{Device: s.hook.Device}})
		})
	}
}

//kernels:chosen
func TestIngressQdiscHasNoRoomForEgress(t *testing.T) {
	device := newVeth(t)
	must(t, netlink.QdiscAdd(&netlink.Ingress{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: device.Index, Parent: netlink.HANDLE_INGRESS}}))
	in, out := clsact{&Hook{Device: device}}, clsact{&Hook{Device: device, Egress: true}}
	program, id := newProgram(t)
	must(t, in.Replace(nil, program))
	if err := out.Replace(nil, program); err == nil || !strings.Contains(err.Error(), "ingress qdisc") {
		t.Errorf("got %v, want the qdisc to be named", err)
	}
	wantPrograms(t, in, id)
	if ids, err := out.Programs(); err != nil || slices.Contains(ids, id) {
		t.Errorf("egress has the programs %d (%v), of which %d is ingress's", ids, err, id)
	}
}

func TestLinkTypeWithAHeaderOfItsOwnIsRefused(t *testing.T) {
	h := &Hook{Device: newDevice(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "ib0", EncapType: "infiniband"}}, unix.ARPHRD_INFINIBAND)}
	for _, mode := range []Mode{Native, Generic, TC} {
		if _, err := h.Slot(mode); err == nil || !strings.Contains(err.Error(), "infiniband") {
			t.Errorf("%s mode: got %v, want the link type to be named", mode, err)
		}
	}
}
