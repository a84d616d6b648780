package cni

import (
	"fmt"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// hostEnd returns the name of the peer of the container's device. An index means
// something in one namespace only, so each end must lead to the other.
func hostEnd(args *skel.CmdArgs) (string, error) {
	container, err := netns.GetFromPath(args.Netns)
	if err != nil {
		return "", fmt.Errorf("open the container's network namespace %s: %w", args.Netns, err)
	}
	defer container.Close()
	inside, err := netlink.NewHandleAt(container, unix.NETLINK_ROUTE)
	if err != nil {
		return "", fmt.Errorf("enter the container's network namespace %s: %w", args.Netns, err)
	}
	defer inside.Close()
	own, err := inside.LinkByName(args.IfName)
	if err != nil {
		return "", fmt.Errorf("look up the container's %s: %w", args.IfName, err)
	}
	if own.Type() != "veth" {
		return "", fmt.Errorf("the container's %s is of type %s, and cannot be limited: only a veth can", args.IfName, own.Type())
	}
	if peer, err := netlink.LinkByIndex(own.Attrs().ParentIndex); err == nil && peer.Type() == "veth" && peer.Attrs().ParentIndex == own.Attrs().Index {
		if id, err := netlink.GetNetNsIdByFd(int(container)); err == nil && id >= 0 && id == peer.Attrs().NetNsID {
			return peer.Attrs().Name, nil
		}
	}
	return "", fmt.Errorf("the other end of the container's %s is not on the host", args.IfName)
}
