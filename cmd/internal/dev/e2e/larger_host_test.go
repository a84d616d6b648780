//go:build guest

package e2e

import (
	"net/netip"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

func needLargerHost(t *testing.T) {
	t.Helper()
	if runtime.NumCPU() < 4 {
		t.Skip("needs a guest with -cpus 4 -possible-cpus 255")
	}
}

func TestDumpOnALargerHostNeedsOneCapability(t *testing.T) {
	needLargerHost(t)
	h := newHost(t)
	h.ok("set b0 block --dport 9000 --conform drop")
	// The commands that this thread starts inherit the bound, and the thread ends with the test.
	runtime.LockOSThread()
	for capability := range uintptr(unix.CAP_LAST_CAP + 1) {
		if capability != unix.CAP_SYS_ADMIN {
			must(t, unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0))
		}
	}
	d := h.startDump("b0 --count 4")
	for cpu := range 4 {
		frame := testbed.UDP{Src: netip.AddrFrom4([4]byte{192, 0, 2, byte(cpu)}), DstPort: 9000}.Frame()
		_, err := h.bed.Stream(t.Context(), testbed.Stream{Frames: [][]byte{frame}, Count: 1, CPU: cpu})
		must(t, err)
	}
	wantPhrases(t, d.await().exits(0).output(), "192.0.2.0:", "192.0.2.1:", "192.0.2.2:", "192.0.2.3:")
	if got := h.status().Rules[0].Dropped.Packets; got != 4 {
		t.Errorf("%d drops were counted on four CPUs", got)
	}
}
