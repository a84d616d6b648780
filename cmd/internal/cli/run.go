package cli

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/xdp-policer/policer/cmd/internal/follow"
	"github.com/xdp-policer/policer/cmd/internal/metrics"
	"github.com/xdp-policer/policer/loader"
)

type runFlags struct {
	options  loader.Options
	listen   string
	exporter metrics.Exporter
}

func newRunCommand() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run DEV FILE",
		Short: "Keep a device's policy the same as a file's, and serve metrics",
		Long: `Run applies FILE, and applies it again when it changes, when the device comes back,
and on SIGHUP. While the file is invalid, the last good policy stays and the metric
policer_file_applied is 0. DEV may be "default", for the device of the default route.

It serves /metrics and /healthz until it is stopped. Policing goes on after that.`,
		Example: `  policer run eth0 /etc/policer/eth0.yaml
  policer run default:egress policy.yaml --listen :9876`,
		Args:              operands("DEV", "FILE"),
		ValidArgsFunction: completeDeviceThen(cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)),
		RunE:              func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0], args[1]) },
	}
	addListenFlag(cmd, &f.listen)
	cmd.Flags().BoolVar(&f.exporter.OnlyExpected, "own-metrics", false, "serve the metrics of DEV alone, where another process serves the host's")
	addRulesFlag(cmd, &f.exporter.Rules)
	addDeviceFlags(cmd, &f.options)
	return cmd
}

func (f *runFlags) run(cmd *cobra.Command, hook, path string) error {
	if path == "-" {
		return usagef("run reads FILE again and again, so it cannot be standard input: use apply")
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	listener, err := listenForScrapes(cmd, f.listen)
	if err != nil {
		return err
	}

	follower := &follow.Follower{
		Hook: hook, Path: path, Options: f.options,
		// Policing must not depend on whether the log can be written.
		Changed: func(c *loader.Change) { _ = reportApply(cmd, c, f.options, nil) },
		Failed:  func(err error) { remark(cmd, "not applied: %v", err) },
	}
	follower.Reload()
	f.exporter.Failed = func(err error) { remark(cmd, "%v", err) }
	f.exporter.Followed = func() string { return follower.State().Hook }
	f.exporter.Gauges = func() []metrics.Gauge {
		s := follower.State()
		return []metrics.Gauge{metrics.FileApplied(s.Hook, s.Applied)}
	}
	mux := f.exporter.Handler()
	mux.HandleFunc("GET /healthz", follower.ServeHealth)

	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return metrics.Serve(ctx, listener, mux) })
	follower.Run(ctx, hangups)
	return tasks.Wait()
}
