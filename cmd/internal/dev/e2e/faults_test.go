package e2e

import (
	"os"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// transition is a command, and the state that it starts from.
type transition struct {
	name, place string
	// from is a policy, or noPolicer.
	from, args string
}

func transitions(t *testing.T) []transition {
	second := file(t, secondPolicy)
	return unlessShort([]transition{
		{"attach", "native", noPolicer, "attach b0"},
		{"first set", "native", noPolicer, threeEach},
		{"rate edit", "native", firstPolicy, "set b0 web --rate 2/hour --burst 7"},
		{"new rule", "native", firstPolicy, "set b0 new --proto udp --dport 9003 --per src --rate 1/hour --burst 2"},
		{"delete", "generic", firstPolicy, "delete b0 old"},
		{"apply", "native", firstPolicy, "apply b0 " + second},
		{"apply with more room", "generic", firstPolicy, "apply b0 --max-flows 100000 " + second},
		{"detach", "native", firstPolicy, "detach b0"},
		{"detach", "generic", firstPolicy, "detach b0"},
		{"first set", "egress", noPolicer, threeEach},
		{"apply", "tc", firstPolicy, "apply b0 " + second},
		{"detach", "egress", firstPolicy, "detach b0"},
	}, []transition{
		{"rate edit", "native", firstPolicy, "set b0 web --rate 2/hour --burst 7"},
		{"detach", "egress", firstPolicy, "detach b0"},
	})
}

// forEachTransition runs a test with what show prints before and after the command.
// The test calls prepare whenever it wants the starting state.
func forEachTransition(t *testing.T, test func(h *host, args string, prepare func(), before, after string)) {
	for _, tr := range transitions(t) {
		t.Run(tr.name+" "+tr.place, func(t *testing.T) {
			t.Parallel()
			h := hostAt(t, tr.place)
			prepare := func() {
				h.ok("detach b0")
				if tr.from != noPolicer {
					h.ok("apply b0 --mode " + modeAt(tr.place) + " " + file(t, tr.from))
				}
			}
			prepare()
			before := h.shown()
			h.ok(tr.args)
			test(h, tr.args, prepare, before, h.shown())
		})
	}
}

// failNth runs the binary, and calls fault in place of the nth call that counts.
// It reports whether the binary got that far.
func (h *host) failNth(args string, n int, counts func(call) bool, fault func(*os.Process) unix.Errno) (*process, bool) {
	h.t.Helper()
	p := h.intercept(args, func(process *os.Process, c call) unix.Errno {
		if !counts(c) {
			return 0
		}
		if n--; n != 0 {
			return 0
		}
		return fault(process)
	})
	return p, n <= 0
}

func TestKillAtEveryStepLeavesTheOldOrTheNewPolicy(t *testing.T) {
	t.Parallel()
	kill := func(process *os.Process) unix.Errno {
		_ = process.Kill()
		return unix.EINTR
	}
	forEachTransition(t, func(h *host, args string, prepare func(), before, after string) {
		prepare()
		for n := 1; ; n++ {
			p, killed := h.failNth(args, n, call.mayShow, kill)
			if !killed {
				p.exits(0)
				h.wantShown(after)
				h.wantEnforced(after)
				h.t.Logf("killed at each of %d steps", n-1)
				if n <= 2 {
					h.t.Errorf("only %d steps were intercepted", n-1)
				}
				return
			}
			p.exits(-1)
			shown := h.shown()
			if shown != before && shown != after {
				h.t.Fatalf("killed at step %d, show prints neither the old policy nor the new:\n%s", n, shown)
			}
			h.wantEnforced(shown)

			// From the old state, the next round shows that the same command still works.
			if shown == after {
				h.ok("attach b0")
				prepare()
			}
		}
	})
}

func TestFailedAllocationChangesNothing(t *testing.T) {
	t.Parallel()
	allocates := func(c call) bool { return c.isBPF(unix.BPF_MAP_CREATE, unix.BPF_PROG_LOAD) }
	noMemory := func(*os.Process) unix.Errno { return unix.ENOMEM }
	forEachTransition(t, func(h *host, args string, prepare func(), before, after string) {
		prepare()
		for n, failures := 1, 0; ; n++ {
			p, reached := h.failNth(args, n, allocates, noMemory)
			// The library survives the loss of some of its probes for kernel features.
			survived, want := p.ProcessState.Success(), after
			if !survived {
				p.exits(1)
				want, failures = before, failures+1
			}
			h.wantShown(want)
			h.wantEnforced(want)
			if !reached {
				p.exits(0)
				h.t.Logf("failed each of %d allocations", n-1)
				// Only a detach can do without new maps.
				if failures == 0 && after != noPolicer {
					h.t.Errorf("none of %d failed allocations made the command fail", n-1)
				}
				return
			}
			if survived {
				prepare()
			}
		}
	})
}

// midway runs a first set, and makes something happen once the device has been found
// free, while the program is being loaded.
func (h *host) midway(happen func()) *process {
	h.t.Helper()
	p, reached := h.failNth(threeEach, 1, func(c call) bool { return c.isBPF(unix.BPF_PROG_LOAD) }, func(*os.Process) unix.Errno {
		happen()
		return 0
	})
	if !reached {
		h.t.Fatalf("set loaded no program: %s", &p.stderr)
	}
	return p
}

func TestDeviceDeletedMidwayIsNamed(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.midway(func() { must(t, h.namespace.Netlink.LinkDel(h.link())) }).exits(1).remarks("b0", "no such device").saysOneLine()
}

func TestForeignProgramThatComesMidwayIsLeftAlone(t *testing.T) {
	t.Parallel()
	for mode, flags := range attachFlags {
		t.Run(mode, func(t *testing.T) {
			h := newHost(t)
			var foreign netlink.LinkXdp
			h.midway(func() { foreign = h.attachForeign(flags) }).exits(0).remarks("fell back to tc mode")
			if now := h.xdp(); now != foreign {
				t.Errorf("set changed the device's program from %+v to %+v", foreign, now)
			}
		})
	}
}
