//go:build guest

package e2e

import (
	codec "encoding/binary"
	"net"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

// pacing sends one packet at once, and each later one after 20 ms more.
const pacing = " paced --proto udp --rate 50pps --burst 1 --exceed delay --queue fifo --max-delay 5s"

func TestManualsIFBRecipeShapesAndKeepsTimesOfArrival(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	must(t, h.bed.Address())
	// As a policer leaves it before Linux 6.6.
	h.run(command(t, "tc qdisc add dev b0 clsact")).exits(0)
	page, err := os.ReadFile("../../../../docs/shaping.md")
	must(t, err)
	recipe := regexp.MustCompile("ip link add (ifb\\w*) [^`]*").FindStringSubmatch(strings.ReplaceAll(string(page), "eth0", "b0"))
	for line := range strings.Lines(recipe[0]) {
		h.run(command(t, strings.Replace(line, "policer", binary, 1))).exits(0)
	}
	hook := recipe[1] + ":egress"
	h.ok("set " + hook + " uploads --rate 8kbit --burst 47 --queue fifo --max-delay 5s")

	route{h.bed.Outside, h.bed.Inside, testbed.DeviceIPv4}.open(t)
	sink := listenUDP(t, h.namespace, testbed.DeviceIPv4, 9000)
	defer sink.Close()
	setOption(t, sink, unix.SOL_SOCKET, unix.SO_TIMESTAMP, 1)
	must(t, sink.SetReadDeadline(time.Now().Add(patience)))
	start := time.Now()
	sendDatagrams(t, h.bed.Outside, testbed.DeviceIPv4, 10)
	for i := range 10 {
		var stamp unix.Timeval
		control := make([]byte, 64)
		_, _, _, _, err := sink.ReadMsgUDP(make([]byte, 16), control)
		must(t, err)
		_, err = codec.Decode(control[unix.CmsgLen(0):], codec.NativeEndian, &stamp)
		must(t, err)
		// A frame of 47 bytes takes 47 ms.
		if at := time.Unix(stamp.Unix()); at.Before(start.Add(time.Duration(i)*46*time.Millisecond)) || at.After(time.Now()) {
			t.Errorf("datagram %d was sent at %v, and arrived at %v", i, start, at)
		}
	}
}

// routeMulticast forwards what the server sends to a group from up0 to b0, as a routing daemon would.
func (r *router) routeMulticast(group netip.Addr) {
	const mrtInit, mrtAddVIF, mrtAddMFC, byIndex = 200, 202, 204, 8
	type virtualInterface struct {
		Number           uint16
		Flags, Threshold uint8
		_, Index, _      uint32
	}
	type entry struct {
		Source, Group [4]byte
		From          uint16
		LeastTTLs     [32]uint8
		_             [18]byte
	}
	var socket int
	must(r.t, r.namespace.Do(func() (err error) {
		socket, err = unix.Socket(unix.AF_INET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_IGMP)
		return err
	}))
	r.t.Cleanup(func() { _ = unix.Close(socket) })
	set := func(option int, value []byte, err error) {
		must(r.t, err)
		must(r.t, unix.SetsockoptString(socket, unix.IPPROTO_IP, option, string(value)))
	}
	must(r.t, unix.SetsockoptInt(socket, unix.IPPROTO_IP, mrtInit, 1))
	for number, name := range []string{"up0", "b0"} {
		link, err := r.namespace.Netlink.LinkByName(name)
		must(r.t, err)
		value, err := codec.Append(nil, codec.NativeEndian, virtualInterface{Number: uint16(number), Flags: byIndex, Index: uint32(link.Attrs().Index)})
		set(mrtAddVIF, value, err)
	}
	value, err := codec.Append(nil, codec.NativeEndian, entry{Source: [4]byte{192, 0, 2, 2}, Group: group.As4(), LeastTTLs: [32]uint8{255, 1}})
	set(mrtAddMFC, value, err)
}

func (r *router) wantMulticastRouted(t *testing.T) {
	group := netip.MustParseAddrPort("239.1.1.1:9000")
	r.routeMulticast(group.Addr())
	var sink *net.UDPConn
	must(t, r.subscribers.Do(func() error {
		device, err := net.InterfaceByName(testbed.Peer)
		if err == nil {
			sink, err = net.ListenMulticastUDP("udp4", device, net.UDPAddrFromAddrPort(group))
		}
		return err
	}))
	defer sink.Close()
	// The kernel then stamps every packet that any device receives.
	setOption(t, sink, unix.SOL_SOCKET, unix.SO_TIMESTAMP, 1)
	source := listenUDP(t, r.server, group.Addr(), 0)
	defer source.Close()
	setOption(t, source, unix.IPPROTO_IP, unix.IP_MULTICAST_TTL, 8)
	for got := range 50 {
		_, err := source.WriteToUDPAddrPort([]byte("television"), group)
		if must(t, err); !arrives(t, sink, 10*time.Second) {
			t.Fatalf("%d of 50 datagrams arrived", got)
		}
	}
}

func (r *router) wantNoWaitBehindALabel(t *testing.T) {
	switchOn := command(t, "sysctl -w net.mpls.platform_labels=200 net.mpls.conf.a0.input=1")
	switchOn.ended(r.subscribers.Run(switchOn.Cmd)).exits(0)
	labels := command(t, "ip -family mpls route add 100 dev lo")
	labels.ended(r.subscribers.Run(labels.Cmd)).exits(0)
	ip(t, r.namespace, "route replace 10.1.0.0/16 encap mpls 100 via "+testbed.PeerIPv4.String())
	// A socket that is not connected gives its packets no hash.
	source, busy, idle := listenUDP(t, r.server, subscriber(1), 0), r.listenUDP(1), r.listenUDP(2)
	defer source.Close()
	send := func(number int) {
		_, err := source.WriteToUDPAddrPort([]byte("probe"), netip.AddrPortFrom(subscriber(number), sinkPort))
		must(t, err)
	}
	send(1)
	if !arrives(t, busy, patience) {
		t.Fatal("nothing arrives behind the label")
	}
	send(1)
	send(2)
	if !arrives(t, idle, patience) || arrives(t, busy, 100*time.Millisecond) {
		t.Error("an idle subscriber waited until the busy one's turn had come")
	}
}

func TestShaperHoldsUpNoOtherTraffic(t *testing.T) {
	t.Parallel()
	r := newRouter(t)
	r.ok("set b0:egress plans --dst 10.1.0.0/16 --per dst --max-flows 64 --rate 15/minute --burst 1 --exceed delay --queue fifo --max-delay 5s")
	t.Run("multicast", r.wantMulticastRouted)
	t.Run("MPLS", r.wantNoWaitBehindALabel)
}

func TestQueuesThatATapGainsShapeToo(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	var queues [4]*os.File
	for i := range queues {
		queues[i] = openTap(t, h.namespace, unix.IFF_TAP|unix.IFF_MULTI_QUEUE)
	}
	switchQueues := func(flag uint16) {
		request, err := unix.NewIfreq("")
		must(t, err)
		request.SetUint16(flag)
		for _, queue := range queues[1:] {
			raw, err := queue.SyscallConn()
			must(t, err)
			must(t, raw.Control(func(fd uintptr) { must(t, unix.IoctlIfreq(int(fd), unix.TUNSETQUEUE, request)) }))
		}
	}
	switchQueues(unix.IFF_DETACH_QUEUE)
	ip(t, h.namespace, "link set t0 up arp off", "address add 10.9.0.1/24 dev t0")
	h.ok("set t0:egress" + pacing)
	switchQueues(unix.IFF_ATTACH_QUEUE)

	const flows = 32
	arrivals, start := make(chan int, flows), time.Now()
	for i, queue := range queues {
		go func() {
			frame := make([]byte, 2048)
			for n, err := queue.Read(frame); err == nil; n, err = queue.Read(frame) {
				if strings.HasSuffix(string(frame[:n]), "probe") {
					arrivals <- i
				}
			}
		}()
	}
	for range flows {
		sendDatagrams(t, h.namespace, netip.MustParseAddr("10.9.0.2"), 1)
	}
	used := map[int]bool{}
	for i := range flows {
		select {
		case queue := <-arrivals:
			if used[queue] = true; time.Since(start) < time.Duration(i)*20*time.Millisecond {
				t.Fatalf("packet %d left by queue %d after only %v", i, queue, time.Since(start))
			}
		case <-time.After(patience):
			t.Fatalf("%d of %d packets left", i, flows)
		}
	}
	if said := h.ok("status t0").output(); len(used) < 2 || strings.Contains(said, "not shaping") {
		t.Errorf("%d queues were used, and status says:\n%s", len(used), said)
	}
}

func TestQueuesThatEthtoolAddsHaveFQ(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	ip(t, h.namespace, "link del b0", "link add b0 up numtxqueues 4 type veth peer name a0 numrxqueues 4")
	h.run(command(t, "ethtool -L b0 tx 2")).exits(0)
	h.ok("set b0:egress" + pacing)
	h.run(command(t, "ethtool -L b0 tx 4")).exits(0)
	h.wantQdiscs("mq fq fq fq fq")
}

func TestSetChecksFQAsApplyDoes(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.ok("apply b0:egress " + file(t, "malformed: pass\nrules: [{name: plan, rate: 1mbit, exceed: delay, observe: true}]"))
	h.run(command(t, "tc qdisc add dev b0 root handle 7: pfifo")).exits(0)
	h.policer("set b0:egress plan --unset observe").exits(1).remarks("cannot shape", "pfifo 7:")
	h.run(command(t, "tc qdisc del dev b0 root")).exits(0)
	h.ok("set b0:egress plan --unset observe").remarks("installed the fq qdisc")

	// 100 ms of the new rate are 446,429 packets of 28 bytes.
	h.ok("set b0:egress plan --rate 1gbit")
	wantPhrases(t, h.run(command(t, "tc qdisc show dev b0")).output(), "flow_limit 446529p")
}
