package e2e

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/loader"
)

// The host's end of a container's veth is b0, and the container is the bed's outside.
//
//kernels:chosen
func TestTwoHooksOfADeviceShareNothing(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	must(t, h.bed.Address())
	upload, download := route{h.bed.Outside, h.bed.Inside, testbed.DeviceIPv4}, route{h.bed.Inside, h.bed.Outside, testbed.PeerIPv4}
	h.ok("set b0:egress web --proto udp --dport 9000 --rate 1/hour --burst 5").remarks("b0:egress in tc mode")
	upload.wantDelivered(t, 20)
	h.ok("set b0:ingress web --mode tc --proto udp --dport 9000 --rate 1/hour --burst 3")
	upload.wantDelivered(t, 3)
	download.wantDelivered(t, 5)

	for args, want := range map[string][]uint64{"": {3, 5}, "b0": {3, 5}, "b0:ingress": {3}, "b0:egress": {5}} {
		var got []uint64
		for _, s := range h.statuses(args) {
			got = append(got, s.Rules[0].Conform.Packets)
		}
		if !slices.Equal(got, want) {
			t.Errorf("status %s lists hooks that passed %d, want %d", args, got, want)
		}
	}
	h.ok("detach b0")
	upload.wantDelivered(t, 20)
	download.wantDelivered(t, 0)
	h.ok("detach b0:egress")
	download.wantDelivered(t, 20)
}

func TestHookOrModeThatADeviceCannotHaveChangesNothing(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	openTap(t, h.namespace, unix.IFF_TUN)
	for args, why := range map[string]string{
		"attach b0:egress --mode native":                                   "needs tc mode",
		"apply b0:egress --dry-run --mode generic " + file(t, firstPolicy): "needs tc mode",
		"attach t0 --mode generic":                                         "use tc mode",
		"attach lo --mode native":                                          "does not support XDP",
		"attach b0:out":                                                    "ingress or egress",
		"status b1:egress":                                                 `no device "b1"`,
		"show b0:egress":                                                   "b0:egress has no policer",
	} {
		h.policer(args).exits(1).remarks(why).saysOneLine()
	}
	if list := h.statuses(""); len(list) > 0 {
		t.Errorf("status lists %+v, want nothing", list)
	}

	h.ok("attach b0 --mode tc")
	h.policer(threeEach+" --mode native").exits(1).remarks("tc mode", "detach")
	h.ok(threeEach + " --mode auto")
	h.wantMode("tc")
}

func TestCompletionOffersHooks(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.ok("set b0:egress out --rate 1mbit")
	for args, want := range map[string]string{"show b0:": "b0:egress\nb0:ingress\n:", "show b": "b0\n:", "delete b0:egress o": "out\n:"} {
		if got := h.ok("__complete " + args).output(); !strings.HasPrefix(got, want) {
			t.Errorf("%s is completed with %q, want %q", args, got, want)
		}
	}
}

func TestBridgeNamesThePortsThatSeeWhatItForwards(t *testing.T) {
	t.Parallel()
	h := newRelay(t)
	for _, hook := range []string{"br0", "br0:egress"} {
		h.ok(strings.Replace(threeEach, "b0", hook, 1)).remarks("tc mode", "police its ports: b0, x0")
	}
	wantPhrases(t, h.ok("status br0").output(), "police its ports: b0, x0")
	must(t, h.bed.Address())
	through := route{h.bed.Outside, h.bed.Inside, testbed.DeviceIPv4}
	through.wantDelivered(t, 20)
	h.ok("detach br0")
	h.ok("attach x0 --mode tc")
	for _, hook := range relayHooks {
		h.wantHeld(hook, 14, through)
	}

	own := testbed.PeerIPv4.Next()
	ip(t, h.namespace, "address add "+own.String()+"/24 dev br0")
	h.wantHeld("br0", 14, route{h.bed.Outside, h.namespace, own})
	h.wantHeld("br0:egress", 14, route{h.namespace, h.bed.Outside, testbed.PeerIPv4})
}

// The details of some 220 virtual functions overflow a netlink attribute.
func TestNoCommandAsksForVirtualFunctions(t *testing.T) {
	t.Parallel()
	h, lookups := newHost(t), 0
	for _, args := range []string{threeEach, "set b0:egress out --rate 1mbit", "status", "show b0", "detach b0"} {
		h.intercept(args, func(process *os.Process, c call) unix.Errno {
			if c.number != unix.SYS_SENDTO {
				return 0
			}
			memory, err := os.Open("/proc/" + strconv.Itoa(process.Pid) + "/mem")
			must(t, err)
			defer memory.Close()
			request := make([]byte, c.args[2])
			_, err = memory.ReadAt(request, int64(c.args[1]))
			must(t, err)
			if nl.NativeEndian().Uint16(request[4:]) != unix.RTM_GETLINK {
				return 0
			}
			lookups++
			attributes, err := nl.ParseRouteAttrAsMap(request[unix.SizeofNlMsghdr+unix.SizeofIfInfomsg:])
			if mask := attributes[unix.IFLA_EXT_MASK].Value; err != nil || mask != nil && mask[0]&nl.RTEXT_FILTER_VF != 0 {
				t.Errorf("%s asks for virtual functions (%v)", args, err)
			}
			return 0
		}).exits(0)
	}
	if lookups == 0 {
		t.Error("no lookup was intercepted")
	}
}

// trialWith makes something happen before the nth call that counts.
func (h *host) trialWith(n int, counts func(call) bool, happen func()) *process {
	h.t.Helper()
	p, reached := h.failNth("apply b0 --confirm 1h "+file(h.t, firstPolicy), n, counts, func(*os.Process) unix.Errno {
		happen()
		return 0
	})
	// The timer has inherited the filter, whose calls nobody answers any more.
	for _, pid := range h.leftRunning() {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	if !reached {
		h.t.Fatalf("apply never got that far: %s", &p.stderr)
	}
	return p
}

func TestTrialsTimeRunsFromWhenItIsInForce(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	var loading time.Time
	h.trialWith(1, func(c call) bool { return c.isBPF(unix.BPF_PROG_LOAD) }, func() {
		time.Sleep(200 * time.Millisecond)
		loading = time.Now()
	}).exits(0)
	p, err := loader.Namespace(h.namespace.Path()).Open("b0")
	must(t, err)
	defer p.Close()
	if used, since := time.Hour-p.Device.ConfirmIn, time.Since(loading); used > since {
		t.Errorf("%v of the trial have gone, but its program began to load only %v ago", used, since)
	}
}

func TestTrialFollowsADeviceThatIsRenamedMidway(t *testing.T) {
	t.Parallel()
	for n := 1; n <= 4; n++ {
		h := newHost(t)
		must(t, h.namespace.Netlink.LinkSetDown(h.link()))
		p := h.trialWith(n, func(c call) bool { return c.number == unix.SYS_SENDTO }, func() {
			must(t, h.namespace.Edit("b0", func(l netlink.Link) error { return h.namespace.Netlink.LinkSetName(l, "wan") }))
		})
		if n == 1 {
			p.exits(1).remarks(`no device "b0"`).saysOneLine()
			continue
		}
		p.exits(0).remarks("policer confirm wan")
		h.ok("confirm wan")
	}
}

func TestUnconfirmedChangeToEgressIsUndone(t *testing.T) {
	t.Parallel()
	h := newRelay(t)
	h.apply(firstPolicy)
	before := h.shown()
	h.ok("apply b0:ingress --confirm 1h " + file(t, secondPolicy))
	h.ok("apply b0 --confirm 1s " + file(t, secondPolicy)).remarks("policer confirm b0:egress")
	eventually(t, "the change is undone", func() bool { return h.ok("show b0").output() == before })
	h.wantEnforced(before)
	h.ok("confirm b0:ingress")
	h.awaitTimerEnd()
}
