package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

func tapExperiments(binary string) []experiment {
	return []experiment{{"Commands", "run on 500 taps", func() ([]result, error) { return followTaps(binary) }}}
}

func addTap(n *testbed.Namespace, number int) error {
	return n.Do(func() error {
		tap := &netlink.Tuntap{LinkAttrs: netlink.LinkAttrs{Name: fmt.Sprint("vnet", number)}, Mode: netlink.TUNTAP_MODE_TAP}
		err := netlink.LinkAdd(tap)
		for _, queue := range tap.Fds {
			queue.Close()
		}
		return err
	})
}

// followTaps takes one round, since it loads 500 programs. The last few taps come
// one by one while run is at work, and then an edit and a scrape reach all of them.
func followTaps(binary string) (_ []result, err error) {
	const taps, late = 500, 5
	n, err := testbed.NewNamespace()
	if err != nil {
		return nil, err
	}
	defer n.Close()
	folder, err := os.MkdirTemp("", "policer-taps")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(folder)
	path := filepath.Join(folder, "vm.yaml")
	write := func(rate string) error {
		return os.WriteFile(path, []byte("rules: [{name: vm, rate: "+rate+"}]"), 0o644)
	}
	err = errors.Join(write("100mbit"), n.Edit("lo", n.Netlink.LinkSetUp))
	for i := range taps - late {
		err = cmp.Or(err, addTap(n, i))
	}
	run := exec.Command(binary, "run", "vnet*", path)
	log, unpiped := run.StdoutPipe()
	if err = cmp.Or(err, unpiped); err == nil {
		err = n.Start(run)
	}
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, run.Process.Signal(syscall.SIGTERM), run.Wait()) }()
	defer time.AfterFunc(10*time.Minute, func() { _ = run.Process.Kill() }).Stop()

	lines := bufio.NewScanner(log)
	awaitApplied := func(count int) error {
		for count > 0 && lines.Scan() {
			if strings.HasPrefix(lines.Text(), "vnet") {
				count--
			}
		}
		if count > 0 {
			return fmt.Errorf("run has ended, with %d taps to go", count)
		}
		return nil
	}
	err = awaitApplied(taps - late)
	var waits samples
	for i := taps - late; i < taps && err == nil; i++ {
		start := time.Now()
		if err = addTap(n, i); err == nil {
			err = awaitApplied(1)
		}
		waits = append(waits, 1000*time.Since(start).Seconds())
	}
	if err = cmp.Or(err, write("200mbit")); err == nil {
		err = awaitApplied(taps)
	}
	if err != nil {
		return nil, err
	}
	if series, err := countSeries(n); err != nil || series < 10*taps {
		return nil, errors.Join(err, fmt.Errorf("%d taps gave %d series", taps, series))
	}
	peak, err := peakMegabytes(run.Process)
	return []result{
		alone("run on 500 taps: peak memory", "MB", samples{peak}, 100),
		alone("run on 500 taps: until a new one is policed", "ms", waits, 1000),
	}, err
}
