package cli

import (
	"context"
	"encoding/json"
	"sync"

	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/cmd/internal/follow"
	"github.com/xdp-policer/policer/cmd/internal/watch"
	"github.com/xdp-policer/policer/loader"
)

func newWatchCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "watch [DEV]",
		Short: "Log floods and bans as they happen",
		Long: `Watch prints a line when a rule or group starts to drop heavily, and one when that
has ended: the times, the peak, the totals, and what the dropped packets had in
common. It also prints a line for each ban, and sums them up when there are many.

Without DEV it watches every policer in this network namespace, now or later. It
runs until it is interrupted, changes no verdict, and gives way to a dump.`,
		Example:           "  policer watch\n  policer watch eth0 --json >> incidents.jsonl",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeDevices,
		RunE: interruptible(func(cmd *cobra.Command, args []string) error {
			w := watch.Watcher{
				Hooks:  loader.Devices,
				Log:    func(e *watch.Event) error { return printLines(cmd, e.String()) },
				Failed: func(err error) { remark(cmd, "%v", err) },
			}
			if asJSON {
				w.Log = func(e *watch.Event) error { return json.NewEncoder(cmd.OutOrStdout()).Encode(e) }
			}
			// A watch that could never see anything fails now, and not on the morning after.
			if _, err := loader.Devices(); err != nil {
				return err
			}
			subject := "every policer"
			if len(args) > 0 {
				if _, err := loader.Lookup(args[0]); err != nil {
					return err
				}
				subject, w.Hooks = args[0], func() ([]string, error) { return hooksOf(args[0]) }
			}
			return w.Run(cmd.Context(), func() { remark(cmd, "watching %s", subject) })
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object on each line")
	return cmd
}

// watchFollowed logs the incidents on a follower's hooks until ctx is done.
func watchFollowed(ctx context.Context, cmd *cobra.Command, follower *follow.Follower) (wait func()) {
	w := watch.Watcher{
		Hooks: func() (hooks []string, _ error) {
			for _, s := range follower.States() {
				if !s.Vacant {
					hooks = append(hooks, s.Hook)
				}
			}
			return hooks, nil
		},
		Log:    func(e *watch.Event) error { return printLines(cmd, e.String()) },
		Failed: func(err error) { remark(cmd, "%v", err) },
	}
	var running sync.WaitGroup
	running.Go(func() {
		if err := w.Run(ctx, func() {}); err != nil {
			remark(cmd, "no longer logging incidents: %v", err)
		}
	})
	return running.Wait
}
