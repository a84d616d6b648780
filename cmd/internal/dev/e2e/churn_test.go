package e2e

import (
	"context"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

var soak = flag.Bool("soak", false, "swap programs, attach, detach and kill far more often")

func repeats(soaking, usually, briefly int) int {
	if *soak {
		return soaking
	}
	return unlessShort(usually, briefly)
}

func TestEightWritersAtOnceLoseNothing(t *testing.T) {
	t.Parallel()
	notWhenShort(t)
	h := newHost(t)
	// The first round races to attach and add rules, the second to edit rates.
	for _, burst := range []int{1, 11} {
		var writers []*process
		for i := range 8 {
			writer := policer(t, fmt.Sprintf("set b0 w%d --proto udp --dport %d --per src --rate 1/hour --burst %d", i, 9000+i, burst+i))
			must(t, h.namespace.Start(writer.Cmd))
			writers = append(writers, writer)
		}
		for _, writer := range writers {
			writer.ended(writer.Wait()).exits(0)
		}
		for i := range 8 {
			h.wantPassed(testbed.UDP{Src: h.newSource(), DstPort: uint16(9000 + i)}, 20, burst+i)
		}
	}
}

func parse(t *testing.T, text string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse("policy", strings.NewReader(text))
	must(t, err)
	return p
}

// load applies a policy through the library, as an embedding program would.
func (h *host) load(p *policy.Policy) (change *loader.Change) {
	h.t.Helper()
	must(h.t, h.namespace.Do(func() (err error) {
		change, err = loader.Apply(h.hook(), p, loader.Options{})
		return err
	}))
	return change
}

//kernels:chosen
func TestSwapsUnderTrafficLoseNothingAndAdmitNothing(t *testing.T) {
	t.Parallel()
	const (
		polite = "  - {name: polite, match: {src: 192.0.2.1}, per: src, rate: 100mpps}\n"
		flood  = "  - {name: flood, match: {src: 192.0.2.66}, per: src, rate: 1/day, burst: 3}\n"
		extra  = "  - {name: extra, match: {proto: tcp}, per: dst, max-flows: 100, rate: 1mbit}\n"
	)
	at(t, unlessShort(allPlaces, []string{"native", "egress"}), func(t *testing.T, h *host) {
		policies := []*policy.Policy{parse(t, "rules:\n"+extra+flood+polite), parse(t, "rules:\n"+polite+flood)}
		h.load(policies[1])

		ctx, stop := context.WithCancel(t.Context())
		var (
			sender errgroup.Group
			sent   testbed.Sent
		)
		defer sender.Wait() //nolint:errcheck // Only a failed test ends here with the sender running.
		defer stop()
		sender.Go(func() (err error) {
			sent, err = h.bed.Stream(ctx, testbed.Stream{
				Frames: [][]byte{testbed.From("192.0.2.1"), testbed.From("192.0.2.66")},
				For:    10 * time.Minute, PerSecond: unlessShort(20_000, 500),
			})
			return err
		})
		swaps := repeats(500, 24, 2)
		for i := range swaps {
			if !h.load(policies[i%2]).Reloaded {
				t.Fatalf("change %d swapped no program", i)
			}
		}
		stop()
		must(t, sender.Wait())

		t.Logf("%d packets crossed %d swaps", sent.Packets, swaps)
		counts, politeSent, floodSent := h.received(), (sent.Packets+1)/2, sent.Packets/2
		if counts.From("192.0.2.1") != politeSent || counts.From("192.0.2.66") != 3 {
			t.Errorf("received %v, want all %d from the polite source and 3 from the flood", counts, politeSent)
		}
		if rules := h.status().Rules; int(rules[0].Conform.Packets) != politeSent || int(rules[1].Dropped.Packets) != floodSent-3 {
			t.Errorf("the counters are %+v, want %d conforming and %d dropped", rules, politeSent, floodSent-3)
		}
	})
}

// This test is not parallel, because it counts the process's descriptors.
func TestAttachAndDetachCyclesLeakNothing(t *testing.T) {
	h, p := newHost(t), parse(t, firstPolicy)
	var loaded []objects
	baseline := openDescriptors(t)
	for i := range repeats(1000, 40, 5) {
		h.load(p)
		loaded = append(loaded, h.objects())
		must(t, h.namespace.Do(func() error { return loader.Detach(h.device) }))
		// Counting after every cycle sees a leak before a finalizer can hide it.
		if open := openDescriptors(t); open > baseline {
			t.Fatalf("%d descriptors are open after cycle %d, up from %d", open, i, baseline)
		}
	}
	for _, o := range loaded {
		o.wantGone(t)
	}
}

func openDescriptors(t *testing.T) int {
	t.Helper()
	open, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	return len(open)
}
