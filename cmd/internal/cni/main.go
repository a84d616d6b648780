// Package cni is a chained CNI plugin that takes the place of the bandwidth plugin.
//
// It keeps no record of its own. All that it makes hangs on the host's end of a
// container's veth, and ends with that device.
package cni

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/version"
)

const (
	pluginName = "policer-cni"
	usage      = pluginName + ` is a chained CNI plugin that limits a container's traffic. A runtime runs it.
"` + pluginName + ` install FOLDER" copies it to where the runtime looks, such as /opt/cni/bin.`
)

// Main serves one call of a runtime, or else the command line, and returns the exit status.
func Main(args []string) int {
	switch {
	case len(args) == 0:
		calls := skel.CNIFuncs{Add: add, Del: del, Check: check, Status: status, GC: func(*skel.CmdArgs) error { return nil }}
		// Chaining came with 0.3.0, and network providers still write lists of 0.3.1.
		if err := skel.PluginMainFuncsWithError(calls, version.PluginSupports("0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"), usage); err != nil {
			_ = err.Print() // the status tells of the failure too
			return 1
		}
	case len(args) == 2 && args[0] == "install":
		if err := install(args[1]); err != nil {
			fmt.Fprintf(os.Stderr, "%s: %v\n", pluginName, err)
			return 1
		}
	default:
		fmt.Fprintln(os.Stderr, usage)
		return 2
	}
	return 0
}

// install is for an image that has no cp. A runtime may be running the old file, so it is replaced and never rewritten.
func install(folder string) error {
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer self.Close()
	duplicate, err := os.CreateTemp(folder, "."+pluginName)
	if err != nil {
		return err
	}
	defer os.Remove(duplicate.Name())
	_, err = io.Copy(duplicate, self)
	if err := errors.Join(err, duplicate.Chmod(0o755), duplicate.Sync(), duplicate.Close()); err != nil {
		return err
	}
	return os.Rename(duplicate.Name(), filepath.Join(folder, pluginName))
}
