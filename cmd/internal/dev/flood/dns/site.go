package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/vishvananda/netlink"

	"github.com/xdp-policer/policer/cmd/internal/dev/flood"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

// site is nsd at one end of a bed, and the crowd's addresses at the other. That end
// has no other link, so the answers to forged sources end there.
type site struct {
	bed    *testbed.Bed
	crowd  *flood.Crowd
	folder string
	nsd    *exec.Cmd
}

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

func newSite(ctx context.Context, crowd *flood.Crowd) (*site, error) {
	bed, err := testbed.New()
	if err != nil {
		return nil, err
	}
	s := &site{bed: bed, crowd: crowd}
	if err = s.route(); err == nil {
		err = s.serve(ctx)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *site) route() error {
	if err := s.bed.Address(); err != nil {
		return err
	}
	outside := s.bed.Outside
	return errors.Join(
		s.bed.Inside.Netlink.RouteAdd(&netlink.Route{Gw: testbed.PeerIPv4.AsSlice()}),
		outside.Edit(testbed.Peer, func(link netlink.Link) (err error) {
			for _, a := range slices.Concat(s.crowd.Regulars, s.crowd.Newcomers) {
				err = errors.Join(err, outside.Netlink.AddrAdd(link, &netlink.Addr{IPNet: netlink.NewIPNet(net.IP(a.AsSlice()))}))
			}
			return err
		}))
}

func (s *site) serve(ctx context.Context) (err error) {
	if s.folder, err = os.MkdirTemp("", "policer-dns"); err != nil {
		return err
	}
	for name, text := range map[string]string{
		"zone": zone, "queries": queryName + " A\n", "nsd.conf": fmt.Sprintf(configuration, testbed.DeviceIPv4, s.folder),
	} {
		if err := os.WriteFile(filepath.Join(s.folder, name), []byte(text), 0o600); err != nil {
			return err
		}
	}
	nsd := exec.CommandContext(ctx, "nsd", "-d", "-c", filepath.Join(s.folder, "nsd.conf"))
	nsd.Cancel = func() error { return nsd.Process.Signal(syscall.SIGTERM) }
	if err := s.bed.Inside.Start(nsd); err != nil {
		return err
	}
	s.nsd = nsd
	for range 10 {
		if a, err := s.ask(ctx, []netip.Addr{testbed.PeerIPv4}, 10, 1); err != nil || a.answered > 0 {
			return err
		}
	}
	return errors.New("nsd does not answer")
}

func (s *site) close() {
	if s.nsd != nil {
		_ = s.nsd.Cancel()
		_ = s.nsd.Wait()
	}
	_ = os.RemoveAll(s.folder)
	s.bed.Close()
}
