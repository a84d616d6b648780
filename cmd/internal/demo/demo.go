// Package demo polices a polite source and a flooding one on a private link,
// without fair shares and with them, and prints what it measures.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"github.com/xdp-policer/policer/cmd/internal/sandbox"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

const (
	ruleName       = "web"
	secondsPerStep = 2
)

// sources are the polite one and the flood, which sends as fast as one CPU can.
var sources = [...]struct {
	address   string
	perSecond int
}{{"192.0.2.1", 200}, {"203.0.113.66", 0}}

// tally is one source's packets, as the sender and the receiver counted them.
type tally struct{ offered, passed int }

type demo struct {
	out      io.Writer
	link     *sandbox.Link
	receiver *sandbox.Receiver
	second   int
	totals   [len(sources)]tally
}

// Run shows the demo, which takes about six seconds. It leaves nothing behind.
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
	fmt.Fprintf(d.out, "Two sources send UDP to %s, over a veth pair between two private namespaces.\n", sandbox.Device)
	fmt.Fprintln(d.out, "Packets are counted at the sender (offered) and behind the policer (passed).")

	change, err := d.set([][2]string{{"proto", "udp"}, {"dport", "9000"}, {"rate", "1000pps"}})
	if err != nil {
		return err
	}
	fmt.Fprintf(d.out, "Attached in %s mode. The one bucket serves whoever comes first.\n", change.Device.Mode)
	if err := d.measure(ctx); err != nil {
		return err
	}
	unfair := d.totals[0]

	if _, err = d.set([][2]string{{"fair", "src"}}); err != nil {
		return err
	}
	fmt.Fprintln(d.out, "The limit is the same, and now it is shared among the sources.")
	if err := d.measure(ctx); err != nil {
		return err
	}

	start := time.Now()
	if change, err = d.set([][2]string{{"rate", "5000pps"}}); err != nil {
		return err
	}
	how := "a map update, with no reload"
	if change.Reloaded {
		how = "a new program, swapped in"
	}
	fmt.Fprintf(d.out, "Raised in %.1f ms: %s.\n", time.Since(start).Seconds()*1000, how)
	if err := d.measure(ctx); err != nil {
		return err
	}
	return d.summarize(unfair)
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

// measure prints a row for each second of traffic.
func (d *demo) measure(ctx context.Context) error {
	fmt.Fprintf(d.out, "\n%8s  %21s  %23s\n", "", "polite "+sources[0].address, "flood "+sources[1].address)
	fmt.Fprintf(d.out, rowFormat, "second", "offered", "passed", "offered", "passed")
	for range secondsPerStep {
		row, err := d.sendForASecond(ctx)
		if err != nil {
			return err
		}
		d.second++
		fmt.Fprintf(d.out, rowFormat, d.second, comma(row[0].offered), comma(row[0].passed), comma(row[1].offered), comma(row[1].passed))
	}
	return nil
}

func (d *demo) sendForASecond(ctx context.Context) (row [len(sources)]tally, err error) {
	var senders errgroup.Group
	for i, source := range sources {
		senders.Go(func() error {
			sent, err := d.link.Stream(ctx, sandbox.Stream{
				Frames: [][]byte{sandbox.From(source.address)}, For: time.Second, PerSecond: source.perSecond, CPU: i,
			})
			row[i].offered = sent.Packets
			return err
		})
	}
	if err := errors.Join(senders.Wait(), context.Cause(ctx)); err != nil {
		return row, err
	}
	counts, err := d.receiver.Settled()
	if err != nil {
		return row, err
	}
	for i, source := range sources {
		row[i].passed = counts.From(source.address) - d.totals[i].passed
		d.totals[i].offered += row[i].offered
		d.totals[i].passed += row[i].passed
	}
	return row, nil
}

// summarize sets the policer's own counters beside what was measured around it.
func (d *demo) summarize(unfair tally) error {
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
	fair, rule := tally{d.totals[0].offered - unfair.offered, d.totals[0].passed - unfair.passed}, counters.Rules[0]
	fmt.Fprintf(d.out, "\nThe polite source lost %s of %s packets without fair, and %s of %s with it.\n",
		comma(unfair.offered-unfair.passed), comma(unfair.offered), comma(fair.offered-fair.passed), comma(fair.offered))
	fmt.Fprintf(d.out, "The policer's own counters say %s passed and %s dropped.\n", comma(rule.Conform.Packets), comma(rule.Dropped.Packets))
	return nil
}

func comma[Number int | uint64](n Number) string { return humanize.Comma(int64(n)) }
