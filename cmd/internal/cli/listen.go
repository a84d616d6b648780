package cli

import (
	"fmt"
	"net"

	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/loader"
)

const defaultListen = "127.0.0.1:9876"

func addListenFlag(cmd *cobra.Command, address *string) {
	cmd.Flags().StringVar(address, "listen", defaultListen, "`ADDRESS:PORT` to serve on")
}

func listenForScrapes(cmd *cobra.Command, address string) (net.Listener, error) {
	if _, _, err := net.SplitHostPort(address); err != nil {
		return nil, usagef("--listen %q is not an address and a port: write it as %s or [::1]:9876", address, defaultListen)
	}
	// Missing privileges are better told now than at the first scrape.
	if _, err := loader.Devices(); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w: choose another address with --listen", err)
	}
	remark(cmd, "serving http://%s/metrics", listener.Addr())
	return listener, nil
}
