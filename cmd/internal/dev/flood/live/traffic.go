package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/xdp-policer/policer/cmd/internal/dev/flood"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

// fromLinux has a random source, and the headers that the clients' kernel gives their packets.
func fromLinux(c *flood.Crowd, port uint16) flood.Packet {
	const firstPort, lastPort = 32768, 60999
	from := netip.AddrPortFrom(c.Attacker(flood.RandomSources).Addr(), uint16(firstPort+c.IntN(lastPort-firstPort+1)))
	return flood.Packet{From: from, Port: port, TTL: 64, ID: uint16(c.Uint32()), DontFragment: true}
}

type answers struct{ asked, answered int }

func (a answers) percent() float64 { return 100 * float64(a.answered) / float64(a.asked) }

// outcome is the percentage of answers that clients got, and the packets a second of the flood and of the server.
type outcome struct{ regulars, newcomers, floodRate, serverRate float64 }

func (o outcome) served() string { return fmt.Sprintf("%.0f / %.0f", o.regulars, o.newcomers) }

func (s *site) sentByServer() (uint64, error) {
	link, err := s.bed.Inside.Netlink.LinkByName(testbed.Device)
	if err != nil {
		return 0, err
	}
	return link.Attrs().Statistics.TxPackets, nil
}

// endure lets the regulars call for a while, and then counts from the flood's first moment.
func (s *site) endure(ctx context.Context, frames [][]byte, span time.Duration, cpu int) (o outcome, err error) {
	if _, err := s.askAsRegulars(ctx, s, 2); err != nil {
		return o, err
	}
	start := time.Now()
	before, err := s.sentByServer()
	if err != nil {
		return o, err
	}
	floodCtx, stopFlood := context.WithCancel(ctx)
	defer stopFlood()
	var flooder, clients errgroup.Group
	if frames != nil {
		flooder.Go(func() error {
			// A flood that waits for its CPU leaves gaps, in which any limiter serves the
			// clients. The thread ends with this goroutine.
			runtime.LockOSThread()
			if err := syscall.Setpriority(syscall.PRIO_PROCESS, syscall.Gettid(), -20); err != nil {
				return err
			}
			sent, err := s.bed.Stream(floodCtx, testbed.Stream{Frames: frames, For: span + time.Minute, PerSecond: floodRate, CPU: cpu})
			o.floodRate = float64(sent.Packets) / sent.End.Sub(sent.Start).Seconds()
			return err
		})
	}
	measure := func(ask func(context.Context, *site, int) (answers, error), percent *float64) {
		clients.Go(func() error {
			a, err := ask(ctx, s, int(span.Seconds()))
			*percent = a.percent()
			return err
		})
	}
	measure(s.askAsRegulars, &o.regulars)
	measure(s.askAsNewcomers, &o.newcomers)
	err = clients.Wait()
	stopFlood()
	after, countErr := s.sentByServer()
	o.serverRate = float64(after-before) / time.Since(start).Seconds()
	err = errors.Join(err, countErr, flooder.Wait())
	return o, err
}
