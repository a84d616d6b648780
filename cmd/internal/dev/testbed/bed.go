// Package testbed joins two private network namespaces by a link, sends frames
// across it and counts those that arrive. It serves the demo, the benchmark and
// the tests, and never touches the host's own devices.
package testbed

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The two ends of the link. Traffic leaves by Peer and arrives on Device, which
// is the one to police.
const (
	Peer   = "a0"
	Device = "b0"
)

// The addresses that [Bed.Address] assigns.
var (
	PeerIPv4   = netip.MustParseAddr("198.51.100.2")
	DeviceIPv4 = netip.MustParseAddr("198.51.100.1")
	PeerIPv6   = netip.MustParseAddr("2001:db8:ffff::2")
	DeviceIPv6 = netip.MustParseAddr("2001:db8:ffff::1")
)

var (
	peerMAC   = net.HardwareAddr{2, 0, 0, 0, 0, 0xa}
	deviceMAC = net.HardwareAddr{2, 0, 0, 0, 0, 0xb}
)

// Bed is a link from Peer, in Outside, to Device, in Inside. It has no addresses
// and carries nothing but what it is told to send.
type Bed struct {
	Outside, Inside *Namespace
	socket          int
}

// New makes a bed on a veth pair. Without the privilege to do so, its error wraps
// [os.ErrPermission].
func New() (*Bed, error) { return NewOn((*Bed).addVeth) }

// NewOn makes a bed on the link that plug provides: a device named Peer in
// Outside and one named Device in Inside, both down.
func NewOn(plug func(*Bed) error) (_ *Bed, err error) {
	b := &Bed{socket: -1}
	defer func() {
		if err != nil {
			b.Close()
		}
	}()
	if b.Outside, err = NewNamespace(); err != nil {
		return nil, err
	}
	if b.Inside, err = NewNamespace(); err != nil {
		return nil, err
	}
	if err := plug(b); err != nil {
		return nil, err
	}
	if err := errors.Join(raise(b.Outside, Peer, peerMAC), raise(b.Inside, Device, deviceMAC)); err != nil {
		return nil, err
	}
	if err := b.AwaitCarrier(); err != nil {
		return nil, err
	}
	if b.socket, err = packetSocket(b.Outside, Peer, 0, sendDirectly); err != nil {
		return nil, err
	}
	return b, nil
}

// addVeth gives each CPU a queue of its own: with one queue, native XDP would
// run on one CPU at a time.
func (b *Bed) addVeth() error {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.NumTxQueues, attrs.NumRxQueues = Peer, runtime.NumCPU(), runtime.NumCPU()
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerNamespace = Device, netlink.NsFd(b.Inside.handle)
	if err := b.Outside.Netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("make a veth pair: %w", err)
	}
	return nil
}

func raise(n *Namespace, device string, mac net.HardwareAddr) error {
	if err := n.Edit(device, func(link netlink.Link) error { return n.Netlink.LinkSetHardwareAddr(link, mac) }); err != nil {
		return err
	}
	return n.Up(device)
}

// AwaitCarrier returns once Peer can send, which is a moment after both ends are up.
func (b *Bed) AwaitCarrier() error {
	return await("a carrier on "+Peer, func() (bool, error) {
		link, err := b.Outside.Netlink.LinkByName(Peer)
		return err == nil && link.Attrs().OperState == netlink.OperUp, err
	})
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

// Close removes the bed, along with whatever is attached to its devices.
func (b *Bed) Close() {
	if b.socket >= 0 {
		_ = unix.Close(b.socket)
		b.socket = -1
	}
	for _, n := range []*Namespace{b.Outside, b.Inside} {
		if n != nil {
			n.Close()
		}
	}
}

// patience is long enough for an emulated machine under load.
const patience = 30 * time.Second

func await(what string, done func() (bool, error)) error {
	for start := time.Now(); time.Since(start) < patience; time.Sleep(time.Millisecond) {
		if ok, err := done(); ok || err != nil {
			return err
		}
	}
	return fmt.Errorf("gave up waiting for %s after %v", what, patience)
}

// packetSocket opens a socket on a device, prepares it, and then binds it to an
// ethertype. With ethertype 0 it receives nothing.
func packetSocket(n *Namespace, device string, ethertype uint16, prepare func(socket int) error) (int, error) {
	socket := -1
	err := n.Edit(device, func(link netlink.Link) error {
		return n.Do(func() (err error) {
			if socket, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0); err != nil {
				return err
			}
			if err = prepare(socket); err == nil {
				err = unix.Bind(socket, &unix.SockaddrLinklayer{Ifindex: link.Attrs().Index, Protocol: networkOrder(ethertype)})
			}
			if err != nil {
				_ = unix.Close(socket)
			}
			return err
		})
	})
	if err != nil {
		return -1, fmt.Errorf("open a packet socket: %w", err)
	}
	return socket, nil
}
