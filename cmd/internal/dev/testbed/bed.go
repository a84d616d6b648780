// Package testbed adds to the demo's sandbox what the benchmark and the tests need
// besides: addresses, other kinds of link, and programs that run in its namespaces.
package testbed

import (
	"context"
	"errors"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/cmd/internal/sandbox"
	"github.com/xdp-policer/policer/internal/thread"
)

// The two ends of the link. Traffic leaves by Peer and arrives on Device.
const (
	Peer   = sandbox.Peer
	Device = sandbox.Device
)

// The addresses that [Bed.Address] assigns.
var (
	PeerIPv4   = netip.MustParseAddr("198.51.100.2")
	DeviceIPv4 = sandbox.DeviceIPv4
	PeerIPv6   = netip.MustParseAddr("2001:db8:ffff::2")
	DeviceIPv6 = sandbox.DeviceIPv6
)

// Traffic is made, sent and counted as in the sandbox.
type (
	UDP      = sandbox.UDP
	Stream   = sandbox.Stream
	Sent     = sandbox.Sent
	Receiver = sandbox.Receiver
	Counts   = sandbox.Counts
)

// These are the sandbox's too.
var (
	From     = sandbox.From
	Ethernet = sandbox.Ethernet
)

// OnCPU calls f on the nth of the CPUs that the process may use, counting round.
func OnCPU(nth int, f func() error) error {
	return thread.OnCPU(nth, func(int) error { return f() })
}

// Bed is a sandbox's link, with its namespaces.
type Bed struct {
	*sandbox.Link
	Outside, Inside *Namespace
}

// New makes a bed on a veth pair. Without the privilege to do so, its error wraps
// [os.ErrPermission].
func New() (*Bed, error) { return orError(sandbox.New()) }

// NewOn makes a bed on the link that plug provides: a device named Peer in
// Outside and one named Device in Inside, both down.
func NewOn(plug func(*Bed) error) (*Bed, error) {
	return orError(sandbox.NewOn(func(link *sandbox.Link) error { return plug(bedOn(link)) }))
}

func bedOn(link *sandbox.Link) *Bed {
	return &Bed{link, &Namespace{link.Outside}, &Namespace{link.Inside}}
}

func orError(link *sandbox.Link, err error) (*Bed, error) {
	if err != nil {
		return nil, err
	}
	return bedOn(link), nil
}

// SetMTU sets the MTU of both ends.
func (b *Bed) SetMTU(mtu int) error {
	set := func(n *Namespace, device string) error {
		return n.Edit(device, func(link netlink.Link) error { return n.Netlink.LinkSetMTU(link, mtu) })
	}
	return errors.Join(set(b.Outside, Peer), set(b.Inside, Device))
}

// Address gives both ends their IPv4 and IPv6 addresses, for tests that use sockets.
func (b *Bed) Address() error {
	return errors.Join(
		assign(b.Outside, Peer, PeerIPv4, 24), assign(b.Outside, Peer, PeerIPv6, 64),
		assign(b.Inside, Device, DeviceIPv4, 24), assign(b.Inside, Device, DeviceIPv6, 64))
}

func assign(n *Namespace, device string, address netip.Addr, bits int) error {
	network := &net.IPNet{IP: address.AsSlice(), Mask: net.CIDRMask(bits, address.BitLen())}
	return n.Edit(device, func(link netlink.Link) error {
		return n.Netlink.AddrAdd(link, &netlink.Addr{IPNet: network, Flags: unix.IFA_F_NODAD})
	})
}

// Send sends each frame once.
func (b *Bed) Send(frames ...[]byte) error {
	_, err := b.Stream(context.Background(), Stream{Frames: frames, Count: len(frames)})
	return err
}

// ReceiveOn starts counting on a device that the bed's traffic reaches.
func (b *Bed) ReceiveOn(n *Namespace, device string) (*Receiver, error) {
	return b.Link.ReceiveOn(n.Namespace, device)
}
