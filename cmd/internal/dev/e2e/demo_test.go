package e2e

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/bedtest"
)

// demo runs with no PATH, so that it cannot lean on another program.
func demo(t *testing.T) *process {
	notWhenShort(t)
	bedtest.New(t)
	p := policer(t, "demo")
	p.Env, p.Dir = []string{}, t.TempDir()
	return p
}

func TestDemoSparesThePoliteSourceAndHoldsTheFlood(t *testing.T) {
	p := demo(t)
	p.ended(p.Run()).exits(0)
	type step struct{ politeOffered, politePassed, floodPassed int }
	var rows []step
	for line := range strings.Lines(strings.ReplaceAll(p.output(), ",", "")) {
		var second, politeOffered, politePassed, floodOffered, floodPassed int
		if _, err := fmt.Sscan(line, &second, &politeOffered, &politePassed, &floodOffered, &floodPassed); err != nil {
			continue
		}
		if floodPassed > floodOffered/2 {
			t.Errorf("want little of the flood: %s", line)
		}
		rows = append(rows, step{politeOffered, politePassed, floodPassed})
	}
	if len(rows) != 7 {
		t.Fatalf("want seven rows:\n%s", p.output())
	}
	// Good sources gain while a busy machine keeps the flood off its CPU. After an edit they
	// lose a few packets, until the bucket that the flood emptied has recovered.
	isSpared := func(s step) bool { return s.politePassed >= s.politeOffered*9/10 }
	plain, fair, raised, remembering := rows[0], rows[2], rows[3], rows[6]
	if isSpared(plain) || !isSpared(fair) || fair.floodPassed == 0 || raised.floodPassed < 2*fair.floodPassed || !isSpared(remembering) {
		t.Errorf("want the polite source spared only with fair, more of the flood after the raise, and newcomers spared with remember:\n%s", p.output())
	}
}

func TestInterruptedDemoLeavesNothing(t *testing.T) {
	p := demo(t)
	p.Stdout = nil
	out, err := p.StdoutPipe()
	must(t, err)
	must(t, p.Start())
	for lines := bufio.NewScanner(out); lines.Scan() && !strings.Contains(lines.Text(), "offered   passed"); {
		p.stdout.WriteString(lines.Text())
	}
	attached := objectsOf(t, demoProgram(t, p.Process.Pid))

	must(t, p.Process.Signal(os.Interrupt))
	p.ended(p.Wait()).exits(1).remarks("interrupt")
	attached.wantGone(t)
}

// demoProgram finds the XDP program in the namespaces that a process holds open.
func demoProgram(t *testing.T, pid int) ebpf.ProgramID {
	t.Helper()
	descriptors, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	must(t, err)
	host, err := os.Readlink("/proc/self/ns/net")
	must(t, err)
	for _, path := range descriptors {
		if target, _ := os.Readlink(path); !strings.HasPrefix(target, "net:") || target == host {
			continue
		}
		if id := programIn(path); id != 0 {
			return id
		}
	}
	t.Fatal("the demo has no program attached")
	return 0
}

// programIn is 0 if the namespace has no policed device, or was closed meanwhile.
func programIn(path string) ebpf.ProgramID {
	namespace, err := netns.GetFromPath(path)
	if err != nil {
		return 0
	}
	defer namespace.Close()
	handle, err := netlink.NewHandleAt(namespace, unix.NETLINK_ROUTE)
	if err != nil {
		return 0
	}
	defer handle.Close()
	link, err := handle.LinkByName(testbed.Device)
	if err != nil {
		return 0
	}
	return ebpf.ProgramID(link.Attrs().Xdp.ProgId)
}
