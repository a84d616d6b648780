package cli

import (
	"fmt"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/cmd/internal/metrics"
	"github.com/xdp-policer/policer/loader"
)

const defaultListen = "127.0.0.1:9876"

func newMetricsCommand() *cobra.Command {
	var (
		listen   string
		expected []string
	)
	cmd := &cobra.Command{
		Use:   "metrics",
		Short: "Serve counters and settings to Prometheus",
		Long: `Metrics serves /metrics for every policer in this network namespace, until it is
stopped. It reads the kernel at each scrape and changes nothing. There is no
authentication, so it listens on loopback unless told otherwise.`,
		Example: "  policer metrics --expect eth0",
		Args:    operands(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, _, err := net.SplitHostPort(listen); err != nil {
				return usagef("--listen %q is not an address and a port: write it as %s or [::1]:9876", listen, defaultListen)
			}
			// Missing privileges are better told now than at the first scrape.
			if _, err := loader.Devices(); err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			listener, err := net.Listen("tcp", listen)
			if err != nil {
				return fmt.Errorf("%w: choose another address with --listen", err)
			}
			remark(cmd, "serving http://%s/metrics", listener.Addr())
			return metrics.Serve(ctx, listener, metrics.Handler(expected, func(err error) { remark(cmd, "%v", err) }))
		},
	}
	cmd.Flags().StringVar(&listen, "listen", defaultListen, "`ADDRESS:PORT` to serve on")
	cmd.Flags().StringSliceVar(&expected, "expect", nil, "report policer_attached 0 while `DEV` has no policer; may be repeated")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("expect", completeDevices))
	return cmd
}
