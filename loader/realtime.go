package loader

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const softIRQLock = "CONFIG_PREEMPT_RT_NEEDS_BH_LOCK=y"

var errPreempts = errors.New("this real-time kernel can interrupt one packet with another on the same CPU, which would mix up their verdicts: " +
	"use a kernel without PREEMPT_RT, or one whose configuration in /boot or /proc/config.gz has " + softIRQLock)

// checkPreemption refuses a kernel on which two packets could share one CPU's scratch and counters.
func checkPreemption() error {
	var name unix.Utsname
	_ = unix.Uname(&name) // fails only for a bad address
	if preemptsPackets(unix.ByteSliceToString(name.Release[:]), unix.ByteSliceToString(name.Version[:]), os.DirFS("/")) {
		return errPreempts
	}
	return nil
}

// preemptsPackets takes the words of "uname -r" and "uname -v". A real-time kernel used to hold a
// lock while it handled a packet. That became an option in 6.18, and in the patches for 6.17.
func preemptsPackets(release, version string, root fs.FS) bool {
	var major, minor int
	_, _ = fmt.Sscanf(release, "%d.%d", &major, &minor) // every release starts so
	if !strings.Contains(version, "PREEMPT_RT") || major<<8|minor < 6<<8|17 {
		return false
	}
	// Distributions give one or the other. A configuration that cannot be read shows no lock.
	config, _ := fs.ReadFile(root, "boot/config-"+release)
	packed, _ := fs.ReadFile(root, "proc/config.gz")
	if unpacked, err := gzip.NewReader(bytes.NewReader(packed)); err == nil {
		config, _ = io.ReadAll(unpacked)
	}
	return !bytes.Contains(config, []byte(softIRQLock))
}
