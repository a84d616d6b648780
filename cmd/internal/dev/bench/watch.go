package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
)

func watchExperiments(binary string, rounds int) []experiment {
	return []experiment{{"Commands", "watch while nothing happens", func() (results []result, err error) {
		for _, rules := range []uint32{10, 5000} {
			shares, err := timeIdleWatch(binary, rules, min(rounds, slowRounds))
			if err != nil {
				return nil, err
			}
			results = append(results, alone(humanize.Comma(int64(rules))+" rules: watch while nothing happens", "% of a CPU", shares, 1))
		}
		return results, nil
	}}}
}

func timeIdleWatch(binary string, rules uint32, rounds int) (shares samples, err error) {
	const round = 6 * time.Second
	p, err := newPoliced(hostRules(rules, customerRate))
	if err != nil {
		return nil, err
	}
	defer p.close()
	watch := exec.Command(binary, "watch")
	if err := startAndAwait(p.bed.Inside, watch, "watching"); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, watch.Process.Signal(syscall.SIGTERM), watch.Wait()) }()
	for range rounds {
		before, failure := runningTime(watch.Process)
		time.Sleep(round)
		after, err := runningTime(watch.Process)
		if err = errors.Join(failure, err); err != nil {
			return nil, err
		}
		shares = append(shares, 100*(after-before).Seconds()/round.Seconds())
	}
	return shares, nil
}

// runningTime adds up a process's threads. Its own figures in /proc are in ticks, which is too coarse.
func runningTime(p *os.Process) (sum time.Duration, err error) {
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.Pid))
	if len(threads) == 0 {
		return 0, errors.Join(err, errors.New("the process has no schedstat in /proc"))
	}
	for _, path := range threads {
		var own time.Duration
		text, err := os.ReadFile(path)
		if err == nil {
			_, err = fmt.Sscan(string(text), &own)
		}
		if err != nil {
			return 0, err
		}
		sum += own
	}
	return sum, nil
}
