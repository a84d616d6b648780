// Package thread deals with what Linux keeps for each thread: its CPUs and its network namespace.
package thread

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// OnCPU calls f on the nth of the CPUs that the process may use, counting round, and tells it which that is.
func OnCPU(nth int, f func(cpu int) error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var allowed, one unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return err
	}
	var cpus []int
	for cpu := 0; len(cpus) < allowed.Count(); cpu++ {
		if allowed.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	cpu := cpus[nth%len(cpus)]
	one.Set(cpu)
	if err := unix.SchedSetaffinity(0, &one); err != nil {
		return err
	}
	defer func() { _ = unix.SchedSetaffinity(0, &allowed) }() // it was allowed a moment ago
	return f(cpu)
}

// NamespaceCookie identifies the network namespace. Unlike its inode's number, it is never given to another.
func NamespaceCookie() (uint64, error) {
	socket, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return 0, fmt.Errorf("identify the network namespace: %w", err)
	}
	defer unix.Close(socket)
	return unix.GetsockoptUint64(socket, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
}
