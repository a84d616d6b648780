// Package sandbox joins two private network namespaces by a link, sends frames
// across it and counts those that arrive. It never touches the host's own devices.
package sandbox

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

// The addresses that frames go to by default.
var (
	DeviceIPv4 = netip.MustParseAddr("198.51.100.1")
	DeviceIPv6 = netip.MustParseAddr("2001:db8:ffff::1")
)

var (
	peerMAC   = net.HardwareAddr{2, 0, 0, 0, 0, 0xa}
	deviceMAC = net.HardwareAddr{2, 0, 0, 0, 0, 0xb}
)

// Link leads from Peer, in Outside, to Device, in Inside. It has no addresses
// and carries nothing but what it is told to send.
type Link struct {
	Outside, Inside *Namespace
	socket          int
}

// New makes a link of a veth pair. Without the privilege to do so, its error wraps
// [os.ErrPermission].
func New() (*Link, error) { return NewOn((*Link).addVeth) }

// NewOn makes a link of what plug provides: a device named Peer in
// Outside and one named Device in Inside, both down.
func NewOn(plug func(*Link) error) (_ *Link, err error) {
	l := &Link{socket: -1}
	defer func() {
		if err != nil {
			l.Close()
		}
	}()
	if l.Outside, err = NewNamespace(); err != nil {
		return nil, err
	}
	if l.Inside, err = NewNamespace(); err != nil {
		return nil, err
	}
	if err := plug(l); err != nil {
		return nil, err
	}
	if err := errors.Join(raise(l.Outside, Peer, peerMAC), raise(l.Inside, Device, deviceMAC)); err != nil {
		return nil, err
	}
	if err := l.AwaitCarrier(); err != nil {
		return nil, err
	}
	if l.socket, err = packetSocket(l.Outside, Peer, 0, sendDirectly); err != nil {
		return nil, err
	}
	return l, nil
}

// addVeth gives each CPU a queue of its own: with one queue, native XDP would
// run on one CPU at a time.
func (l *Link) addVeth() error {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.NumTxQueues, attrs.NumRxQueues = Peer, runtime.NumCPU(), runtime.NumCPU()
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerNamespace = Device, netlink.NsFd(l.Inside.handle)
	if err := l.Outside.Netlink.LinkAdd(veth); err != nil {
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
func (l *Link) AwaitCarrier() error {
	return await("a carrier on "+Peer, func() (bool, error) {
		peer, err := l.Outside.Netlink.LinkByName(Peer)
		return err == nil && peer.Attrs().OperState == netlink.OperUp, err
	})
}

// Close removes the link, along with whatever is attached to its devices.
func (l *Link) Close() {
	if l.socket >= 0 {
		_ = unix.Close(l.socket)
		l.socket = -1
	}
	for _, n := range []*Namespace{l.Outside, l.Inside} {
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
