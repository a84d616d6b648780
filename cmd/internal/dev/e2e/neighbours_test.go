package e2e

import (
	"errors"
	"maps"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

const otherTool = "other_firewall"

// neighbour is another tool's tc program. It counts IPv4 packets, and ends the chain by accepting all.
type neighbour struct {
	*ebpf.Program
	seen *ebpf.Map
}

func newNeighbour(t *testing.T) neighbour {
	seen, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: 8, MaxEntries: 1})
	must(t, err)
	const skbProtocol, ipv4, accept = 16, unix.ETH_P_IP >> 8, 0
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: otherTool, Type: ebpf.SchedCLS, Instructions: asm.Instructions{
		asm.LoadMem(asm.R0, asm.R1, skbProtocol, asm.Word),
		asm.JNE.Imm(asm.R0, ipv4, "accept"),
		asm.LoadMapValue(asm.R1, seen.FD(), 0), asm.Mov.Imm(asm.R2, 1), asm.StoreXAdd(asm.R1, asm.R2, asm.DWord),
		asm.Mov.Imm(asm.R0, accept).WithSymbol("accept"), asm.Return(),
	}})
	must(t, err)
	t.Cleanup(func() { must(t, errors.Join(program.Close(), seen.Close())) })
	return neighbour{program, seen}
}

func (n neighbour) wantSeen(t *testing.T, want uint64) {
	t.Helper()
	var got uint64
	if err := n.seen.Lookup(uint32(0), &got); err != nil || got != want {
		t.Errorf("the other tool has seen %d packets (%v), want %d", got, err, want)
	}
}

// joinByTCX does as most tools do, or with first, insists on running first.
func (h *host) joinByTCX(n neighbour, first bool) error {
	options := link.TCXOptions{Interface: h.link().Attrs().Index, Program: n.Program, Attach: h.tcxHook()}
	if first {
		options.Anchor = link.Head()
	}
	return h.namespace.Do(func() error {
		attached, err := link.AttachTCX(options)
		if err == nil {
			h.t.Cleanup(func() { attached.Close() })
		}
		return err
	})
}

func (h *host) joinByClsact(n neighbour, first bool) error {
	index := h.link().Attrs().Index
	filter := &netlink.BpfFilter{
		FilterAttrs: netlink.FilterAttrs{LinkIndex: index, Parent: h.clsactHook(), Protocol: unix.ETH_P_ALL},
		Fd:          n.FD(), Name: otherTool, DirectAction: true,
	}
	if first {
		filter.Priority = 1
	}
	err := h.namespace.Netlink.QdiscAdd(&netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{
		LinkIndex: index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT,
	}})
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	return h.namespace.Netlink.FilterAdd(filter)
}

func kernelHasTCX(t *testing.T) bool {
	err := newHost(t).joinByTCX(newNeighbour(t), false)
	if errors.Is(err, ebpf.ErrNotSupported) {
		return false
	}
	must(t, err)
	return true
}

// waysToJoin has tcx only where the kernel does. The last is the one that the policer takes.
func waysToJoin(t *testing.T) []func(*host, neighbour, bool) error {
	ways := []func(*host, neighbour, bool) error{(*host).joinByClsact}
	if kernelHasTCX(t) {
		ways = append(ways, (*host).joinByTCX)
	}
	return ways
}

//kernels:chosen
func TestOtherToolsTCProgramsWorkBesideThePolicer(t *testing.T) {
	t.Parallel()
	for way, join := range waysToJoin(t) {
		for _, place := range tcPlaces {
			for _, order := range []string{"before", "after"} {
				t.Run([]string{"clsact ", "tcx "}[way]+order+" "+place, func(t *testing.T) {
					h, other := hostAt(t, place), newNeighbour(t)
					if order == "after" {
						h.ok(threeEach + " --mode tc")
					}
					// One that came before has taken the first place, which the policer has to get ahead of.
					must(t, join(h, other, order == "before"))
					alone := map[string]ebpf.ProgramID{otherTool: h.tcPrograms()[otherTool]}
					h.ok(threeEach + " --mode tc")
					h.wantThreeEach()
					other.wantSeen(t, 3)

					h.ok("detach b0")
					if left := h.tcPrograms(); !maps.Equal(left, alone) {
						t.Errorf("detach left %v, want %v", left, alone)
					}
					h.wantPassed(testbed.UDP{Src: h.newSource()}, 20, 20)
					other.wantSeen(t, 23)
				})
			}
		}
	}
}

//kernels:chosen
func TestProgramThatPushesAheadIsPointedOut(t *testing.T) {
	t.Parallel()
	ways, h := waysToJoin(t), hostAt(t, "tc")
	h.ok(threeEach + " --mode tc")
	must(t, ways[len(ways)-1](h, newNeighbour(t), true))
	wantPhrases(t, h.ok("status b0").output(), "runs first on b0")

	h.ok("detach b0")
	h.ok(threeEach + " --mode tc")
	h.wantThreeEach()
}

func TestAutoTakesTCBesideAnotherToolsXDPProgram(t *testing.T) {
	t.Parallel()
	h := hostAt(t, "tc")
	before := h.attachForeign(attachFlags["native"])
	h.ok(threeEach).remarks("tc mode", otherTool)
	h.wantThreeEach()
	h.ok("detach b0")
	if after := h.xdp(); after != before || len(h.tcPrograms()) > 0 {
		t.Errorf("detach left %+v and %v, want only %+v", after, h.tcPrograms(), before)
	}
}
