package cni

import (
	"fmt"
	"net"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
)

// policerProgram is the name of the policer's programs, and of its tc filters.
const policerProgram = "policer"

// findShortcut names a device of the host on which another tool's tc program receives
// packets, if there is one. Only such a program can call bpf_redirect_peer, which skips the
// host's end of a veth. Whether it does cannot be told, since it may run others.
func findShortcut() (device string, err error) {
	all, err := net.Interfaces()
	if err != nil {
		return "", fmt.Errorf("list the host's devices: %w", err)
	}
	// The errors are those of a device that has just gone, or of a kernel without tcx.
	for _, d := range all {
		chain, err := link.QueryPrograms(link.QueryOptions{Target: d.Index, Attach: ebpf.AttachTCXIngress})
		if err == nil && slices.ContainsFunc(chain.Programs, isOtherProgram) {
			return d.Name, nil
		}
		filters, _ := netlink.FilterList(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: d.Index}}, netlink.HANDLE_MIN_INGRESS)
		if slices.ContainsFunc(filters, isOtherFilter) {
			return d.Name, nil
		}
	}
	return "", nil
}

func isOtherProgram(attached link.AttachedProgram) bool {
	program, err := ebpf.NewProgramFromID(attached.ID)
	if err != nil {
		return false
	}
	defer program.Close()
	info, err := program.Info()
	return err == nil && info.Name != policerProgram
}

func isOtherFilter(f netlink.Filter) bool {
	program, ok := f.(*netlink.BpfFilter)
	return ok && program.Name != policerProgram
}
