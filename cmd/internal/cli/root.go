// Package cli is the policer command line, with one file for each command.
package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/policy"
)

// version is set by the linker in a release build.
var version string

// NewRoot returns the policer command with all its subcommands.
func NewRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "policer",
		Short: "Limit the rate of packets with XDP and tc",
		Long: `Policer limits the rate of the packets that a network device receives (DEV) or
sends (DEV:egress), in all or for each flow. The policy lives in the kernel, so
policing goes on after a command exits, until detach or a reboot.

Exit status is 0 on success, 1 on failure, and 2 on wrong usage or an invalid
policy. A failed command changes nothing.`,
		Example: `  # Let each source send 100 DNS queries a second
  policer set eth0 dns --proto udp --dport 53 --per src --rate 100pps

  # See what it does, save it, and take it off again
  policer status eth0
  policer show eth0 > eth0.yaml
  policer detach eth0`,
		Version:       buildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("policer {{.Version}}\n")
	root.SetFlagErrorFunc(withNearestFlag)
	root.AddCommand(
		newAttachCommand(),
		newSetCommand(),
		newDeleteCommand(),
		newResetCommand(),
		newListCommand(),
		newApplyCommand(),
		newRunCommand(),
		newConfirmCommand(),
		newWatchdogCommand(),
		newShowCommand(),
		newSaveCommand(),
		newRestoreCommand(),
		newDetachCommand(),
		newCheckCommand(),
		newImportCommand(),
		newDemoCommand(),
		newStatusCommand(),
		newFlowsCommand(),
		newTopCommand(),
		newDumpCommand(),
		newWatchCommand(),
		newMetricsCommand(),
		newReplayCommand(),
		newSuggestCommand(),
	)
	return root
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return cmp.Or(version, info.Main.Version)
	}
	return version
}

// Main runs the process's command line and returns its exit status.
func Main() int {
	root := NewRoot()
	// Cobra gives its own errors no type, but finds them all before a command runs.
	ran := false
	root.PersistentPreRun = func(*cobra.Command, []string) { ran = true }
	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	remark(cmd, "policer: %s", strings.TrimSpace(err.Error()))
	if !ran {
		remark(cmd, "See '%s --help'.", cmd.CommandPath())
	}
	if !ran || errors.As(err, new(usageError)) || errors.As(err, new(*policy.Error)) {
		return 2
	}
	return 1
}

// interruptible ends a command's context, and not the process, at SIGINT or SIGTERM.
func interruptible(run func(*cobra.Command, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		ctx, stop := signal.NotifyContext(cmd.Root().Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		cmd.SetContext(ctx)
		return run(cmd, args)
	}
}

// usageError is a mistake on the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }
