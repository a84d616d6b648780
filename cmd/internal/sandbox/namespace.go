package sandbox

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Namespace is a network namespace without a name. Only descriptors hold it, so
// it vanishes with its devices however the process ends.
type Namespace struct {
	// Netlink acts in the namespace from any thread.
	Netlink *netlink.Handle
	handle  netns.NsHandle
}

// NewNamespace makes an empty namespace. Without the privilege to do so, its
// error wraps [os.ErrPermission].
func NewNamespace() (*Namespace, error) {
	n := &Namespace{handle: netns.None()}
	err := onBorrowedThread(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() (err error) {
		if n.handle, err = netns.Get(); err != nil {
			return err
		}
		n.Netlink, err = netlink.NewHandle(unix.NETLINK_ROUTE)
		return err
	})
	if err != nil {
		n.Close()
		return nil, fmt.Errorf("make a network namespace: %w", err)
	}
	return n, nil
}

// Do calls f on a thread inside the namespace. Sockets and processes that f makes
// stay inside; goroutines that it starts do not.
func (n *Namespace) Do(f func() error) error {
	return onBorrowedThread(func() error { return netns.Set(n.handle) }, f)
}

// FD is the namespace's descriptor, which is good until Close.
func (n *Namespace) FD() int { return int(n.handle) }

// Edit looks a device up and passes it to a netlink call, such as n.Netlink.LinkSetUp.
func (n *Namespace) Edit(device string, call func(netlink.Link) error) error {
	link, err := n.Netlink.LinkByName(device)
	if err == nil {
		err = call(link)
	}
	if err != nil {
		return fmt.Errorf("device %s: %w", device, err)
	}
	return nil
}

// Up brings a device up without a link-local address, so that it sends nothing unasked.
func (n *Namespace) Up(device string) error {
	const generateNoAddress = 1 // IN6_ADDR_GEN_MODE_NONE
	return n.Edit(device, func(link netlink.Link) error {
		err := n.Netlink.LinkSetIP6AddrGenMode(link, generateNoAddress)
		if err != nil && !errors.Is(err, unix.EAFNOSUPPORT) {
			return err
		}
		return n.Netlink.LinkSetUp(link)
	})
}

// Close lets go of the namespace.
func (n *Namespace) Close() {
	if n.Netlink != nil {
		n.Netlink.Close()
	}
	_ = n.handle.Close()
}

// onBorrowedThread calls f in the network namespace that enter moves its thread to.
// The thread is put back, not thrown away: it may be the main one, which
// /proc/self describes, or the parent of a process that would die with it.
func onBorrowedThread(enter, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := netns.Get()
	if err != nil {
		return err
	}
	defer home.Close()
	if err := enter(); err != nil {
		return fmt.Errorf("enter a network namespace: %w", err)
	}
	defer func() { must(netns.Set(home)) }()
	return f()
}
