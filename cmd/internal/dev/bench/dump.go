package main

import (
	"errors"
	"os"
	"os/exec"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

func dumpExperiments(binary string, rounds int) []experiment {
	return []experiment{{"Dump", "a flood from one source, refused", func() ([]result, error) { return timeDump(binary, rounds) }}}
}

// timeDump sets a program that is dumped against its twin that never is.
func timeDump(binary string, rounds int) ([]result, error) {
	const never = "never dumped"
	h, err := newHarness(0)
	if err != nil {
		return nil, err
	}
	defer h.Close()
	twins := map[string]*policed{}
	for _, name := range []string{thePolicer, never} {
		if twins[name], err = newPoliced(oneRule("per: src, rate: 1000pps")); err != nil {
			return nil, err
		}
		defer twins[name].close()
	}
	running, killed := map[string]samples{}, map[string]samples{}
	for range rounds {
		if err := whileDumping(twins[thePolicer].bed.Inside, binary, func() error { return timeInTurns(h, twins, running) }); err != nil {
			return nil, err
		}
		if err := timeInTurns(h, twins, killed); err != nil {
			return nil, err
		}
	}
	return []result{
		compare("a refused flood, while dump runs", "ns", running, never, target{AtMost: 1.1}),
		compare("a refused flood, after dump was killed", "ns", killed, never, target{AtMost: 1.02}),
	}, twins[thePolicer].check(refused, uint64(2*rounds*dumpTurns*packetsInATurn))
}

const dumpTurns, packetsInATurn = 15, 300_000

// timeInTurns adds a round to each program's samples. The turns are short, since the
// machine's speed drifts by more than the difference that is sought.
func timeInTurns(h *harness, programs map[string]*policed, into map[string]samples) error {
	times := map[string]samples{}
	for range dumpTurns {
		for name, p := range programs {
			each, err := h.time(p.program, traffic{}, packetsInATurn)
			if err != nil {
				return err
			}
			times[name] = append(times[name], each)
		}
	}
	for name := range programs {
		into[name] = append(into[name], times[name].figure().Median)
	}
	return nil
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
