package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

// Traffic classes: a DSCP in the upper six bits, and ECN in the lower two.
const (
	af11, af12, af13 = 10 << 2, 12 << 2, 14 << 2
	ect0, ce         = 2, 3
)

// listener reads the datagrams that the host's IP stack, which checks every checksum, delivers.
type listener struct {
	*host
	socket *net.UDPConn
	peer   netip.Addr
}

func forEachFamily(t *testing.T, places []string, test func(l listener)) {
	at(t, places, func(t *testing.T, h *host) {
		must(t, h.bed.Address())
		for network, peer := range map[string]netip.Addr{"udp4": testbed.PeerIPv4, "udp6": testbed.PeerIPv6} {
			l := listener{host: h, peer: peer}
			must(t, h.bed.Inside.Do(func() (err error) {
				l.socket, err = net.ListenUDP(network, &net.UDPAddr{Port: 9000})
				return err
			}))
			defer l.socket.Close()
			raw, err := l.socket.SyscallConn()
			must(t, err)
			must(t, raw.Control(func(fd uintptr) {
				if peer.Is4() {
					must(t, unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_RECVTOS, 1))
				} else {
					must(t, unix.SetsockoptInt(int(fd), unix.IPPROTO_IPV6, unix.IPV6_RECVTCLASS, 1))
				}
			}))
			h.apply("rules: []")
			test(l)
		}
	})
}

// wantClasses sends a frame of each traffic class, and wants these to be delivered.
func (l listener) wantClasses(length int, sent, want []byte) {
	l.t.Helper()
	var frames [][]byte
	for _, class := range sent {
		frames = append(frames, testbed.UDP{Src: l.peer, TOS: class, Length: length}.Frame())
	}
	before := l.received()[l.peer].Packets
	must(l.t, l.bed.Send(frames...))
	var got []byte
	for range l.received()[l.peer].Packets - before {
		class, err := l.nextClass()
		must(l.t, err)
		got = append(got, class)
	}
	if !slices.Equal(got, want) {
		l.t.Errorf("%s sent the traffic classes %d in %d bytes, and %d arrived; want %d", l.peer, sent, length, got, want)
	}
}

func (l listener) nextClass() (byte, error) {
	if err := l.socket.SetReadDeadline(time.Now().Add(patience)); err != nil {
		return 0, err
	}
	control := make([]byte, 64)
	_, n, _, _, err := l.socket.ReadMsgUDP(make([]byte, 1), control)
	if err != nil {
		return 0, errors.Join(errors.New("the IP stack threw a passed packet away"), err)
	}
	_, class, _, err := unix.ParseOneSocketControlMessage(control[:n])
	if err != nil {
		return 0, err
	}
	return class[0], nil // a byte for IPv4, a little-endian int for IPv6
}

func TestMarkedPacketsReachASocket(t *testing.T) {
	t.Parallel()
	forEachFamily(t, allPlaces, func(l listener) {
		l.apply("rules: [{name: dscp, match: {proto: udp}, rate: 1/hour, burst: 2, conform: dscp af11, exceed: dscp af12}]")
		l.wantClasses(100, []byte{0, ect0, af13 | ce}, []byte{af11, af11 | ect0, af12 | ce})

		l.apply("rules: [{name: ecn, match: {proto: udp}, rate: 1/hour, burst: 1, exceed: ecn}]")
		l.wantClasses(100, []byte{ect0, af11 | ect0, af12}, []byte{ect0, af11 | ce})
	})
}

func TestObservingCountsAndChangesNothing(t *testing.T) {
	t.Parallel()
	notWhenShort(t)
	forEachFamily(t, []string{"native", "tc"}, func(l listener) {
		l.apply("rules: [{name: watch, match: {proto: udp}, rate: 1/hour, burst: 1, conform: dscp af11, observe: true}]")
		l.wantClasses(100, []byte{0, 0, 0}, []byte{0, 0, 0})
		if rule := l.status().Rules[0]; rule.Exceed.Packets != 2 || rule.Dropped.Packets+rule.Marked.Packets != 0 {
			l.t.Errorf("status counts %+v, want 2 packets exceeding and none dropped or marked", rule)
		}
	})
}

func TestThreeColorMetersSortFramesByLength(t *testing.T) {
	t.Parallel()
	notWhenShort(t)
	forEachFamily(t, []string{"native", "egress"}, func(l listener) {
		must(l.t, l.bed.SetMTU(9000))
		for i, second := range []string{"excess-burst: 4096", "peak-rate: 2bit, peak-burst: 4096"} {
			for length, want := range map[int]byte{2047: af11, 2049: af12, 4095: af12, 4097: af13} {
				// A new name gets new buckets.
				l.apply(fmt.Sprintf("rules: [{name: m%d-%d, match: {proto: udp}, rate: 1bit, burst: 2048, %s, "+
					"conform: dscp af11, exceed: dscp af12, violate: dscp af13}]", i, length, second))
				l.wantClasses(length, []byte{0}, []byte{want})
			}
		}
	})
}
