package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gopacket/gopacket/layers"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/cmd/internal/dev/flood"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

const (
	nginxConfiguration = `daemon off;
pid %q;
events {}
http { access_log off; server { listen %v:80; location / { return 200 "hello\n"; } } }
`
	// patience ends before a lost SYN is sent again.
	patience = 900 * time.Millisecond
	// In pages a second.
	regularPages, newcomerPages = 200, 40
)

// strangers are the addresses of the clients that come once. No flood forges them.
var strangers = net.IPNet{IP: net.IP{128, 0, 0, 0}, Mask: net.CIDRMask(3, 32)}

func webService() service {
	const match = `{proto: tcp, tcp-flags: "syn,!ack"}`
	return service{
		serve: serveWeb,
		attacks: []attack{
			{name: flood.None.String()},
			{"bare SYNs with one window", func(c *flood.Crowd) flood.Packet {
				return flood.Packet{From: c.Attacker(flood.RandomSources), Port: 80, TTL: 64, ID: uint16(c.Uint32()), TCP: &layers.TCP{SYN: true, Seq: c.Uint32(), Window: 512}}
			}},
			{"SYNs that copy the clients'", linuxSYN},
		},
		limiters: []limiter{
			{"cookies alone", func(context.Context, *testbed.Bed) error { return nil }},
			{"policer", policerWith(match, "")},
			{guardedName, policerWith(match, guarded)},
		},
		askAsRegulars: func(_ context.Context, s *site, seconds int) (answers, error) {
			return s.browse(regularPages, seconds, func() netip.Addr { return s.crowd.Regulars[rand.IntN(regulars)] }), nil
		},
		askAsNewcomers: func(_ context.Context, s *site, seconds int) (answers, error) {
			return s.browse(newcomerPages, seconds, func() netip.Addr {
				return netip.AddrFrom4([4]byte{strangers.IP[0] + byte(rand.IntN(32)), byte(rand.Uint32()), byte(rand.Uint32()), 1})
			}), nil
		},
		cell: func(o outcome) string { return fmt.Sprintf("%s (%.0fk)", o.served(), o.serverRate/1000) },
	}
}

func linuxSYN(c *flood.Crowd) flood.Packet {
	p, stamp := fromLinux(c, 80), c.Uint32()
	p.TCP = &layers.TCP{SYN: true, Seq: c.Uint32(), Window: 64240, Options: []layers.TCPOption{
		{OptionType: layers.TCPOptionKindMSS, OptionData: []byte{1460 >> 8, 1460 & 0xff}},
		{OptionType: layers.TCPOptionKindSACKPermitted},
		{OptionType: layers.TCPOptionKindTimestamps, OptionData: []byte{byte(stamp >> 24), byte(stamp >> 16), byte(stamp >> 8), byte(stamp), 0, 0, 0, 0}},
		{OptionType: layers.TCPOptionKindNop},
		{OptionType: layers.TCPOptionKindWindowScale, OptionData: []byte{10}},
	}}
	return p
}

func serveWeb(ctx context.Context, s *site) error {
	const loopback = 1
	outside := s.bed.Outside
	err := errors.Join(
		outside.Up("lo"),
		outside.Netlink.RouteAdd(&netlink.Route{Dst: &strangers, LinkIndex: loopback, Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_LOCAL, Scope: netlink.SCOPE_HOST}),
		s.bed.Inside.Do(func() error { return os.WriteFile("/proc/sys/net/ipv4/tcp_syncookies", []byte("1"), 0) }),
		s.start(exec.CommandContext(ctx, "nginx", "-e", "stderr", "-c", filepath.Join(s.folder, "nginx.conf")), map[string]string{
			"nginx.conf": fmt.Sprintf(nginxConfiguration, filepath.Join(s.folder, "pid"), testbed.DeviceIPv4),
		}))
	if err != nil {
		return err
	}
	for range 50 {
		if err = s.fetch(testbed.PeerIPv4); err == nil {
			return nil
		}
		time.Sleep(100 * time.Millisecond)
	}
	return fmt.Errorf("nginx does not answer: %w", err)
}

// browse opens a connection for each page, at random times.
func (s *site) browse(perSecond, seconds int, from func() netip.Addr) answers {
	var clients sync.WaitGroup
	var answered atomic.Int64
	for range perSecond * seconds {
		clients.Go(func() {
			if time.Sleep(rand.N(time.Duration(seconds) * time.Second)); s.fetch(from()) == nil {
				answered.Add(1)
			}
		})
	}
	clients.Wait()
	return answers{perSecond * seconds, int(answered.Load())}
}

func (s *site) fetch(from netip.Addr) error {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: from.AsSlice()}, Deadline: time.Now().Add(patience)}
	return s.bed.Outside.Do(func() error {
		connection, err := dialer.Dial("tcp4", netip.AddrPortFrom(testbed.DeviceIPv4, 80).String())
		if err != nil {
			return err
		}
		defer connection.Close()
		_, err = io.WriteString(connection, "GET / HTTP/1.0\r\n\r\n")
		if err := errors.Join(err, connection.SetDeadline(dialer.Deadline)); err != nil {
			return err
		}
		page, err := io.ReadAll(connection)
		if err == nil && !bytes.HasSuffix(page, []byte("hello\n")) {
			err = fmt.Errorf("the page is %q", page)
		}
		return err
	})
}
