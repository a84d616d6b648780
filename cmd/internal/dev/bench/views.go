package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

func viewExperiments(binary string, rounds int) []experiment {
	return []experiment{
		{"Commands", "viewing 200,000 rules", func() ([]result, error) { return timeViews(binary, min(rounds, slowRounds)) }},
		{"Commands", "listing 500 empty flow tables", func() ([]result, error) { return weighEmptyListing(binary) }},
	}
}

func timeViews(binary string, rounds int) ([]result, error) {
	const rules, listing = 200_000, "status --json"
	large, err := newPoliced(hostRules(rules, customerRate))
	if err != nil {
		return nil, err
	}
	defer large.close()
	if err := large.bed.Inside.Edit("lo", large.bed.Inside.Netlink.LinkSetUp); err != nil {
		return nil, err
	}
	small, err := newPoliced(hostRules(10, customerRate))
	if err != nil {
		return nil, err
	}
	defer small.close()
	var scrapes, peaks, listings, amongMany, amongFew samples
	for range 5 * rounds {
		for p, times := range map[*policed]*samples{large: &amongMany, small: &amongFew} {
			start := time.Now()
			if _, err := output(p.bed.Inside, "", binary, "status", testbed.Device, "--rule", "h3"); err != nil {
				return nil, err
			}
			*times = append(*times, 1000*time.Since(start).Seconds())
		}
	}
	for range rounds {
		status := exec.Command(binary, "status", "--json")
		if err := large.bed.Inside.Run(status); err != nil {
			return nil, err
		}
		cpu, peak, err := scrapeOnce(large.bed.Inside, binary, rules)
		if err != nil {
			return nil, err
		}
		scrapes, peaks, listings = append(scrapes, cpu), append(peaks, peak), append(listings, cpuMilliseconds(status))
	}
	return []result{
		compare("200,000 rules: a scrape, gzipped", "ms of CPU", map[string]samples{thePolicer: scrapes, listing: listings}, listing, target{AtMost: 3}),
		alone("200,000 rules: a scrape's peak memory", "MB", peaks, 200),
		compare("200,000 rules: status --rule", "ms", map[string]samples{thePolicer: amongMany, "among 10": amongFew}, "among 10", target{AtMost: 1.5}),
	}, nil
}

// weighEmptyListing follows the command's peak memory until it exits.
func weighEmptyListing(binary string) ([]result, error) {
	p, err := newPoliced(hostRules(500, "per: src, "+customerRate))
	if err != nil {
		return nil, err
	}
	defer p.close()
	flows := exec.Command(binary, "flows", testbed.Device)
	if err := p.bed.Inside.Start(flows); err != nil {
		return nil, err
	}
	var peak float64
	for now := peak; err == nil; time.Sleep(time.Millisecond) {
		peak = max(peak, now)
		now, err = peakMegabytes(flows.Process)
	}
	if peak == 0 {
		return nil, errors.Join(err, flows.Wait())
	}
	return []result{alone("500 empty flow tables: the peak memory of flows", "MB", samples{peak}, 100)}, flows.Wait()
}

func cpuMilliseconds(ended *exec.Cmd) float64 {
	return 1000 * (ended.ProcessState.UserTime() + ended.ProcessState.SystemTime()).Seconds()
}

// peakMegabytes is of a running process. Its rusage would include that of its parent, before exec.
func peakMegabytes(p *os.Process) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Pid))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes float64
	_, err = fmt.Sscan(rest, &kibibytes)
	return kibibytes * 1024 / 1e6, err
}

// startAndAwait returns once the command has said on standard error that it is ready.
func startAndAwait(n *testbed.Namespace, cmd *exec.Cmd, ready string) error {
	remarks, err := cmd.StderrPipe()
	if err == nil {
		err = n.Start(cmd)
	}
	if err != nil {
		return err
	}
	if line, _ := bufio.NewReader(remarks).ReadString('\n'); !strings.Contains(line, ready) {
		return errors.Join(fmt.Errorf("%v said %q", cmd, line), cmd.Process.Kill(), cmd.Wait())
	}
	return nil
}

func scrapeOnce(n *testbed.Namespace, binary string, rules int) (cpu, peak float64, err error) {
	server := exec.Command(binary, "metrics")
	if err := startAndAwait(n, server, "serving"); err != nil {
		return 0, 0, err
	}
	series, err := countSeries(n)
	if err == nil && series < 10*rules {
		err = fmt.Errorf("%d rules gave only %d series", rules, series)
	}
	peak, unread := peakMegabytes(server.Process)
	err = errors.Join(err, unread, server.Process.Signal(syscall.SIGTERM), server.Wait())
	return cpuMilliseconds(server), peak, err
}

func countSeries(n *testbed.Namespace) (series int, err error) {
	dial := func(_ context.Context, network, address string) (conn net.Conn, err error) {
		err = n.Do(func() error { conn, err = net.Dial(network, address); return err })
		return conn, err
	}
	client := http.Client{Timeout: 2 * time.Minute, Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	response, err := client.Get("http://127.0.0.1:9876/metrics")
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	for block := make([]byte, 1<<20); err == nil; {
		var read int
		read, err = response.Body.Read(block)
		series += bytes.Count(block[:read], []byte("} "))
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return series, err
}
