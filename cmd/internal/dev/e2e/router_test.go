//go:build guest

package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

// router forwards from a server to subscribers, who have all of 10.1.0.0/16. It sends
// to them through b0, which has a transmit queue for each CPU and takes merged frames.
type router struct {
	*host
	server, subscribers *testbed.Namespace
	// received counts the bytes of payload that reach each subscriber.
	received [1024]atomic.Int64
}

const sinkPort = 5001

func subscriber(number int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, 1, byte(number >> 8), byte(number)})
}

func newRouter(t *testing.T) *router {
	bed, err := testbed.NewOn(func(b *testbed.Bed) error {
		return b.Inside.Run(command(t, "ip link add b0 numtxqueues 2 numrxqueues 2 type veth peer name a0 numtxqueues 2 numrxqueues 2 netns "+b.Outside.Path()).Cmd)
	})
	must(t, err)
	t.Cleanup(bed.Close)
	must(t, bed.Address())
	r := &router{host: &host{t: t, bed: bed, namespace: bed.Inside, device: "b0:egress"}, subscribers: bed.Outside}
	r.server, err = testbed.NewNamespace()
	must(t, err)
	t.Cleanup(r.server.Close)

	r.batch(r.namespace, "ip", "link add up0 up type veth peer name s0 netns "+r.server.Path(),
		"address add 192.0.2.1/24 dev up0", "route add 10.1.0.0/16 via "+testbed.PeerIPv4.String())
	r.batch(r.server, "ip", "link set s0 up", "address add 192.0.2.2/24 dev s0", "route add default via 192.0.2.1")
	r.batch(r.subscribers, "ip", "link set lo up", "route add local 10.1.0.0/16 dev lo", "route add default via "+testbed.DeviceIPv4.String())
	r.run(command(t, "sysctl -w net.ipv4.ip_forward=1")).exits(0)
	r.sinkTCP(r.subscribers, net.Conn.LocalAddr)
	return r
}

// batch gives ip or tc many commands at once, since a process is slow to start in a guest.
func (r *router) batch(n *testbed.Namespace, program string, lines ...string) {
	r.t.Helper()
	p := command(r.t, program+" -batch -")
	p.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
	p.ended(n.Run(p.Cmd)).exits(0)
}

type tally struct{ *atomic.Int64 }

func (t tally) Write(b []byte) (int, error) {
	t.Add(int64(len(b)))
	return len(b), nil
}

// sinkTCP counts what it receives for the subscriber at one end of each connection.
func (r *router) sinkTCP(in *testbed.Namespace, end func(net.Conn) net.Addr) {
	var listener net.Listener
	must(r.t, in.Do(func() (err error) {
		listener, err = net.Listen("tcp4", fmt.Sprint(":", sinkPort))
		return err
	}))
	r.t.Cleanup(func() { listener.Close() })
	go func() {
		for c, err := listener.Accept(); err == nil; c, err = listener.Accept() {
			to := end(c).(*net.TCPAddr).IP.To4()
			go func() {
				defer c.Close()
				_, _ = io.Copy(tally{&r.received[int(to[2])<<8|int(to[3])]}, c) // it ends in a reset
			}()
		}
	}()
}

func (r *router) listenUDP(number int) *net.UDPConn {
	var sink *net.UDPConn
	must(r.t, r.subscribers.Do(func() (err error) {
		sink, err = net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(subscriber(number), sinkPort)))
		return err
	}))
	r.t.Cleanup(func() { sink.Close() })
	raw, err := sink.SyscallConn()
	must(r.t, err)
	must(r.t, raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 16<<20) }))
	must(r.t, err)
	return sink
}

func (r *router) dial(from *testbed.Namespace, network string, number int, congestion string) (c net.Conn) {
	dialer := net.Dialer{Timeout: patience}
	if congestion != "" {
		dialer.Control = func(_, _ string, raw syscall.RawConn) (err error) {
			return errors.Join(raw.Control(func(fd uintptr) {
				err = unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, congestion)
			}), err)
		}
	}
	must(r.t, from.Do(func() (err error) {
		c, err = dialer.Dial(network, netip.AddrPortFrom(subscriber(number), sinkPort).String())
		return err
	}))
	r.t.Cleanup(func() { c.Close() })
	return c
}

// load is traffic that runs until it is stopped.
type load struct {
	*router
	connections []*net.TCPConn
	others      []io.Closer
	running     sync.WaitGroup
	calls       []*caller
	// spells start and stop while the load is measured.
	spells []*spell
}

func (l *load) tcp(from *testbed.Namespace, number, connections int, congestion string) {
	for range connections {
		l.connections = append(l.connections, l.dial(from, "tcp4", number, congestion).(*net.TCPConn))
	}
}

// spell is a load for a part of the time.
type spell struct {
	load
	from, until time.Duration
	sent, again float64
}

func (l *load) spell(from, until time.Duration) *load {
	s := &spell{load: load{router: l.router}, from: from, until: until}
	l.spells = append(l.spells, s)
	return &s.load
}

func (s *spell) run() {
	time.Sleep(s.from)
	s.start()
	time.Sleep(s.until - s.from)
	s.sent, s.again = s.segments()
	s.stop()
}

// Payloads that fill a frame of 1514 bytes.
const tcpPayload, udpPayload = 1448, 1472

func (l *load) udp(number int, megabits float64) {
	c, sink := l.dial(l.server, "udp4", number, ""), l.listenUDP(number)
	l.others = append(l.others, c, sink)
	l.running.Go(func() { _, _ = io.Copy(tally{&l.received[number]}, sink) })
	l.running.Go(func() {
		payload, start := make([]byte, udpPayload), time.Now()
		for sent := 0.0; ; sent++ {
			if sent*udpPayload*8 > megabits*1e6*time.Since(start).Seconds() {
				time.Sleep(2 * time.Millisecond)
			}
			if _, err := c.Write(payload); errors.Is(err, net.ErrClosed) {
				return
			}
		}
	})
}

func (l *load) start() {
	for _, c := range l.connections {
		l.running.Go(func() {
			for data, err := make([]byte, 64<<10), error(nil); err == nil; {
				_, err = c.Write(data)
			}
		})
	}
}

func (l *load) stop() {
	for _, c := range l.connections {
		must(l.t, errors.Join(c.SetLinger(0), c.Close()))
	}
	for _, c := range l.others {
		c.Close()
	}
	l.running.Wait()
}

// segments adds up the load's TCP connections.
func (l *load) segments() (sent, again float64) {
	for _, c := range l.connections {
		raw, err := c.SyscallConn()
		must(l.t, err)
		var info *unix.TCPInfo
		must(l.t, raw.Control(func(fd uintptr) { info, err = unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO) }))
		must(l.t, err)
		sent, again = sent+float64(info.Data_segs_out), again+float64(info.Total_retrans)
	}
	for _, s := range l.spells {
		sent, again = sent+s.sent, again+s.again
	}
	return sent, again
}
