package main

import (
	"context"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/xdp-policer/policer/cmd/internal/testbed"
)

func vethExperiments(rounds int) []experiment {
	const section = "Over veth"
	return []experiment{
		{section, "time, one source", func() ([]result, error) { return timeLimiters("one source, refused", 1, rounds) }},
		{section, "time, 100,000 sources", func() ([]result, error) { return timeLimiters("100,000 sources, conforming", 100_000, rounds) }},
		{section, "accuracy at 1,000pps", func() ([]result, error) { return accuracy(1000, rounds) }},
		{section, "accuracy at 30,000pps", func() ([]result, error) { return accuracy(30_000, rounds) }},
		{section, "full table", func() ([]result, error) { return fullTable(rounds) }},
	}
}

// framesFrom has one frame from each of some of the harness's sources.
func framesFrom(first, count int) [][]byte {
	frames := make([][]byte, count)
	for i := range frames {
		frames[i] = testbed.UDP{Src: source(uint32(first + i))}.Frame()
	}
	return frames
}

func timeLimiters(work string, sources, rounds int) ([]result, error) {
	frames := framesFrom(0, sources)
	added, whole := map[string]samples{}, map[string]samples{}
	for range rounds {
		for _, l := range append(limiters, clockReader) {
			extra, all, err := l.time(frames)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", l.name, err)
			}
			added[l.name], whole[l.name] = append(added[l.name], extra), append(whole[l.name], all)
		}
	}
	faster := nftables
	if added[hashlimit].figure().Median < added[nftables].figure().Median {
		faster = hashlimit
	}
	return []result{
		compare(work+": added time", "ns", added, faster, target{AtMost: 1.0 / 3}),
		compare(work+": whole trip", "ns", whole, "", target{}),
	}, nil
}

// time returns the nanoseconds a packet that the limit adds, and those of the whole trip.
// The first is a small part of the second, so it alternates quickly between a link with the
// limit and one without, and takes the median difference.
func (l *limiter) time(frames [][]byte) (added, whole float64, err error) {
	const turns, packets = 60, 1000
	limited, err := testbed.New()
	if err != nil {
		return 0, 0, err
	}
	defer limited.Close()
	bare, err := testbed.New()
	if err != nil {
		return 0, 0, err
	}
	defer bare.Close()
	each := perSecond(1000)
	each.dropsAll = true
	if err := l.enforce(limited, each); err != nil {
		return 0, 0, err
	}
	if err := l.dropAll(bare); err != nil {
		return 0, 0, err
	}
	// Every source gets its bucket beforehand.
	if err := limited.Send(frames...); err != nil {
		return 0, 0, err
	}

	beds, times := [...]*testbed.Bed{limited, bare}, [2]samples{}
	for turn := range turns {
		next := frames[turn*packets%len(frames):]
		stream := testbed.Stream{Frames: next[:min(packets, len(next))], Count: packets}
		// Whichever goes second finds the frames in cache.
		for _, i := range [...]int{turn % 2, 1 - turn%2} {
			sent, err := beds[i].Stream(context.Background(), stream)
			if err != nil {
				return 0, 0, err
			}
			times[i] = append(times[i], float64(sent.End.Sub(sent.Start))/packets)
		}
	}

	added = combine(times[0], times[1], func(with, without float64) float64 { return with - without }).figure().Median
	return added, times[0].figure().Median, l.check(limited, len(frames), turns*packets)
}

// check guards against timing the wrong path: one source is to be refused, and many are not.
func (l *limiter) check(bed *testbed.Bed, sources int, packets uint64) error {
	if l.refused == nil {
		return nil
	}
	refused, err := l.refused(bed)
	if err == nil && (sources == 1 && refused < packets*9/10 || sources > 1 && refused > 0) {
		err = fmt.Errorf("%d of %d packets from %d sources were refused", refused, packets, sources)
	}
	return err
}

// gate is a link with a limit, and behind it a count of what gets through.
type gate struct {
	*testbed.Bed
	passed uint64
}

// throughEach takes a figure from each limiter in each round, behind a gate that lasts all rounds.
func throughEach(each limit, rounds int, measure func(g *gate, round int) (float64, error)) (map[string]samples, error) {
	all := map[string]samples{}
	for _, l := range limiters {
		var err error
		if all[l.name], err = l.through(each, rounds, measure); err != nil {
			return nil, fmt.Errorf("%s: %w", l.name, err)
		}
	}
	return all, nil
}

func (l *limiter) through(each limit, rounds int, measure func(g *gate, round int) (float64, error)) (samples, error) {
	bed, err := testbed.New()
	if err != nil {
		return nil, err
	}
	defer bed.Close()
	if err := l.enforce(bed, each); err != nil {
		return nil, err
	}
	// A packet socket would see packets before netfilter does.
	if err := nft(bed, "table ip behind { chain only { type filter hook prerouting priority 0; counter drop; }; }"); err != nil {
		return nil, err
	}
	g, figures := &gate{Bed: bed}, make(samples, rounds)
	for round := range figures {
		if figures[round], err = measure(g, round); err != nil {
			return nil, err
		}
	}
	return figures, nil
}

// offer returns how many packets of a stream get through, and how long it took.
func (g *gate) offer(s testbed.Stream) (passed float64, took time.Duration, err error) {
	sent, err := g.Stream(context.Background(), s)
	if err != nil {
		return 0, 0, err
	}
	before := g.passed
	g.passed, err = nftCounter(g.Bed, "ip", "behind")
	return float64(g.passed - before), sent.End.Sub(sent.Start), err
}

// accuracy floods from a new source in each round.
func accuracy(rate, rounds int) ([]result, error) {
	each := perSecond(rate)
	shares, err := throughEach(each, min(rounds, slowRounds), func(g *gate, round int) (float64, error) {
		passed, took, err := g.offer(testbed.Stream{Frames: framesFrom(round, 1), For: 250 * time.Millisecond})
		return 100 * passed / (float64(each.burst) + float64(rate)*took.Seconds()), err
	})
	if err != nil {
		return nil, err
	}
	work := fmt.Sprintf("%spps: passed, of burst + rate × time", humanize.Comma(int64(rate)))
	return []result{compare(work, "%", shares, "", target{AtLeast: 98, AtMost: 100})}, nil
}

// fullTable overfills each table with buckets that stay in use, and then floods from new sources.
func fullTable(rounds int) ([]result, error) {
	const room, fillers, newcomers, packetsEach = 1024, 16 * 1024, 1000, 20
	each := limit{rate: 1, period: "hour", burst: 3, room: room}
	passed, err := throughEach(each, rounds, func(g *gate, round int) (float64, error) {
		if round == 0 {
			passed, _, err := g.offer(testbed.Stream{Frames: framesFrom(0, fillers), Count: fillers})
			if err != nil {
				return 0, err
			}
			if passed < room {
				return 0, fmt.Errorf("only %.0f sources found room in a table for %d", passed, room)
			}
		}
		passed, _, err := g.offer(testbed.Stream{Frames: framesFrom(fillers+round*newcomers, newcomers), Count: newcomers * packetsEach})
		return 100 * passed / (newcomers * packetsEach), err
	})
	if err != nil {
		return nil, err
	}
	return []result{compare("table full: passed, of new sources' packets", "%", passed, "", target{})}, nil
}
