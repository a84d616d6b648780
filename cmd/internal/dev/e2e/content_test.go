package e2e

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/bedtest"
)

// newSender is a host with addresses, whose own sockets send through the hook b0:egress.
func newSender(t *testing.T) *host {
	h := newHost(t)
	must(t, h.bed.Address())
	h.device = testbed.Device + ":egress"
	return h
}

// wantCounted waits until each rule has let so many packets conform.
func (h *host) wantCounted(want ...uint64) {
	h.t.Helper()
	var got []uint64
	eventually(h.t, "the packets are counted", func() bool {
		var missing int64
		got = nil
		for i, rule := range h.status().Rules {
			got, missing = append(got, rule.Conform.Packets), missing+int64(want[i]-rule.Conform.Packets)
		}
		return missing <= 0
	})
	if !slices.Equal(got, want) {
		h.t.Errorf("the rules took %d packets, want %d", got, want)
	}
}

// newCgroup returns an open cgroup below the root, and its name as nft takes it.
func newCgroup(t *testing.T) (*os.File, string) {
	const top = "/sys/fs/cgroup"
	for _, root := range []string{top, top + "/unified"} {
		var fs unix.Statfs_t
		if unix.Statfs(root, &fs) != nil || fs.Type != unix.CGROUP2_SUPER_MAGIC {
			continue
		}
		path, err := os.MkdirTemp(root, "policer-test") //nolint:usetesting // A cgroup is a folder of that file system.
		must(t, err)
		t.Cleanup(func() { must(t, os.Remove(path)) })
		folder, err := os.Open(path)
		must(t, err)
		t.Cleanup(func() { folder.Close() })
		name, err := filepath.Rel(top, path)
		must(t, err)
		return folder, name
	}
	bedtest.Skip(t, "needs cgroup v2 under %s", top)
	return nil, ""
}

func TestNftablesSelectsACgroupAndASourceBeforeNAT(t *testing.T) {
	bedtest.Need(t, "nft", "ip", "bash")
	h := newSender(t)
	cgroup, name := newCgroup(t)
	lan, err := testbed.NewNamespace()
	must(t, err)
	defer lan.Close()
	ip(t, h.namespace, "link add lan0 up type veth peer name c0 netns "+lan.Path(), "address add 10.0.0.1/24 dev lan0")
	ip(t, lan, "link set c0 up", "address add 10.0.0.2/24 dev c0", "address add 10.0.0.3/24 dev c0", "route add default via 10.0.0.1")
	must(t, h.namespace.Do(func() error { return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0) }))
	h.run(command(t, "nft -f "+file(t, fmt.Sprintf(`table ip t {
		chain own { type filter hook output priority 0; socket cgroupv2 level 1 %q meta mark set 0x15; }
		chain routed { type filter hook forward priority 0; ip saddr 10.0.0.2 meta mark set 0x20; }
		chain hide { type nat hook postrouting priority 100; masquerade; }
	}`, name)))).exits(0)
	h.apply(fmt.Sprintf(`rules:
  - {name: cgroup, match: {mark: 0x10/0xf0, dport: 9000}, rate: 1/day, burst: 3}
  - {name: customer, match: {mark: 0x20, src: %s, dport: 9000}, per: mark, rate: 1/day, burst: 4}
  - {name: rest, match: {dport: 9000}}`, testbed.DeviceIPv4))

	for _, inCgroup := range []bool{true, false} {
		send := command(t, "bash -c")
		send.Args = append(send.Args, fmt.Sprintf("for i in {1..10}; do echo >/dev/udp/%s/9000; done", testbed.PeerIPv4))
		send.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: inCgroup, CgroupFD: int(cgroup.Fd())}
		h.run(send).exits(0)
	}
	for _, last := range []byte{2, 3} {
		must(t, lan.Do(func() error {
			c, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(10, 0, 0, last)})
			if err != nil {
				return err
			}
			defer c.Close()
			for i := 0; i < 10 && err == nil; i++ {
				_, err = c.WriteToUDP(nil, &net.UDPAddr{IP: testbed.PeerIPv4.AsSlice(), Port: 9000})
			}
			return err
		}))
	}
	h.wantCounted(3, 4, 20)
	wantPhrases(t, h.ok("flows "+h.device).output(), "mark 0x20")
	wantPhrases(t, h.ok("flows --json "+h.device).output(), `"key":{"mark":32},"tokens":0,"refused":6`)
}

func TestMarkIsRefusedWhereItCannotBeSeen(t *testing.T) {
	t.Run("unattached", func(t *testing.T) {
		h := newHost(t)
		marked := file(t, "rules: [{name: a, match: {mark: 1}}]")
		h.policer("apply --dry-run b0 " + marked).exits(2).remarks("tc mode")
		h.policer("apply b0 "+marked).exits(2).remarks("tc mode", "b0:egress")
		h.wantShown(noPolicer)
		h.ok("apply --mode tc b0 " + marked).remarks("ingress comes before nftables")
	})
	inBothModes(t, func(_ *testing.T, h *host) {
		h.ok("set b0 a --rate 1pps")
		before := h.shown()
		for _, keys := range []string{"--mark 1", "--per mark", "--fair mark"} {
			h.policer("set b0 a " + keys).exits(2).remarks("tc mode")
		}
		h.wantShown(before)
	})
}

// TCP keeps what a program writes in pages of its own, apart from the headers.
//
//kernels:chosen
func TestPayloadOutsideTheFirstBufferOfALocalSender(t *testing.T) {
	h := newSender(t)
	h.apply(`rules: [{name: get, match: {payload: "0:'GET '"}}, {name: far, match: {payload: "250:'marker'"}}]`)
	var listener net.Listener
	must(t, h.bed.Outside.Do(func() (err error) {
		listener, err = net.Listen("tcp4", testbed.PeerIPv4.String()+":0")
		return err
	}))
	defer listener.Close()
	var client net.Conn
	must(t, h.namespace.Do(func() (err error) {
		client, err = net.DialTimeout("tcp4", listener.Addr().String(), patience)
		return err
	}))
	defer client.Close()
	server, err := listener.Accept()
	must(t, err)
	defer server.Close()
	filler := strings.Repeat(".", 250)
	for _, step := range []struct {
		text         string
		isGet, isFar bool
	}{{"PUT /", false, false}, {filler + "marke", false, false}, {"GET /", true, false}, {filler + "marker" + filler, true, true}} {
		_, err := io.WriteString(client, step.text)
		must(t, err)
		_, err = io.CopyN(io.Discard, server, int64(len(step.text)))
		must(t, err)
		if rules := h.status().Rules; (rules[0].Conform.Packets > 0) != step.isGet || (rules[1].Conform.Packets > 0) != step.isFar {
			t.Fatalf("after %q, the rules have taken %+v", step.text, rules)
		}
	}
}
