package main

//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel bpf bpf/bench.c -- -mcpu=v3 -Wall -Wextra -Werror -I/usr/include/x86_64-linux-gnu -I/usr/include/aarch64-linux-gnu

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"net/netip"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

// traffic is what the harness feeds a program: 64-byte UDP frames to port 9000.
type traffic struct {
	// sources defaults to 1, and is a power of two if zipf is set.
	sources uint32
	zipf    bool
	ipv6    bool
	// cpus defaults to 1.
	cpus int
	// payload, unless empty, makes the frames as long as it needs.
	payload string
}

// source is the address that the harness gives its nth source.
func source(n uint32) netip.Addr {
	n = (n + 1) * 0x9e3779b1
	return netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, (n^n>>15)*0x2c1b3c6d)))
}

// harness times programs through BPF_PROG_TEST_RUN.
type harness struct{ bpfObjects }

// newHarness has an empty LRU program that limits each source to lruRate packets
// a second, with the policer's default burst. With 0, that program gets no room.
func newHarness(lruRate uint64) (*harness, error) {
	spec, err := loadBpf()
	if err != nil {
		return nil, err
	}
	if lruRate == 0 {
		spec.Maps[bpfMapLruBuckets].MaxEntries = 1
	}
	packet := uint64(time.Second) / max(lruRate, 1)
	h := &harness{}
	err = cmp.Or(
		spec.Variables[bpfVarPacketTime].Set(packet),
		spec.Variables[bpfVarBurstTime].Set(max(5*packet, uint64(250*time.Millisecond))),
		spec.LoadAndAssign(&h.bpfObjects, nil))
	if err != nil {
		return nil, fmt.Errorf("load the harness: %w", err)
	}
	return h, nil
}

func (h *harness) fillTrie() error {
	for n := range h.LpmPrefixes.MaxEntries() {
		address := source(n).As4()
		if err := h.LpmPrefixes.Put(bpfPrefix{Bits: 32, Address: binary.NativeEndian.Uint32(address[:])}, n); err != nil {
			return err
		}
	}
	return nil
}

// fillHash lists the one source that is timed. A lookup of one key costs the same at any size.
func (h *harness) fillHash() error { return h.HashHosts.Put(source(0).As4(), uint32(0)) }

// drawNetworksFrom gives IPv6 sources the first 32 bits of a sample of some networks, if there are any.
func (h *harness) drawNetworksFrom(all []uint32) error {
	if len(all) == 0 {
		return nil
	}
	sample := make([]uint32, h.Networks.Size()/4)
	for i := range sample {
		sample[i] = all[i*len(all)/len(sample)]
	}
	return errors.Join(h.Networks.Set(sample), h.LastNetwork.Set(uint32(len(sample)-1)))
}

func (t traffic) streams() uint64 { return uint64(cmp.Or(t.cpus, 1)) }

func (t traffic) frame() []byte {
	if t.ipv6 {
		return testbed.UDP{Src: testbed.PeerIPv6, Payload: t.payload}.Frame()
	}
	return testbed.UDP{Src: testbed.PeerIPv4, Payload: t.payload}.Frame()
}

// sweep gives a program one packet from each source.
func (h *harness) sweep(program *ebpf.Program, t traffic) error {
	if err := errors.Join(h.Sources.Set(t.sources), h.UnderTest.Put(uint32(0), program)); err != nil {
		return err
	}
	_, err := runOn(0, h.Sweep, t.frame(), t.sources)
	return err
}

// time returns the nanoseconds that a packet takes on one CPU, the harness included.
func (h *harness) time(program *ebpf.Program, t traffic, packets uint32) (float64, error) {
	sources, octaves := cmp.Or(t.sources, 1), uint32(0)
	if t.zipf {
		octaves = uint32(bits.TrailingZeros32(sources))
	}
	if err := errors.Join(h.Sources.Set(sources), h.Octaves.Set(octaves), h.UnderTest.Put(uint32(0), program)); err != nil {
		return 0, err
	}
	frame := t.frame()
	took := make([]time.Duration, t.streams())
	var runs errgroup.Group
	for cpu := range took {
		runs.Go(func() (err error) {
			took[cpu], err = runOn(cpu, h.Harness, frame, packets)
			return err
		})
	}
	err := runs.Wait()
	var sum time.Duration
	for _, d := range took {
		sum += d
	}
	return float64(sum) / float64(len(took)) / float64(packets), err
}

// runOn counts its thread's CPU time, which leaves out the kernel's waits before
// and after the run.
func runOn(cpu int, program *ebpf.Program, frame []byte, packets uint32) (took time.Duration, err error) {
	err = testbed.OnCPU(cpu, func() error {
		// A signal would start the run again.
		var all, before unix.Sigset_t
		for i := range all.Val {
			all.Val[i]--
		}
		if err := unix.PthreadSigmask(unix.SIG_BLOCK, &all, &before); err != nil {
			return err
		}
		start := threadTime()
		action, err := program.Run(&ebpf.RunOptions{Data: frame, Repeat: packets})
		took = threadTime() - start
		if err == nil && action == 0 {
			err = errors.New("the program under test aborted")
		}
		return errors.Join(err, unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil))
	})
	return took, err
}

func threadTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now) // fails only for an unknown clock
	return time.Duration(now.Nano())
}
