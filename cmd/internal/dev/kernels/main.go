// Command kernels runs the project's tests on Debian's kernels, under QEMU. Run it
// from the top of the repository, on Debian 12. It needs no privileges.
//
//	go run ./cmd/internal/dev/kernels [-kernel 6.1,6.12] [-chosen | -run REGEXP | -reboot] [-cpus N] [-possible-cpus N] [-own-clock] [-v] [PACKAGE...]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

// kernel is one of Debian's, known by the package that depends on its latest build.
type kernel struct {
	arch, metapackage string
}

var kernels = map[string]kernel{
	"6.1":        {"amd64", "linux-image-amd64"},
	"6.12":       {"amd64", "linux-image-6.12-amd64"},
	"6.1-arm64":  {"arm64", "linux-image-arm64"},
	"6.12-arm64": {"arm64", "linux-image-6.12-arm64"},
}

// workFolder keeps the downloads between runs. Remove it to get newer kernels.
const workFolder = "build/kernels"

func main() {
	log.SetFlags(0)
	known := strings.Join(slices.Sorted(maps.Keys(kernels)), ", ")
	names := flag.String("kernel", "6.1,6.12", "the kernels to boot, of "+known)
	pattern := flag.String("run", "", "run only the tests that match")
	chosen := flag.Bool("chosen", false, "run only the tests that are built for guests, or marked "+marker)
	reboots := flag.Bool("reboot", false, "test only the systemd units, across reboots")
	cpus := flag.Int("cpus", 2, "the number of CPUs of each guest")
	possibleCPUs := flag.Int("possible-cpus", 0, "the number of CPUs that an amd64 guest has room for, up to 255")
	ownClock := flag.Bool("own-clock", false, "let each instruction of the guest take a nanosecond, so that the host's load changes no figure")
	short := flag.Bool("short", true, "leave out the long tests")
	verbose := flag.Bool("v", false, "print each test")
	timeout := flag.Duration("timeout", 20*time.Minute, "the time allowed for each guest")
	flag.Parse()

	choice, err := choose()
	if err != nil {
		log.Fatal(err)
	}
	if *chosen {
		*pattern = "^(" + strings.Join(choice.tests, "|") + ")$"
	}
	tests := suite{
		cpus:         *cpus,
		possibleCPUs: *possibleCPUs,
		ownClock:     *ownClock,
		packages:     flag.Args(),
		flags:        []string{"-test.run=" + *pattern, fmt.Sprint("-test.short=", *short), fmt.Sprint("-test.v=", *verbose)},
		timeout:      *timeout,
		reboots:      *reboots,
	}
	if len(tests.packages) == 0 {
		tests.packages = choice.packages
	}
	for name := range strings.SplitSeq(*names, ",") {
		if _, ok := kernels[name]; !ok {
			log.Fatalf("unknown kernel %q: use one of %s", name, known)
		}
	}
	if err := testOn(strings.Split(*names, ","), tests); err != nil {
		log.Fatal(err)
	}
}

func testOn(names []string, tests suite) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var failures []error
	for _, name := range names {
		start := time.Now()
		if err := tests.runOn(ctx, kernels[name]); err != nil {
			failures = append(failures, fmt.Errorf("FAIL on Linux %s: %w", name, err))
			continue
		}
		log.Printf("ok on Linux %s in %v", name, time.Since(start).Round(time.Second))
	}
	return errors.Join(failures...)
}

// runQuietly shows what a command prints only in its error.
func runQuietly(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}

// shell runs a script in a folder, with args as $1 and onward.
func shell(ctx context.Context, folder, script string, args ...string) error {
	cmd := exec.CommandContext(ctx, "bash", append([]string{"-euo", "pipefail", "-c", script, "kernels"}, args...)...)
	cmd.Dir = folder
	return runQuietly(cmd)
}
