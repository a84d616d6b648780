package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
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
func (l *limiter) time(frames [][]byte) (added, whole float64, err error) {
	link, err := testbed.New()
	if err != nil {
		return 0, 0, err
	}
	defer link.Close()
	control, err := testbed.New()
	if err != nil {
		return 0, 0, err
	}
	defer control.Close()
	each := perSecond(1000)
	each.dropsAll = true
	// Sending each frame once gives every source its bucket.
	if err := errors.Join(l.dropAll(control), l.enforce(link, each), link.Send(frames...)); err != nil {
		return 0, 0, err
	}
	if added, whole, err = alternate(link, control, frames); err != nil {
		return 0, 0, err
	}
	return added, whole, l.check(link, len(frames))
}

// A trip's time drifts by more than a limit adds to it, so turns are short.
const turns, packetsInTurn = 200, 250

// alternate returns by how much a packet takes longer on link than on control, and how long in all.
func alternate(link, control *testbed.Bed, frames [][]byte) (longer, whole float64, err error) {
	beds, times := [...]*testbed.Bed{link, control}, [2]samples{}
	for turn := range turns {
		next := frames[turn*packetsInTurn%len(frames):]
		stream := testbed.Stream{Frames: next[:min(packetsInTurn, len(next))], Count: packetsInTurn}
		// Whichever goes second finds the frames in cache.
		for _, i := range [...]int{turn % 2, 1 - turn%2} {
			sent, err := beds[i].Stream(context.Background(), stream)
			if err != nil {
				return 0, 0, err
			}
			times[i] = append(times[i], float64(sent.End.Sub(sent.Start))/packetsInTurn)
		}
	}
	differences := combine(times[0], times[1], func(a, b float64) float64 { return a - b })
	return differences.figure().Median, times[0].figure().Median, nil
}

// check guards against timing the wrong path: one source is to be refused, and many are not.
func (l *limiter) check(bed *testbed.Bed, sources int) error {
	const packets = turns * packetsInTurn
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
