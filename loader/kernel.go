package loader

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/features"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/hook"
	"github.com/xdp-policer/policer/loader/internal/instance"
	"github.com/xdp-policer/policer/policy"
)

// settingFor describes a hook of this machine.
func settingFor(target hook.Target) (instance.Setting, error) {
	s := instance.Setting{Object: abi.XDP, Now: kernelNow}
	if target.TC {
		s.Object = abi.TC
	}
	if target.OldVLANPush {
		s.Host.Features |= abi.CFeatureUSES_OLD_VLAN_PUSH
	}
	if target.BareIP {
		s.Host.Features |= abi.CFeatureUSES_BARE_IP
	}
	if target.Mixed {
		s.Host.Features |= abi.CFeatureUSES_MIXED_FRAMES
	}
	if runtime.GOARCH != "amd64" {
		s.Host.Features |= abi.CFeatureUSES_FENCES
	}
	var err error
	s.Host.CPUs, err = possibleCPUs()
	return s, err
}

// possibleCPUs is a variable so that a test can play a larger machine.
var possibleCPUs = ebpf.PossibleCPU

// kernelNow reads the clock of bpf_ktime_get_ns.
func kernelNow() uint64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // fails only for an unknown clock
	return uint64(now.Nano() - timeNamespaceOffset())
}

// A time namespace shifts this process's clock, but not the program's.
var timeNamespaceOffset = sync.OnceValue(func() int64 {
	var seconds, nanoseconds int64
	offsets, _ := os.ReadFile("/proc/self/timens_offsets") // absent without time namespaces
	_, _ = fmt.Sscanf(string(offsets), "monotonic %d %d", &seconds, &nanoseconds)
	return seconds*1e9 + nanoseconds
})

type permissionError string

func (e permissionError) Error() string        { return string(e) }
func (e permissionError) Is(target error) bool { return target == os.ErrPermission }

// needCapabilities names what is missing, where the kernel would only say EPERM.
func needCapabilities(task string, capabilities ...int) error {
	names := map[int]string{unix.CAP_SYS_ADMIN: "CAP_SYS_ADMIN", unix.CAP_NET_ADMIN: "CAP_NET_ADMIN"}
	var held [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &held[0]); err != nil {
		return fmt.Errorf("read this process's capabilities: %w", err)
	}
	var missing []string
	for _, c := range capabilities {
		if held[0].Effective&(1<<c) == 0 {
			missing = append(missing, names[c])
		}
	}
	if missing == nil {
		return nil
	}
	return permissionError(fmt.Sprintf("%s needs %s: run it as root", task, strings.Join(missing, " and ")))
}

// explain puts a failed BPF call in the operator's terms.
func explain(err error) error {
	var refusal *ebpf.VerifierError
	switch {
	case err == nil || errors.As(err, new(*policy.Error)):
		return err
	case errors.Is(err, unix.EPERM):
		return permissionError("the kernel denies this process the use of BPF: run it as the host's root, " +
			"outside any user namespace or seccomp filter")
	case errors.Is(err, unix.ENOMEM):
		return fmt.Errorf("the kernel has no memory for this policy; free some, or lower max-flows: %w", unix.ENOMEM)
	case errors.Is(features.HaveProgramHelper(ebpf.XDP, asm.FnXdpGetBuffLen), ebpf.ErrNotSupported):
		return errors.New("this kernel is too old, or built without BPF: the policer needs Linux 5.18 or later")
	case errors.As(err, &refusal):
		// Not wrapped: the verifier says EACCES, which would pass for a lack of privileges.
		return fmt.Errorf("this kernel refused the program, which is a fault in the policer: %s", fmt.Sprintf("%-5v", refusal))
	}
	return err
}

func invalidf(format string, args ...any) error {
	return &policy.Error{Message: fmt.Sprintf(format, args...)}
}
