package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

func stateExperiments(binary string, rounds int) []experiment {
	const name = "1,000,000 entries, 100,000 bans, 65,536 regulars"
	return []experiment{{"Saved state", name, func() ([]result, error) {
		sizes := map[uint32]stateTimes{}
		for _, part := range []uint32{1, 4} {
			var err error
			if sizes[part], err = timeState(binary, part, min(rounds, slowRounds)); err != nil {
				return nil, err
			}
		}
		growth := func(verb string, whole, quarter samples) result {
			const against, nearlyLinear = "a quarter of it", 6
			return compare(verb+", against a quarter of that", "ms", map[string]samples{thePolicer: whole, against: quarter}, against, target{AtMost: nearlyLinear})
		}
		return []result{
			alone(name+": save", "ms", sizes[1].saves, 3000), growth("save", sizes[1].saves, sizes[4].saves),
			alone(name+": restore", "ms", sizes[1].restores, 5000), growth("restore", sizes[1].restores, sizes[4].restores),
		}, nil
	}}}
}

type stateTimes struct{ saves, restores samples }

// timeState takes one in so many of each kind.
func timeState(binary string, part uint32, rounds int) (times stateTimes, err error) {
	entries, bans, regulars := 1_000_000/part, 100_000/part, 65_536/part
	// Every frame is larger than the burst, and so earns a ban.
	text := func(first string) string {
		return "lists: [{name: blocked}]\nrules:\n  - " + first + `
  - {name: regulars, rate: 100mpps, fair: src, remember: 1h, max-flows: 131072}
  - {name: block, match: {src: "@blocked"}, conform: drop}`
	}
	const banning = "{name: bans, per: src, rate: 1gbit, burst: 1, ban: 1h, max-flows: 131072"
	final := text(banning + ", match: {proto: tcp}}")
	p, err := newPoliced(text(banning + "}"))
	if err != nil {
		return times, err
	}
	defer p.close()
	if err := p.earnState(binary, final, entries, bans, regulars); err != nil {
		return times, err
	}
	folder, err := os.MkdirTemp("", "policer-bench")
	if err != nil {
		return times, err
	}
	defer os.RemoveAll(folder)
	timed := func(into *samples, verb string) (string, error) {
		start := time.Now()
		said, err := output(p.bed.Inside, "", binary, verb, testbed.Device, filepath.Join(folder, "state"))
		*into = append(*into, 1000*time.Since(start).Seconds())
		return said, err
	}
	for range rounds {
		if _, err := timed(&times.saves, "save"); err != nil {
			return times, err
		}
		if err := cmp.Or(detach(p.bed), applyText(p.bed, final)); err != nil {
			return times, err
		}
		said, err := timed(&times.restores, "restore")
		if err != nil {
			return times, err
		}
		var got [3]uint32
		if _, err := fmt.Sscanf(strings.ReplaceAll(said, ",", ""), "restored %d list entries %d bans %d regulars", &got[0], &got[1], &got[2]); err != nil ||
			got[0] < entries || got[1] < bans-bans/100 || got[2] < regulars-regulars/100 {
			return times, fmt.Errorf("too little came back: %s", said)
		}
	}
	return times, nil
}

// earnState bans sources, and then changes to a policy in which they come back as regulars.
func (p *policed) earnState(binary, final string, entries, bans, regulars uint32) error {
	if err := cmp.Or(sweepDevice(p.bed, traffic{sources: bans}), applyText(p.bed, final)); err != nil {
		return err
	}
	const probation = 1200 * time.Millisecond
	for range 3 {
		if err := sweepDevice(p.bed, traffic{sources: regulars}); err != nil {
			return err
		}
		time.Sleep(probation)
	}
	var file strings.Builder
	for n := range entries {
		file.WriteString(source(n).String() + "\n")
	}
	_, err := output(p.bed.Inside, file.String(), binary, "list", "load", testbed.Device, "blocked", "-")
	return err
}
