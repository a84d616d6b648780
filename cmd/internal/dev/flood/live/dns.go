package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/xdp-policer/policer/cmd/internal/dev/flood"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

const (
	queryName = "www.example.test"
	zone      = `$TTL 60
@ SOA ns hostmaster 1 3600 600 86400 60
@ NS ns
ns A 198.51.100.1
www A 192.0.2.80
`
	// nsd's own rate limit is off, so that only the limiter loses queries.
	configuration = `server:
  ip-address: %[1]v
  username: ""
  database: ""
  pidfile: ""
  zonesdir: %[2]q
  xfrdir: %[2]q
  xfrdfile: ""
  zonelistfile: "zones"
  rrl-ratelimit: 0
remote-control:
  control-enable: no
zone:
  name: example.test
  zonefile: zone
`
)

func dnsService() service {
	const match, afterFlags = "{proto: udp, dport: 53}", "\x00\x01\x00\x00\x00\x00\x00\x00\x03www\x07example\x04test\x00\x00\x01\x00\x01"
	attacks := []attack{{name: flood.None.String()}}
	for _, kind := range flood.Kinds {
		attacks = append(attacks, attack{kind.String(), func(c *flood.Crowd) flood.Packet {
			return flood.Packet{From: c.Attacker(kind), Port: 53, TTL: 64, Payload: []byte("\x00\x00\x00\x00" + afterFlags)}
		}})
	}
	// dnsperf numbers its queries from 0, and asks for recursion.
	attacks = append(attacks, attack{"random sources that copy the clients", func(c *flood.Crowd) flood.Packet {
		p := fromLinux(c, 53)
		p.Payload = append(binary.BigEndian.AppendUint16(nil, uint16(c.IntN(2*regularRate))), "\x01\x00"+afterFlags...)
		return p
	}})
	return service{
		serve: serveDNS, attacks: attacks,
		limiters: []limiter{{"nftables", installNftables}, {"policer", policerWith(match, "")}, {guardedName, policerWith(match, guarded)}},
		askAsRegulars: func(ctx context.Context, s *site, seconds int) (answers, error) {
			return s.query(ctx, s.crowd.Regulars, regularRate, seconds)
		},
		askAsNewcomers: func(ctx context.Context, s *site, seconds int) (answers, error) {
			return s.query(ctx, s.crowd.Newcomers, 1, seconds)
		},
		cell: outcome.served,
	}
}

func serveDNS(ctx context.Context, s *site) error {
	err := s.start(exec.CommandContext(ctx, "nsd", "-d", "-c", filepath.Join(s.folder, "nsd.conf")), map[string]string{
		"zone": zone, "queries": queryName + " A\n", "nsd.conf": fmt.Sprintf(configuration, testbed.DeviceIPv4, s.folder),
	})
	if err != nil {
		return err
	}
	for range 10 {
		if a, err := s.query(ctx, []netip.Addr{testbed.PeerIPv4}, 10, 1); err != nil || a.answered > 0 {
			return err
		}
	}
	return errors.New("nsd does not answer")
}

// query runs a dnsperf for each address, since one has only one.
func (s *site) query(ctx context.Context, from []netip.Addr, perSecond, seconds int) (total answers, err error) {
	each := make([]answers, len(from))
	var clients errgroup.Group
	for i, address := range from {
		clients.Go(func() error {
			// Clients that all start at once would stay in step.
			time.Sleep(time.Second / time.Duration(perSecond) * time.Duration(i) / time.Duration(len(from)))
			report, err := output(s.bed.Outside, exec.CommandContext(ctx, "dnsperf", "-s", testbed.DeviceIPv4.String(), "-a", address.String(),
				"-d", filepath.Join(s.folder, "queries"), "-Q", strconv.Itoa(perSecond), "-l", strconv.Itoa(seconds), "-t", "1", "-q", "1000"))
			if err != nil {
				return err
			}
			_, figures, _ := strings.Cut(report, "Queries sent:")
			_, err = fmt.Sscanf(figures, " %d\n Queries completed: %d", &each[i].asked, &each[i].answered)
			return err
		})
	}
	err = clients.Wait()
	for _, a := range each {
		total = answers{total.asked + a.asked, total.answered + a.answered}
	}
	return total, err
}
