package cli

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/cmd/internal/metrics"
	"github.com/xdp-policer/policer/loader"
)

const defaultListen = "127.0.0.1:9876"

func newMetricsCommand() *cobra.Command {
	var (
		listen   string
		exporter metrics.Exporter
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
			exporter.Failed = func(err error) { remark(cmd, "%v", err) }
			remark(cmd, "serving http://%s/metrics", listener.Addr())
			return metrics.Serve(ctx, listener, exporter.Handler())
		},
	}
	cmd.Flags().StringVar(&listen, "listen", defaultListen, "`ADDRESS:PORT` to serve on")
	cmd.Flags().StringSliceVar(&exporter.Expected, "expect", nil, "report policer_attached 0 while `DEV` has no policer; may be repeated")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("expect", completeDevices))
	addRulesFlag(cmd, &exporter.Rules)
	return cmd
}

func addRulesFlag(cmd *cobra.Command, rules *metrics.Rules) {
	choices := []string{string(metrics.AllRules), string(metrics.ActiveRules), string(metrics.NoRules)}
	cmd.Flags().Func("rules", "`WHICH` rules get series: all (default), active (those that have seen a packet) or none", func(text string) error {
		if text = strings.ToLower(text); !slices.Contains(choices, text) {
			return errors.New("use all, active or none")
		}
		*rules = metrics.Rules(text)
		return nil
	})
	completeFlag(cmd, "rules", choices...)
}
