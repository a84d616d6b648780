package testbed

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"time"
)

// Transfer sends over one TCP connection from Peer to Device, which need their
// addresses. It returns the bytes that arrived, and a time within which all were sent.
func (b *Bed) Transfer(length time.Duration) (arrived int64, within time.Duration, err error) {
	var listener *net.TCPListener
	if err := b.Inside.Do(func() (err error) {
		listener, err = net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(netip.AddrPortFrom(DeviceIPv4, 0)))
		return err
	}); err != nil {
		return 0, 0, err
	}
	defer listener.Close()

	start := time.Now()
	var sender net.Conn
	if err := b.Outside.Do(func() (err error) {
		sender, err = net.DialTimeout("tcp4", listener.Addr().String(), time.Minute)
		return err
	}); err != nil {
		return 0, 0, err
	}
	defer sender.Close()
	receiver, err := listener.Accept()
	if err != nil {
		return 0, 0, err
	}
	defer receiver.Close()
	go func() {
		for block := make([]byte, 128<<10); ; {
			if _, err := sender.Write(block); err != nil {
				return
			}
		}
	}()
	err = receiver.SetReadDeadline(time.Now().Add(length))
	for block := make([]byte, 128<<10); err == nil; {
		var n int
		n, err = receiver.Read(block)
		arrived += int64(n)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = nil
	}
	return arrived, time.Since(start), err
}
