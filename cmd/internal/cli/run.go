package cli

import (
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/cmd/internal/diff"
	"github.com/xdp-policer/policer/cmd/internal/follow"
	"github.com/xdp-policer/policer/cmd/internal/metrics"
	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/loader"
)

type runFlags struct {
	options  loader.Options
	listen   string
	state    string
	exporter metrics.Exporter
}

func newRunCommand() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run DEV FILE [DEV FILE]...",
		Short: "Keep devices' policies the same as files', and serve metrics",
		Long: `Run applies FILE, and applies it again when it changes, when the device comes back,
and on SIGHUP. While the file is invalid, the last good policy stays and the metric
policer_file_applied is 0.

DEV may be "default", for the device of the default route, or a pattern such as
'vnet*'. Each device that matches it, now or later, gets a policer of its own.
Several, as in eth0,eth1, share one, which each joins when it is there.

It logs incidents as watch does, and serves /metrics and /healthz until it is stopped.
Policing goes on after that.`,
		Example: `  policer run eth0 /etc/policer/eth0.yaml
  policer run default:egress policy.yaml --listen :9876
  policer run 'vnet*' uploads.yaml 'vnet*:egress' downloads.yaml`,
		Args: func(cmd *cobra.Command, args []string) error {
			// Only the last pair can be short.
			return operands("DEV", "FILE")(cmd, args[max(len(args)-1, 0)&^1:])
		},
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			return completeDeviceThen(cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault))(cmd, args[len(args)&^1:], typed)
		},
		RunE: f.run,
	}
	addListenFlag(cmd, &f.listen)
	cmd.Flags().BoolVar(&f.exporter.OnlyExpected, "own-metrics", false, "serve the metrics of each DEV alone, where another process serves the host's")
	cmd.Flags().StringVar(&f.state, "state", "", "restore each policer from this `folder`, and save it there every five minutes and at the end")
	addRulesFlag(cmd, &f.exporter.Rules)
	addDeviceFlags(cmd, &f.options)
	return cmd
}

func (f *runFlags) newFollower(cmd *cobra.Command, args []string) (*follow.Follower, error) {
	var pairs []follow.Pair
	for pair := range slices.Chunk(args, 2) {
		if pair[1] == "-" {
			return nil, usagef("run reads FILE again and again, so it cannot be standard input: use apply")
		}
		pairs = append(pairs, follow.Pair{Hook: pair[0], Path: pair[1]})
	}
	follower, err := follow.New(pairs)
	if err != nil {
		return nil, usageError{err}
	}
	follower.Options = f.options
	follower.Failed = func(err error) { remark(cmd, "not applied: %v", err) }
	follower.StateFolder = f.state
	follower.StateFailed = func(err error) { remark(cmd, "%v", err) }
	follower.Restored = func(hook string, r *loader.Restored) { _ = reportRestore(cmd, report.Text(hook)+": ", r) }
	// Policing must not depend on whether the log can be written.
	follower.Changed = func(c *loader.Change) {
		if follower.Several() {
			_ = printLines(cmd, report.Text(c.Device.Hook())+":")
		}
		_ = reportApply(cmd, c, f.options, diff.Lines(c.Before, c.After, diff.Brief))
	}
	return follower, nil
}

func (f *runFlags) run(cmd *cobra.Command, args []string) error {
	follower, err := f.newFollower(cmd, args)
	if err != nil {
		return err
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
	if err := follower.Start(ctx, hangups); err != nil {
		return err
	}

	f.exporter.Failed = func(err error) { remark(cmd, "%v", err) }
	f.exporter.Files = func() (files []metrics.File) {
		for _, s := range follower.States() {
			files = append(files, metrics.File{Hook: s.Hook, Applied: s.Applied, Vacant: s.Vacant})
		}
		return files
	}
	mux := f.exporter.Handler()
	mux.HandleFunc("GET /healthz", follower.ServeHealth)
	awaitWatch := watchFollowed(ctx, cmd, follower)
	err = metrics.Serve(ctx, listener, mux)
	stop()
	awaitWatch()
	follower.Wait()
	return err
}
