// Package demo polices good sources and a flood on a private link, without fair
// shares and with them, and prints what it measures.
package demo

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"github.com/xdp-policer/policer/cmd/internal/sandbox"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

const ruleName = "web"

// side is the good senders or the flood.
type side struct {
	name string
	// next returns what to send next, which may end before the second does.
	next func() sandbox.Stream
}

// goodRate is in packets a second. The flood sends as many as one CPU can.
const goodRate = 200

// The first byte of an address tells the sides apart at the receiver.
const firstGood, firstForged, firstBytes = 128, 11, 72

func oneSource(name, address string, perSecond int) side {
	return side{name + " " + address, func() sandbox.Stream {
		return sandbox.Stream{Frames: [][]byte{sandbox.From(address)}, PerSecond: perSecond}
	}}
}

// oneTimers send each frame from a new address. That leaves its checksums wrong, which nothing here reads.
func oneTimers(name string, perSecond int, first uint32, length func() int) side {
	const batch, sourceAt = 4096, 26
	frames := make([][]byte, batch)
	for i := range frames {
		frames[i] = sandbox.UDP{Src: sandbox.DeviceIPv4, Length: length()}.Frame()
	}
	return side{name, func() sandbox.Stream {
		for _, frame := range frames {
			binary.BigEndian.PutUint32(frame[sourceAt:], first<<24+rand.Uint32N(firstBytes<<24))
		}
		return sandbox.Stream{Frames: frames, Count: batch, PerSecond: perSecond}
	}}
}

// tally is one side's packets, as the sender and the receiver counted them.
type tally struct{ offered, passed int }

func (t tally) losses() string { return comma(t.offered-t.passed) + " of " + comma(t.offered) }

type demo struct {
	out      io.Writer
	link     *sandbox.Link
	receiver *sandbox.Receiver
	sides    [2]side
	second   int
	// passed is each side's total so far.
	passed [2]int
}

// Run shows the demo, which takes about seven seconds. It leaves nothing behind.
func Run(ctx context.Context, out io.Writer) error {
	link, err := sandbox.New()
	if errors.Is(err, os.ErrPermission) {
		return errors.New("the demo makes network namespaces and loads an XDP program, which needs root: run it with sudo")
	}
	if err != nil {
		return err
	}
	defer link.Close()
	receiver, err := link.Receive()
	if err != nil {
		return err
	}
	defer receiver.Close()

	d := demo{out: out, link: link, receiver: receiver}
	err = d.run(ctx)
	return errors.Join(err, link.Inside.Do(func() error { return loader.Detach(sandbox.Device) }))
}

func (d *demo) run(ctx context.Context) error {
	fmt.Fprintf(d.out, "Good sources and a flood send UDP to %s, over a veth pair between two private namespaces.\n", sandbox.Device)
	fmt.Fprintln(d.out, "Packets are counted at the sender (offered) and behind the policer (passed).")

	if err := d.showOneLoudSource(ctx); err != nil {
		return err
	}
	if err := d.showForgedSources(ctx); err != nil {
		return err
	}
	return d.showCounters()
}

func (d *demo) showOneLoudSource(ctx context.Context) error {
	d.sides = [...]side{oneSource("polite", "192.0.2.1", goodRate), oneSource("flood", "203.0.113.66", 0)}
	change, err := d.set([][2]string{{"proto", "udp"}, {"dport", "9000"}, {"rate", "1000pps"}})
	if err != nil {
		return err
	}
	fmt.Fprintf(d.out, "Attached in %s mode. The one bucket serves whoever comes first.\n", change.Device.Mode)
	unfair, err := d.measure(ctx, 1)
	if err != nil {
		return err
	}

	if _, err = d.set([][2]string{{"fair", "src"}}); err != nil {
		return err
	}
	fmt.Fprintln(d.out, "The limit is the same, and now it is shared among the sources.")
	fair, err := d.measure(ctx, 2)
	if err != nil {
		return err
	}
	fmt.Fprintf(d.out, "\nThe polite source lost %s packets without fair, and %s with it.\n", unfair.losses(), fair.losses())

	start := time.Now()
	if change, err = d.set([][2]string{{"rate", "5000pps"}}); err != nil {
		return err
	}
	how := "a map update, with no reload"
	if change.Reloaded {
		how = "a new program, swapped in"
	}
	fmt.Fprintf(d.out, "Raised in %.1f ms: %s.\n", time.Since(start).Seconds()*1000, how)
	_, err = d.measure(ctx, 1)
	return err
}

func (d *demo) showForgedSources(ctx context.Context) error {
	fmt.Fprintln(d.out, "\nNow the flood forges its sources, and each good packet is from a newcomer.")
	d.sides = [...]side{
		oneTimers("newcomers", goodRate, firstGood, func() int { return 70 + rand.IntN(60) }),
		oneTimers("forged sources", 0, firstForged, func() int { return 64 }),
	}
	without, err := d.measure(ctx, 1)
	if err != nil {
		return err
	}
	if _, err = d.set([][2]string{{"remember", "1h"}}); err != nil {
		return err
	}
	fmt.Fprintln(d.out, "The policer finds what the flood's packets have in common, and refuses those first.")
	with, err := d.measure(ctx, 2)
	if err == nil {
		fmt.Fprintf(d.out, "\nThe newcomers lost %s packets without remember, and %s with it.\n", without.losses(), with.losses())
	}
	return err
}

// set does what the command that it prints would do.
func (d *demo) set(settings [][2]string) (change *loader.Change, err error) {
	fmt.Fprintf(d.out, "\n$ policer set %s %s", sandbox.Device, ruleName)
	for _, setting := range settings {
		fmt.Fprintf(d.out, " --%s %s", setting[0], setting[1])
	}
	fmt.Fprintln(d.out)

	edit := func(p *policy.Policy) error {
		if len(p.Rules) == 0 {
			p.Rules = []policy.Rule{{Name: ruleName}}
		}
		for _, setting := range settings {
			if err := p.Rules[0].Set(setting[0], setting[1]); err != nil {
				return err
			}
		}
		return nil
	}
	err = d.link.Inside.Do(func() error {
		change, err = loader.Update(sandbox.Device, loader.Options{}, edit)
		return err
	})
	return change, err
}

const rowFormat = "%8v  %12s %8s  %14s %8s\n"

// measure prints a row for each second of traffic, and returns the good side's total.
func (d *demo) measure(ctx context.Context, seconds int) (good tally, err error) {
	fmt.Fprintf(d.out, "\n%8s  %21s  %23s\n", "", d.sides[0].name, d.sides[1].name)
	fmt.Fprintf(d.out, rowFormat, "second", "offered", "passed", "offered", "passed")
	for range seconds {
		row, err := d.sendForASecond(ctx)
		if err != nil {
			return good, err
		}
		d.second++
		good = tally{good.offered + row[0].offered, good.passed + row[0].passed}
		fmt.Fprintf(d.out, rowFormat, d.second, comma(row[0].offered), comma(row[0].passed), comma(row[1].offered), comma(row[1].passed))
	}
	return good, nil
}

func (d *demo) sendForASecond(ctx context.Context) (row [2]tally, err error) {
	var senders errgroup.Group
	end := time.Now().Add(time.Second)
	for i, s := range d.sides {
		senders.Go(func() error {
			for ctx.Err() == nil {
				stream := s.next()
				if stream.For, stream.CPU = time.Until(end), i; stream.For <= 0 {
					break
				}
				sent, err := d.link.Stream(ctx, stream)
				if row[i].offered += sent.Packets; err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := errors.Join(senders.Wait(), context.Cause(ctx)); err != nil {
		return row, err
	}
	counts, err := d.receiver.Settled()
	if err != nil {
		return row, err
	}
	var passed [2]int
	for source, counter := range counts {
		if first := source.AsSlice()[0]; firstGood <= first && first < firstGood+firstBytes {
			passed[0] += int(counter.Packets)
		} else {
			passed[1] += int(counter.Packets)
		}
	}
	row[0].passed, row[1].passed, d.passed = passed[0]-d.passed[0], passed[1]-d.passed[1], passed
	return row, nil
}

// showCounters prints the policer's own, to set beside what was measured around it.
func (d *demo) showCounters() error {
	var counters policy.Counters
	err := d.link.Inside.Do(func() error {
		policer, err := loader.Open(sandbox.Device)
		if err != nil {
			return err
		}
		defer policer.Close()
		counters, err = policer.Counters()
		return err
	})
	if err != nil {
		return err
	}
	rule := counters.Rules[0]
	fmt.Fprintf(d.out, "The policer's own counters say %s passed and %s dropped.\n", comma(rule.Conform.Packets), comma(rule.Dropped.Packets))
	return nil
}

func comma[Number int | uint64](n Number) string { return humanize.Comma(int64(n)) }
