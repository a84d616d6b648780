package cli

import (
	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/cmd/internal/metrics"
)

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
		RunE: interruptible(func(cmd *cobra.Command, _ []string) error {
			listener, err := listenForScrapes(cmd, listen)
			if err != nil {
				return err
			}
			exporter.Failed = func(err error) { remark(cmd, "%v", err) }
			return metrics.Serve(cmd.Context(), listener, exporter.Handler())
		}),
	}
	addListenFlag(cmd, &listen)
	cmd.Flags().StringSliceVar(&exporter.Expected, "expect", nil, "report policer_attached 0 while `DEV` has no policer; may be repeated")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("expect", completeDevices))
	addRulesFlag(cmd, &exporter.Rules)
	return cmd
}

func addRulesFlag(cmd *cobra.Command, rules *metrics.Rules) {
	addChoiceFlag(cmd, rules, "rules", "`WHICH` rules get series: all (default), active (those that have seen a packet) or none",
		string(metrics.AllRules), string(metrics.ActiveRules), string(metrics.NoRules))
}
