package cli

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

func newConfirmCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "confirm DEV",
		Short: "Keep the policy that apply --confirm put in place",
		Long: `Confirm keeps the policy that 'apply --confirm' put in place. It fails if nothing
awaits confirmation, or if the time has run out. Run it over a new connection,
which proves that the policy still lets you in.`,
		Example: `  policer apply eth0 eth0.yaml --confirm 60s
  policer confirm eth0`,
		Args:              operands("DEV"),
		ValidArgsFunction: completeDevices,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := loader.Confirm(args[0]); err != nil {
				return err
			}
			return printLines(cmd, "confirmed: the policy stays")
		},
	}
}

func remindToConfirm(cmd *cobra.Command, device string, left time.Duration) {
	remark(cmd, "the previous policy comes back in %s unless you run: policer confirm %s", left, device)
}

const (
	watchdogCommand = "await-confirm"
	// leashFD is the first of a child's extra files.
	leashFD = 3
)

// applyGuarded has the watchdog running before a change that needs confirming is made.
func applyGuarded(device string, o loader.Options, edit func(*policy.Policy) error) (*loader.Change, error) {
	if o.ConfirmWithin == 0 || o.DryRun {
		return loader.Update(device, o, edit)
	}
	watched, err := loader.Lookup(device)
	if err != nil {
		return nil, err
	}
	leash, err := startWatchdog(watched.Index)
	if err != nil {
		return nil, err
	}
	defer leash.Close()
	if len(watched.Members()) == 1 {
		o.Index = watched.Index
	}
	return loader.Update(device, o, edit)
}

// startWatchdog starts the process that reverts an unconfirmed policy. It looks
// at the device once the leash is closed, which the kernel does if we are killed.
func startWatchdog(ifindex int) (leash io.Closer, err error) {
	theirs, ours, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	watchdog := exec.Cmd{
		Path:        "/proc/self/exe", // still this binary if an upgrade has replaced its file
		Args:        []string{os.Args[0], watchdogCommand, strconv.Itoa(ifindex)},
		Dir:         "/",
		ExtraFiles:  []*os.File{theirs},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := watchdog.Start(); err != nil {
		ours.Close()
		return nil, fmt.Errorf("nothing was applied, because the process that would revert it did not start: %w", err)
	}
	return ours, nil
}

func newWatchdogCommand() *cobra.Command {
	return &cobra.Command{
		Use:    watchdogCommand + " IFINDEX",
		Hidden: true,
		Args:   operands("IFINDEX"),
		RunE: func(cmd *cobra.Command, args []string) error {
			// Either can come when a login session ends, which is when the watchdog is needed.
			signal.Ignore(syscall.SIGHUP, syscall.SIGTERM)
			ifindex, err := strconv.Atoi(args[0])
			if err != nil {
				return usagef("IFINDEX: %w", err)
			}
			if _, err := io.Copy(io.Discard, os.NewFile(leashFD, "leash")); err != nil {
				return err
			}
			// Nobody is there to read an error, so outlast a busy lock or a shortage of memory.
			const retries = 30
			for try := 0; ; try++ {
				if err := loader.AwaitConfirm(cmd.Context(), ifindex); err == nil || try == retries {
					return err
				}
				time.Sleep(time.Second)
			}
		},
	}
}
