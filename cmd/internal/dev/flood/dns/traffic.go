package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sync/errgroup"

	"github.com/xdp-policer/policer/cmd/internal/dev/flood"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

// floodFrames are queries that the server would answer.
func floodFrames(crowd *flood.Crowd, kind flood.Kind, count int) (frames [][]byte, err error) {
	if kind == flood.None {
		return nil, nil
	}
	query := &layers.DNS{Questions: []layers.DNSQuestion{{Name: []byte(queryName), Type: layers.DNSTypeA, Class: layers.DNSClassIN}}}
	buffer := gopacket.NewSerializeBuffer()
	for range count {
		from := crowd.Attacker(kind)
		ip := &layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolUDP, SrcIP: from.Addr().AsSlice(), DstIP: testbed.DeviceIPv4.AsSlice()}
		udp := &layers.UDP{SrcPort: layers.UDPPort(from.Port()), DstPort: 53}
		if err := errors.Join(udp.SetNetworkLayerForChecksum(ip),
			gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, ip, udp, query)); err != nil {
			return nil, err
		}
		frames = append(frames, testbed.Ethernet(uint16(layers.EthernetTypeIPv4), buffer.Bytes()))
	}
	return frames, nil
}

type answers struct{ asked, answered int }

func (a answers) percent() float64 { return 100 * float64(a.answered) / float64(a.asked) }

// ask runs a dnsperf for each address, since one has only one.
func (s *site) ask(ctx context.Context, from []netip.Addr, perSecond, seconds int) (total answers, err error) {
	each := make([]answers, len(from))
	var clients errgroup.Group
	for i, address := range from {
		clients.Go(func() error {
			// Clients that all start at once would stay in step.
			time.Sleep(time.Second / time.Duration(perSecond) * time.Duration(i) / time.Duration(len(from)))
			report, err := output(s.bed.Outside, exec.CommandContext(ctx, "dnsperf", "-s", testbed.DeviceIPv4.String(), "-a", address.String(),
				"-d", filepath.Join(s.folder, "queries"), "-Q", strconv.Itoa(perSecond), "-l", strconv.Itoa(seconds), "-t", "1", "-q", "1000"))
			if err != nil {
				return err
			}
			_, figures, _ := strings.Cut(report, "Queries sent:")
			_, err = fmt.Sscanf(figures, " %d\n Queries completed: %d", &each[i].asked, &each[i].answered)
			return err
		})
	}
	err = clients.Wait()
	for _, a := range each {
		total = answers{total.asked + a.asked, total.answered + a.answered}
	}
	return total, err
}

// outcome is the percentage of answers that clients got, and the rate that the flood reached.
type outcome struct{ regulars, newcomers, floodRate float64 }

// endure lets the regulars call for a while, and then counts from the flood's first moment.
func (s *site) endure(ctx context.Context, frames [][]byte, span time.Duration, cpu int) (o outcome, err error) {
	if _, err := s.ask(ctx, s.crowd.Regulars, regularRate, 2); err != nil {
		return o, err
	}
	floodCtx, stopFlood := context.WithCancel(ctx)
	defer stopFlood()
	var attack, clients errgroup.Group
	if frames != nil {
		attack.Go(func() error {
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
	measure := func(from []netip.Addr, perSecond int, percent *float64) {
		clients.Go(func() error {
			a, err := s.ask(ctx, from, perSecond, int(span.Seconds()))
			*percent = a.percent()
			return err
		})
	}
	measure(s.crowd.Regulars, regularRate, &o.regulars)
	measure(s.crowd.Newcomers, newcomerRate, &o.newcomers)
	err = clients.Wait()
	stopFlood()
	err = errors.Join(err, attack.Wait())
	return o, err
}
