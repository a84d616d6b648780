// Package sampler asks a running program for a sample of its packets, and reads them.
// bpf/packet/dump.h is the other side.
package sampler

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/perf"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/heap"
	"github.com/xdp-policer/policer/loader/internal/instance"
)

const (
	certain = 1 << abi.CConstantDUMP_ODDS_BITS
	// A batch ends early at so many samples, so that a flood is soon thinned out.
	fullBatch = 2048
	// These index a request's odds.
	passed, dropped = 0, 1
)

// Request says which packets to take, and how much of each.
type Request struct {
	// Entries, unless nil, are the only rules. A few packets of others may come too.
	Entries []int
	// Passes come at the same odds as drops, and PassesApart at their own.
	Passes, PassesApart bool
	MostBytes           uint32
}

// Sample is the program's account of a packet, and the packet's first bytes.
type Sample struct {
	abi.CSample
	Data []byte
}

// OneIn is how many packets it stands for.
func (s *Sample) OneIn() uint32 { return certain / max(s.Odds, 1) }

// Sampler reads one program's samples. A program can have only one.
type Sampler struct {
	// Lost counts the samples that found the buffer full.
	Lost uint64

	reader  *perf.Reader
	scratch []byte
	request *abi.CDumpRequest
	wanted  Request
	// paces are indexed as the request's odds. That of drops is for all, unless passes come apart.
	paces   [2]pace
	lastEnd time.Time
}

// Start begins with every packet.
func Start(in *instance.Instance, r Request) (*Sampler, error) {
	scratch, err := heap.MapArray(in.Maps[abi.ScratchMap], unix.PROT_READ|unix.PROT_WRITE)
	if err != nil {
		return nil, err
	}
	s := &Sampler{scratch: scratch, wanted: r, paces: [2]pace{passed: {oneIn: 1, spent: burstOfSamples}, dropped: {oneIn: 1}}, lastEnd: time.Now()}
	s.request = &abi.Overlay[abi.CDumpRequest](scratch[abi.CConstantDUMP_REQUEST_OFFSET:], 1)[0]
	// A killed dump's request may still stand.
	s.setOdds(0, 0)
	if s.reader, err = newReader(in.Maps[abi.SamplesMap]); err != nil {
		heap.Unmap(scratch)
		return nil, fmt.Errorf("make the buffers for the packets: %w", err)
	}
	s.request.MostBytes = r.MostBytes
	s.choose(r.Entries)
	s.ask()
	return s, nil
}

// newReader takes smaller buffers until the kernel agrees: without CAP_IPC_LOCK, a process may
// lock only 516 KiB for each CPU beyond its own limit. The library hides which error it was.
func newReader(samples *ebpf.Map) (reader *perf.Reader, err error) {
	const allBuffers, leastBuffer, mostBuffer, wakeAt = 32 << 20, 64 << 10, 4 << 20, 128 << 10
	// Each CPU that is online gets a buffer, whether or not this process may run there.
	stat, _ := os.ReadFile("/proc/stat")
	cpus := max(bytes.Count(stat, []byte("\ncpu")), runtime.NumCPU())
	for size := min(max(allBuffers/cpus, 2*wakeAt), mostBuffer); reader == nil && size >= leastBuffer; size /= 2 {
		reader, err = perf.NewReaderWithOptions(samples, size, perf.ReaderOptions{Watermark: min(wakeAt, size/2)})
	}
	return reader, err
}

func (s *Sampler) choose(entries []int) {
	var bits [len(s.request.Rules)]uint8
	for _, entry := range entries {
		bits[entry/8%len(bits)] |= 1 << (entry % 8)
	}
	for i := 0; entries == nil && i < len(bits); i++ {
		bits[i] = 0xff
	}
	s.request.Rules = bits
}

func (s *Sampler) ask() {
	switch drops := certain / s.paces[dropped].oneIn; {
	case s.wanted.PassesApart:
		s.setOdds(certain/s.paces[passed].oneIn, drops)
	case s.wanted.Passes:
		s.setOdds(drops, drops)
	default:
		s.setOdds(0, drops)
	}
}

func (s *Sampler) setOdds(passes, drops uint32) {
	atomic.StoreUint32(&s.request.Odds[dropped], drops)
	atomic.StoreUint32(&s.request.Odds[passed], passes)
}

// Read gathers samples for up to a time, and then sets the odds for the next.
func (s *Sampler) Read(wait time.Duration) ([]Sample, error) {
	lostBefore := s.Lost
	samples, err := s.gather(wait, fullBatch)
	var taken, packets [len(s.paces)]uint64
	first, last := ^uint64(0), uint64(0)
	for i := range samples {
		kind := dropped
		if s.wanted.PassesApart && samples[i].Flags&uint16(abi.CConstantSAMPLE_DROPS) == 0 {
			kind = passed
		}
		taken[kind], packets[kind] = taken[kind]+1, packets[kind]+uint64(samples[i].OneIn())
		first, last = min(first, samples[i].Time), max(last, samples[i].Time)
	}
	span := time.Since(s.lastEnd)
	if s.lastEnd = time.Now(); len(samples) == fullBatch {
		span = time.Duration(last - first)
	}
	for kind := range s.paces {
		// What was lost is taken to be of the same kinds as what came.
		lost := (s.Lost - lostBefore) * taken[kind] / uint64(max(len(samples), 1))
		s.paces[kind].update(int(taken[kind]), packets[kind]+lost*uint64(s.paces[kind].oneIn), span)
	}
	s.ask()
	return samples, err
}

// Stop ends the request, and returns the samples that were on their way.
func (s *Sampler) Stop() ([]Sample, error) {
	s.setOdds(0, 0)
	// The first pass may only finish one that a full batch cut short.
	earlier, err := s.gather(0, -1)
	later, failure := s.gather(0, -1)
	return append(earlier, later...), errors.Join(err, failure)
}

func (s *Sampler) gather(wait time.Duration, most int) (samples []Sample, err error) {
	s.reader.SetDeadline(time.Now().Add(wait))
	for len(samples) != most {
		switch record, err := s.reader.Read(); {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return samples, nil
		case err != nil:
			return samples, err
		case record.LostSamples > 0:
			s.Lost += record.LostSamples
		default:
			var sample Sample
			rest := record.RawSample[copy(abi.BytesOf(&sample.CSample), record.RawSample):]
			sample.Data = rest[:min(int(sample.Taken), len(rest))]
			samples = append(samples, sample)
		}
	}
	return samples, nil
}

// Close does nothing for nil.
func (s *Sampler) Close() {
	if s != nil {
		s.setOdds(0, 0)
		s.reader.Close()
		heap.Unmap(s.scratch)
	}
}
