package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

const memorySection = "Kernel memory"

// fromStatus labels the policer's own account of its memory.
const fromStatus = "status says"

func memoryExperiments(rounds int) []experiment {
	rounds = min(rounds, slowRounds)
	return []experiment{
		{memorySection, "IPv4 sources", func() ([]result, error) {
			return fillTable("IPv4 source", "src", traffic{sources: 1 << 20}, rounds, 96)
		}},
		{memorySection, "IPv6 5-tuples", func() ([]result, error) {
			return fillTable("IPv6 5-tuple", "flow", traffic{sources: 1 << 20, ipv6: true}, rounds, 0)
		}},
		{memorySection, "rules", func() ([]result, error) { return weighRules(rounds) }},
		{memorySection, "200 devices", weighDevices},
	}
}

// kernelMemory is the whole machine's, of the kinds that hold BPF programs and maps.
func kernelMemory() (bytes float64, err error) {
	text, err := os.ReadFile("/proc/meminfo")
	if err != nil {
		return 0, err
	}
	for _, kind := range []string{"VmallocUsed", "SUnreclaim", "Percpu"} {
		_, rest, _ := strings.Cut(string(text), "\n"+kind+":")
		var kibibytes float64
		if _, err := fmt.Sscan(rest, &kibibytes); err != nil {
			return 0, fmt.Errorf("/proc/meminfo: %s: %w", kind, err)
		}
		bytes += kibibytes * 1024
	}
	return bytes, nil
}

// steadyMemory waits out what the kernel frees late: namespaces, then programs, then maps.
func steadyMemory() (float64, error) {
	const step, stillFor, patience, jitter = 25 * time.Millisecond, 250 * time.Millisecond, 10 * time.Second, 128 << 10
	var level float64
	for start, since := time.Now(), time.Now(); time.Since(start) < patience; time.Sleep(step) {
		now, err := kernelMemory()
		switch {
		case err != nil:
			return 0, err
		case math.Abs(now-level) > jitter:
			level, since = now, time.Now()
		case time.Since(since) >= stillFor:
			return now, nil
		}
	}
	return 0, errors.New("the kernel's memory does not hold still: is the machine idle?")
}

// weigh returns by how much the kernel's memory grows during a call.
func weigh(grow func() error) (float64, error) {
	before, err := steadyMemory()
	if err != nil {
		return 0, err
	}
	if err := grow(); err != nil {
		return 0, err
	}
	after, err := steadyMemory()
	if err == nil && after <= before {
		err = errors.New("the kernel's memory did not grow: is the machine idle?")
	}
	return after - before, err
}

// weighDevice has a new device policed by grow, and shares its memory out among some items.
func weighDevice(into map[string]samples, items uint32, grow func(*testbed.Bed) error) (reading, error) {
	bed, err := testbed.New()
	if err != nil {
		return reading{}, err
	}
	defer bed.Close()
	bytes, err := weigh(func() error { return grow(bed) })
	if err != nil {
		return reading{}, err
	}
	r, err := read(bed.Inside, testbed.Device)
	into[thePolicer] = append(into[thePolicer], bytes/float64(items))
	into[fromStatus] = append(into[fromStatus], float64(r.memory)/float64(items))
	// Left to the namespace's end, this would be freed at some time during the next weighing.
	return r, errors.Join(err, detach(bed))
}

// fillTable makes as many flows live as max-flows allows.
func fillTable(flow, per string, t traffic, rounds int, atMost float64) ([]result, error) {
	memory, overflow := map[string]samples{}, samples{}
	for range rounds {
		r, err := weighDevice(memory, t.sources, func(bed *testbed.Bed) error {
			if err := applyText(bed, oneRule(fmt.Sprintf("per: %s, rate: 1/hour, max-flows: %d", per, t.sources))); err != nil {
				return err
			}
			return sweepDevice(bed, t)
		})
		if err != nil {
			return nil, err
		}
		lost := r.last().Overflow.Packets
		if uint64(r.flows)+lost != uint64(t.sources) {
			return nil, fmt.Errorf("of %d flows, %d are live and %d overflowed", t.sources, r.flows, lost)
		}
		overflow = append(overflow, 100*float64(lost)/float64(t.sources))
	}
	count := humanize.Comma(int64(t.sources))
	return []result{
		compare(fmt.Sprintf("an %s, at max-flows %s", flow, count), "bytes", memory, "", target{AtMost: atMost}),
		alone(fmt.Sprintf("overflow with %s live %ss", count, flow), "%", overflow, 0.1),
	}, nil
}

func sweepDevice(bed *testbed.Bed, t traffic) error {
	h, err := newHarness(0)
	if err != nil {
		return err
	}
	defer h.Close()
	program, err := programOn(bed)
	if err != nil {
		return err
	}
	defer program.Close()
	return h.sweep(program, t)
}

func weighRules(rounds int) ([]result, error) {
	small, large := map[string]samples{}, map[string]samples{}
	for _, size := range []struct {
		rules  uint32
		memory map[string]samples
	}{{10_000, small}, {100_000, large}} {
		p, err := parse(hostRules(size.rules, customerRate))
		if err != nil {
			return nil, err
		}
		for range rounds {
			if _, err := weighDevice(size.memory, size.rules, func(bed *testbed.Bed) error { return apply(bed.Inside, testbed.Device, p) }); err != nil {
				return nil, err
			}
		}
	}
	return []result{
		compare("a host rule, of 10,000", "bytes", small, "", target{}),
		linearity("a host rule, of 100,000", "bytes", large[thePolicer], small[thePolicer]),
	}, nil
}

// weighDevices takes one round, since it loads 200 programs.
func weighDevices() ([]result, error) {
	const devices = 200
	name := func(i int) string { return fmt.Sprint("d", i) }
	p, err := parse(oneRule(customerRate))
	if err != nil {
		return nil, err
	}
	n, err := testbed.NewNamespace()
	if err != nil {
		return nil, err
	}
	defer n.Close()
	for i := 0; i < devices; i += 2 {
		attrs := netlink.NewLinkAttrs()
		attrs.Name = name(i)
		pair := netlink.NewVeth(attrs)
		pair.PeerName = name(i + 1)
		if err := errors.Join(n.Netlink.LinkAdd(pair), n.Up(name(i)), n.Up(name(i+1))); err != nil {
			return nil, err
		}
	}
	bytes, err := weigh(func() error {
		var loads errgroup.Group
		loads.SetLimit(2 * runtime.NumCPU())
		for i := range devices {
			loads.Go(func() error { return apply(n, name(i), p) })
		}
		return loads.Wait()
	})
	if err != nil {
		return nil, err
	}
	one, err := read(n, name(0))
	if err != nil {
		return nil, err
	}
	const mebibyte = 1 << 20
	memory := map[string]samples{thePolicer: {bytes / mebibyte}, fromStatus: {devices * float64(one.memory) / mebibyte}}
	return []result{compare("200 devices with one plain rule each", "MiB", memory, "", target{AtMost: 100})}, nil
}
