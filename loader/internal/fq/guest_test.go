//go:build guest

package fq

import (
	"errors"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// These tests need the fq module of a guest of "make test-kernels".

var (
	small = Need{time.Second, 20_000, 1000}
	large = Need{time.Second, 30_000, 2000}
)

// newDevice moves the test to a namespace of its own, which ends with its thread.
func newDevice(t *testing.T, queues int) Device {
	runtime.LockOSThread()
	must(t, unix.Unshare(unix.CLONE_NEWNET))
	link := netlink.NewVeth(netlink.LinkAttrs{Name: "b0", NumTxQueues: queues, NumRxQueues: queues, TxQLen: -1})
	link.PeerName = "a0"
	must(t, netlink.LinkAdd(link))
	must(t, netlink.LinkSetUp(link))
	return Device{"b0", link.Index}
}

func tc(t *testing.T, args string) {
	t.Helper()
	out, err := exec.Command("tc", strings.Fields(args)...).CombinedOutput()
	if err != nil {
		t.Fatalf("tc %s: %v\n%s", args, err, out)
	}
}

func (d Device) wantQueues(t *testing.T, want string) {
	t.Helper()
	tree, err := d.read()
	must(t, err)
	var names []string
	for _, q := range tree.queues {
		names = append(names, q.Type())
	}
	if got := strings.Join(names, " "); got != want {
		t.Fatalf("the queues have %q, want %q", got, want)
	}
}

func (d Device) wantInstalled(t *testing.T, need Need, count int, want bool) {
	t.Helper()
	if got, err := d.Install(need, count); got != want || err != nil {
		t.Fatalf("Install = %v, %v; want %v", got, err, want)
	}
}

func (d Device) wantRemoved(t *testing.T, want bool) {
	t.Helper()
	if got, err := d.Remove(0); got != want || err != nil {
		t.Fatalf("Remove = %v, %v; want %v", got, err, want)
	}
}

func (d Device) health(t *testing.T, need Need) Health {
	t.Helper()
	h, err := d.Inspect(need)
	must(t, err)
	return h
}

func TestFQTakesThePlaceOfTheDefaultAndGivesItBack(t *testing.T) {
	for queues, want := range map[int]string{1: "fq", 3: "fq fq fq"} {
		d := newDevice(t, queues)
		must(t, d.Check())
		d.wantQueues(t, "noqueue")
		d.wantInstalled(t, small, queues, true)
		d.wantQueues(t, want)
		if h := d.health(t, large); h.Lacks != "" || !strings.Contains(h.Tight, "limit 30000 flow_limit 2000") {
			t.Errorf("before the limits are raised: %+v", h)
		}
		d.wantInstalled(t, large, queues, false)
		d.wantInstalled(t, small, queues, false)
		if h := d.health(t, large); h != (Health{}) {
			t.Errorf("after they are raised: %+v", h)
		}
		d.wantRemoved(t, true)
		d.wantQueues(t, "noqueue")
		if h := d.health(t, small); !strings.Contains(h.Lacks, "noqueue") {
			t.Errorf("without fq: %+v", h)
		}
	}
}

func TestQdiscsThatSomeoneSetUpStay(t *testing.T) {
	d := newDevice(t, 2)
	wantRefusal := func(name string) {
		t.Helper()
		if _, err := d.Install(small, 2); !errors.Is(err, ErrUnavailable) || !strings.Contains(err.Error(), name) {
			t.Fatalf("got %v, want a refusal that names %s", err, name)
		}
		d.wantRemoved(t, false)
	}
	tc(t, "qdisc add dev b0 root handle 1: htb")
	wantRefusal("htb 1:")
	d.wantQueues(t, "htb")

	tc(t, "qdisc replace dev b0 root handle 2: fq")
	d.wantInstalled(t, small, 2, false)
	d.wantRemoved(t, false)
	if h := d.health(t, small); h.Lacks != "" || !strings.Contains(h.Tight, "has limit 10000, flow_limit 100") {
		t.Errorf("with someone's fq: %+v", h)
	}

	tc(t, "qdisc del dev b0 root")
	d.wantInstalled(t, small, 2, true)
	tc(t, "qdisc replace dev b0 parent 706c:2 handle 3: fq_codel")
	wantRefusal("fq_codel 3:")
	if h := d.health(t, small); !strings.Contains(h.Lacks, "fq_codel") {
		t.Errorf("with one queue taken: %+v", h)
	}
}
