//go:build guest

package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"net/netip"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"testing"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/pods"
)

func needLargerHost(t *testing.T) {
	t.Helper()
	if runtime.NumCPU() < 4 || ebpf.MustPossibleCPU() < 255 {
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

// kernelMemory adds up where the kernel keeps programs, maps and qdiscs.
func kernelMemory(t *testing.T) (bytes float64) {
	t.Helper()
	info, err := os.ReadFile("/proc/meminfo")
	must(t, err)
	for _, line := range regexp.MustCompile(`(?:SUnreclaim|VmallocUsed|Percpu): +(\d+) kB`).FindAllSubmatch(info, -1) {
		kibibytes, err := strconv.ParseFloat(string(line[1]), 64)
		must(t, err)
		bytes += 1024 * kibibytes
	}
	return bytes
}

// A pod's own namespace and veth grow with the CPUs too, so its policies go on veths that are already there.
func TestPodOnALargerHostTakesLittleMemory(t *testing.T) {
	needLargerHost(t)
	const copies, most = 3, 2 << 20
	n := newNode(t, "bridge", pods.Chained("policer-cni"))
	pod := n.addPod(pods.Annotated(100e6, 100e6))
	policies := map[string]string{}
	for _, direction := range []string{":ingress", ":egress"} {
		policies[direction] = file(t, n.ok("show "+pod.Veth+direction).output())
	}
	for i := range copies {
		ip(t, n.namespace, fmt.Sprintf("link add copy%d up type veth", i))
	}
	before := kernelMemory(t)
	for i := range copies {
		for direction, path := range policies {
			n.ok(fmt.Sprintf("apply copy%d%s --mode tc %s", i, direction, path))
		}
	}
	var hooks [2]struct{ Memory float64 }
	must(t, json.Unmarshal([]byte(n.ok("status --json "+pod.Veth).output()), &hooks))
	said, taken := hooks[0].Memory+hooks[1].Memory, (kernelMemory(t)-before)/copies
	t.Logf("a pod takes %.2f MiB, and status says %.2f", taken/(1<<20), said/(1<<20))
	// The kernel's own records are not reported, and its per-CPU memory grows by 1 MiB at a time.
	const unreported = 768 << 10
	if taken > most || math.Abs(taken-said) > unreported {
		t.Errorf("want at most %d bytes, and status to say how many", most)
	}
}
