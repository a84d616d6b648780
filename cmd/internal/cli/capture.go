package cli

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/cmd/internal/capture"
)

func addCaptureFlags(cmd *cobra.Command, o *capture.Options) {
	cmd.Flags().StringVar(&o.Interface, "interface", "", "take only the packets captured on the interface with this `NAME` or number")
	completeFlag(cmd, "interface")
	addNumberFlag(cmd, &o.MTU, "mtu", "the link's MTU in `BYTES`, at which TCP frames that offload merged are cut",
		68, 65535, "use a number from 68 to 65535, such as 1500")
}

// openCapture shows progress on a terminal, unless other lines are going there.
func openCapture(cmd *cobra.Command, path string, o capture.Options, terminalIsBusy bool) (*capture.File, error) {
	var progress io.Writer
	if isTerminal(cmd.ErrOrStderr()) && !terminalIsBusy {
		progress = cmd.ErrOrStderr()
	}
	file, err := capture.Open(path, progress)
	if err == nil {
		file.Options = o
	}
	return file, err
}
