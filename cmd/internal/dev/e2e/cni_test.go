package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/containernetworking/cni/libcni"
	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/bedtest"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/pods"
)

// installPlugin puts policer-cni beside the binary, by its own install command where it is built already.
var installPlugin = sync.OnceValue(func() error {
	provide := exec.Command("go", "build", "-o", binary+"-cni", "../../../policer-cni")
	if built := os.Getenv("POLICER_BINARY"); built != "" {
		provide = exec.Command(built+"-cni", "install", filepath.Dir(binary))
	}
	if out, err := provide.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", provide, err, out)
	}
	return nil
})

// node is a host whose pods get their network from a list of plugins.
type node struct {
	*host
	pods *pods.Node
}

func newNode(t *testing.T, first string, chained ...string) *node {
	bedtest.Need(t, pods.ReferencePlugins+"/"+first)
	must(t, installPlugin())
	n, err := pods.NewNode(filepath.Dir(binary), first, chained...)
	if errors.Is(err, os.ErrPermission) {
		bedtest.Skip(t, "needs root: %v", err)
	}
	must(t, err)
	t.Cleanup(n.Close)
	return &node{&host{t: t, namespace: n.Namespace}, n}
}

func (n *node) newPod(b pods.Bandwidth) *pods.Pod {
	pod, err := n.pods.NewPod(b)
	must(n.t, err)
	n.t.Cleanup(pod.Close)
	return pod
}

func (n *node) addPod(b pods.Bandwidth) *pods.Pod {
	n.t.Helper()
	pod := n.newPod(b)
	must(n.t, pod.Add(n.t.Context()))
	return pod
}

func (h *host) wantPolicers(want int) {
	h.t.Helper()
	if got := h.statuses(""); len(got) != want {
		h.t.Fatalf("the host has %d policers, want %d: %+v", len(got), want, got)
	}
}

func wantError(t *testing.T, err error, phrase string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) {
		t.Errorf("got %v, want an error with %q", err, phrase)
	}
}

func wantRates(t *testing.T, who string, down, up float64) {
	t.Helper()
	t.Logf("%s: %.3f of the rate down, %.3f up", who, down, up)
	// Now and then policed TCP sits out two timeouts in a row. The benchmark judges goodput.
	if min(down, up) < 0.6 || max(down, up) > 1.05 {
		t.Errorf("%s: want 0.6 to 1.05", who)
	}
}

//kernels:chosen
func TestPodsGetTheirRates(t *testing.T) {
	bedtest.Need(t, "iperf3")
	download, upload := unlessShort[uint64](20e6, 8e6), unlessShort[uint64](10e6, 4e6)
	type run struct {
		name string
		pod  *pods.Pod
	}
	var runs []run
	for _, first := range unlessShort([]string{"bridge", "ptp"}, []string{"bridge"}) {
		n := newNode(t, first, pods.Chained("policer-cni"))
		pod := n.addPod(pods.Annotated(download, upload))
		runs = append(runs, run{first, pod})
		hasFQ := n.run(command(t, "tc qdisc add dev lo root fq")).ProcessState.Success()
		if shown := n.ok("show " + pod.Veth + ":egress").output(); strings.Contains(shown, "exceed: delay") != hasFQ {
			t.Errorf("with fq %t, downloads have:\n%s", hasFQ, shown)
		}
	}
	const yardstick = "the bandwidth plugin"
	runs = append(runs, run{yardstick, newNode(t, "bridge", pods.Chained("bandwidth")).addPod(pods.Queued(download, upload))})

	var all errgroup.Group
	for _, r := range runs {
		all.Go(func() error {
			down, up, err := r.pod.Goodputs(t.Context())
			if down, up = down/float64(download), up/float64(upload); r.name == yardstick {
				t.Logf("%s: %.3f of the rate down, %.3f up", r.name, down, up)
			} else {
				wantRates(t, r.name, down, up)
			}
			return err
		})
	}
	must(t, all.Wait())
}

// uploaded sends datagrams from a pod to its node, and counts those that arrive.
func (n *node) uploaded(pod *pods.Pod, offered int) int {
	return n.carried(pod, n.namespace, pods.Gateway, offered)
}

func (n *node) carried(from, to pods.Place, at netip.Addr, offered int) (arrived int) {
	var server, client *net.UDPConn
	address := net.UDPAddrFromAddrPort(netip.AddrPortFrom(at, 9000))
	must(n.t, to.Do(func() (err error) {
		server, err = net.ListenUDP("udp", address)
		return err
	}))
	defer server.Close()
	must(n.t, from.Do(func() (err error) {
		client, err = net.DialUDP("udp", nil, address)
		return err
	}))
	defer client.Close()
	payload := make([]byte, 1000-14-20-8)
	for range offered {
		_, err := client.Write(payload)
		must(n.t, err)
		// A veth delivers before the write returns, as a rule. A late one is read in the next round.
		for must(n.t, server.SetReadDeadline(time.Now().Add(2*time.Millisecond))); ; arrived++ {
			if _, err := server.Read(payload); err != nil {
				break
			}
		}
	}
	return arrived
}

func TestPodCannotLiftItsLimit(t *testing.T) {
	t.Parallel()
	n := newNode(t, "bridge", pods.Chained("policer-cni"))
	pod := n.addPod(pods.Annotated(1e6, 8))
	inside := &host{t: t, namespace: pod.Namespace}
	inside.ok("detach eth0")
	inside.ok("detach eth0:egress")
	inside.policer("detach " + pod.Veth).exits(1)
	for _, line := range []string{"tc qdisc add dev eth0 clsact", "tc qdisc delete dev eth0 clsact", "tc qdisc replace dev eth0 root pfifo", "ip link set dev eth0 xdpgeneric off", "ip link set eth0 down", "ip link set eth0 up"} {
		inside.run(command(t, line)).exits(0)
	}
	// The burst holds 65 of these.
	if got := n.uploaded(pod, 200); got < 55 || got > 65 {
		t.Errorf("%d of 200 datagrams arrived, want the burst alone", got)
	}
	must(t, pod.Check(t.Context()))
}

func TestOperatorsPacketRateForEachPod(t *testing.T) {
	t.Parallel()
	n := newNode(t, "ptp", pods.Chained("policer-cni", `"policy": {"egress": {"rules": [{"name": "udp", "match": {"proto": "udp"}, "rate": "1/hour", "burst": 7}]}}`))
	for _, b := range []pods.Bandwidth{{}, pods.Annotated(1e9, 1e9)} {
		if got := n.uploaded(n.addPod(b), 50); got != 7 {
			t.Errorf("with %+v, %d datagrams arrived, want 7", b, got)
		}
	}
}

func TestCheckAndDel(t *testing.T) {
	t.Parallel()
	n := newNode(t, "bridge", pods.Chained("policer-cni"))
	free := n.addPod(pods.Bandwidth{})
	must(t, free.Check(t.Context()))
	n.wantPolicers(0)

	pod := n.addPod(pods.Annotated(20e6, 10e6))
	wantPhrases(t, n.ok("show "+pod.Veth).output(), "rate: 10mbit", "shop/pod2")
	must(t, pod.Check(t.Context()))
	n.ok("set " + pod.Veth + " bandwidth --rate 11mbit")
	wantError(t, pod.Check(t.Context()), "egress has been changed")
	must(t, pod.DelLast(t.Context()))
	n.wantPolicers(0)
	wantError(t, pod.Check(t.Context()), "ingress is not limited")
	must(t, errors.Join(pod.DelLast(t.Context()), pod.Del(t.Context()), pod.Del(t.Context())))

	lost := n.addPod(pods.Annotated(20e6, 10e6))
	lost.Vanish()
	must(t, errors.Join(lost.Del(t.Context()), lost.Del(t.Context())))
	eventually(t, "the policers have gone with the namespace", func() bool { return len(n.statuses("")) == 0 })
}

func TestCheckTakesAShareOfTheLink(t *testing.T) {
	t.Parallel()
	n := newNode(t, "bridge", pods.Chained("policer-cni", `"policy": {"egress": {"rules": [{"name": "share", "rate": "10%"}]}}`))
	pod := n.addPod(pods.Bandwidth{})
	must(t, pod.Check(t.Context()))
	n.ok("set " + pod.Veth + " share --rate 11%")
	wantError(t, pod.Check(t.Context()), "has been changed")
}

func TestFailedAddLeavesNothing(t *testing.T) {
	t.Parallel()
	// Only the kernel's side refuses this, and for one direction only: a receiving hook cannot delay.
	n := newNode(t, "bridge", pods.Chained("policer-cni", `"policy": {"egress": {"rules": [{"name": "late", "rate": "1mbit", "exceed": "delay"}]}}`))
	wantError(t, n.newPod(pods.Annotated(20e6, 10e6)).Add(t.Context()), "delay")
	n.wantPolicers(0)
	links, err := n.namespace.Netlink.LinkList()
	must(t, err)
	hasTCX := kernelHasTCX(t)
	for _, link := range links {
		qdiscs, err := n.namespace.Netlink.QdiscList(link)
		must(t, err)
		for _, q := range qdiscs {
			// Without tcx, tc mode leaves its clsact for other tools.
			if q.Type() != "noqueue" && (hasTCX || q.Type() != "clsact") {
				t.Errorf("%s is left with %s", link.Attrs().Name, q.Type())
			}
		}
	}
}

// plugin prepares a call by hand, as a runtime makes it.
func (n *node) plugin(call string, pod *pods.Pod, device, keys string) *process {
	p := command(n.t, binary+"-cni")
	p.Env = []string{"CNI_COMMAND=" + call, "CNI_CONTAINERID=c", "CNI_PATH=/", "CNI_NETNS=" + pod.Path(), "CNI_IFNAME=" + device}
	p.Stdin = strings.NewReader(`{"cniVersion": "1.1.0", "name": "n", "prevResult": {}, ` + keys + "}")
	return p
}

func TestAddRefusesADeviceWithNoEndOnTheHost(t *testing.T) {
	t.Parallel()
	n := newNode(t, "bridge")
	pod := n.newPod(pods.Bandwidth{})
	// The pod's pair has the same indexes as this one.
	n.ip("link add one index 5 type veth peer name two index 6")
	must(t, pod.Netlink.LinkAdd(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "br0"}}))
	(&host{t: t, namespace: pod.Namespace}).ip("link add eth0 index 5 type veth peer name eth1 index 6")
	for device, want := range map[string]string{"eth0": "not on the host", "br0": "only a veth"} {
		wantPhrases(t, n.run(n.plugin("ADD", pod, device, `"egressRate": 1000000`)).exits(1).output(), want)
	}
	n.wantPolicers(0)
}

func TestTwentyAddsAtOnce(t *testing.T) {
	notWhenShort(t)
	n := newNode(t, "bridge", pods.Chained("policer-cni"))
	var adds errgroup.Group
	for range 20 {
		pod := n.newPod(pods.Annotated(20e6, 10e6))
		adds.Go(func() error { return pod.Add(t.Context()) })
	}
	must(t, adds.Wait())
	n.wantPolicers(40)
}

// Debian's plugins are older than these calls, so the plugin is alone in the list.
func TestStatusAndGC(t *testing.T) {
	t.Parallel()
	n := newNode(t, "bridge")
	list := func(keys ...string) *libcni.NetworkConfigList {
		l, err := libcni.NetworkConfFromBytes([]byte(`{"cniVersion": "1.1.0", "name": "n", "plugins": [` + pods.Chained("policer-cni", keys...) + "]}"))
		must(t, err)
		return l
	}
	must(t, n.namespace.Do(func() error {
		wantError(t, n.pods.Runtime.GetStatusNetworkList(t.Context(), list(`"egresRate": 1`)), "egressRate")
		_, err := n.pods.Runtime.ValidateNetworkList(t.Context(), list())
		return errors.Join(err, n.pods.Runtime.GetStatusNetworkList(t.Context(), list()), n.pods.Runtime.GCNetworkList(t.Context(), list(), &libcni.GCArgs{}))
	}))
}

func TestStatusIsNotReadyOnAnOldKernel(t *testing.T) {
	t.Parallel()
	n := newNode(t, "bridge")
	status := n.interceptProcess(n.plugin("STATUS", n.newPod(pods.Bandwidth{}), "eth0", `"egressRate": 1000000`), func(_ *os.Process, c call) unix.Errno {
		if c.isBPF(unix.BPF_PROG_LOAD) {
			return unix.EINVAL
		}
		return 0
	})
	wantPhrases(t, status.exits(1).output(), `"code": 50`, "or later")
}

func TestInstallerMayWriteToAnotherUsersFolder(t *testing.T) {
	t.Parallel()
	bedtest.Need(t, "/usr/bin/setpriv") // busybox has one that cannot drop capabilities
	n, folder := newNode(t, "bridge"), t.TempDir()
	must(t, errors.Join(os.Chown(folder, 1001, 1001), os.Chmod(folder, 0o755)))
	manifest, err := os.ReadFile("../packaging/kubernetes/install-plugin.yaml")
	must(t, err)
	granted := "-all"
	if added := regexp.MustCompile(`add: \[(.*)\]`).FindSubmatch(manifest); added != nil {
		granted += ",+" + strings.ReplaceAll(strings.ToLower(string(added[1])), ", ", ",+")
	}
	n.run(command(t, "setpriv --bounding-set "+granted+" "+binary+"-cni install "+folder)).exits(0)
	n.run(command(t, folder+"/policer-cni help")).remarks("chained CNI plugin")
}
