package main

import (
	"errors"
	"os"
	"os/exec"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

func dumpExperiments(binary string, rounds int) []experiment {
	return []experiment{{"Dump", "a flood from one source, refused", func() ([]result, error) { return timeDump(binary, rounds) }}}
}

// timeDump times one program in three states, so that its place in memory favours none.
func timeDump(binary string, rounds int) ([]result, error) {
	const before, packets = "before the dump", 4_000_000
	h, err := newHarness(0)
	if err != nil {
		return nil, err
	}
	defer h.Close()
	var idle, running, killed samples
	for range rounds {
		p, err := newPoliced(oneRule("per: src, rate: 1000pps"))
		if err != nil {
			return nil, err
		}
		take := func(into *samples) error {
			// The first run lets the dump find its rate of sampling.
			_, err := h.time(p.program, traffic{}, packets/4)
			each, failure := h.time(p.program, traffic{}, packets)
			*into = append(*into, each)
			return errors.Join(err, failure)
		}
		err = errors.Join(take(&idle), whileDumping(p.bed.Inside, binary, func() error { return take(&running) }), take(&killed), p.check(refused, 3*packets))
		if p.close(); err != nil {
			return nil, err
		}
	}
	return []result{
		compare("a refused flood, while dump runs", "ns", map[string]samples{thePolicer: running, before: idle}, before, target{AtMost: 1.1}),
		compare("a refused flood, after dump was killed", "ns", map[string]samples{thePolicer: killed, before: idle}, before, target{AtMost: 1.02}),
	}, nil
}

// whileDumping ends the dump with SIGKILL, and fails if it printed no packet.
func whileDumping(n *testbed.Namespace, binary string, work func() error) error {
	var printed byteCount
	dump := exec.Command(binary, "dump", testbed.Device)
	dump.Stdout = &printed
	if err := startAndAwait(n, dump, "listening"); err != nil {
		return err
	}
	err := work()
	time.Sleep(200 * time.Millisecond)
	err = errors.Join(err, dump.Process.Signal(os.Kill))
	if _ = dump.Wait(); printed == 0 {
		err = errors.Join(err, errors.New("the dump printed nothing"))
	}
	return err
}

type byteCount int

func (c *byteCount) Write(p []byte) (int, error) {
	*c += byteCount(len(p))
	return len(p), nil
}
