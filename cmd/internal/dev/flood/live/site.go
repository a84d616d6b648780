package main

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/vishvananda/netlink"

	"github.com/xdp-policer/policer/cmd/internal/dev/flood"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

// site is a server at one end of a bed, and the crowd's addresses at the other. That end
// has no other link, so the answers to forged sources end there.
type site struct {
	*service
	bed    *testbed.Bed
	crowd  *flood.Crowd
	folder string
	server *exec.Cmd
}

func newSite(ctx context.Context, sv *service, crowd *flood.Crowd) (*site, error) {
	bed, err := testbed.New()
	if err != nil {
		return nil, err
	}
	s := &site{service: sv, bed: bed, crowd: crowd}
	s.folder, err = os.MkdirTemp("", "policer-live")
	if err = errors.Join(err, s.route()); err == nil {
		err = s.serve(ctx, s)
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

// start writes a server's files, and runs it until the site is closed.
func (s *site) start(server *exec.Cmd, files map[string]string) error {
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(s.folder, name), []byte(text), 0o600); err != nil {
			return err
		}
	}
	server.Cancel = func() error { return server.Process.Signal(syscall.SIGTERM) }
	if err := s.bed.Inside.Start(server); err != nil {
		return err
	}
	s.server = server
	return nil
}

func (s *site) close() {
	if s.server != nil {
		_ = s.server.Cancel()
		_ = s.server.Wait()
	}
	_ = os.RemoveAll(s.folder)
	s.bed.Close()
}
