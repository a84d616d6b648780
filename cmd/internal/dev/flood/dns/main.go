// Command dns floods a real DNS server behind each of several limiters, and prints
// how many answers its good clients still get. It needs root, nsd, dnsperf and nft,
// and keeps to network namespaces of its own. docs/fair.md gives the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/xdp-policer/policer/cmd/internal/dev/flood"
)

// In queries a second, but for the counts of clients.
const (
	limit                   = 2000
	floodRate               = 25 * limit
	regulars, regularRate   = 10, limit / 4 / regulars
	newcomers, newcomerRate = 20, 1
)

func main() {
	log.SetFlags(0)
	// No flood may have to wait for the Go scheduler.
	runtime.GOMAXPROCS(runtime.NumCPU() + len(limiters))
	seconds := flag.Int("seconds", 5, "how long each flood lasts, from 1 to 60")
	only := regexp.MustCompile("")
	flag.Func("only", "run only the floods whose names match this `expression`", func(text string) (err error) {
		only, err = regexp.Compile(text)
		return err
	})
	flag.Parse()
	if *seconds < 1 || *seconds > 60 || flag.NArg() > 0 {
		log.Fatal("dns: give no arguments but -only and -seconds, from 1 to 60")
	}
	if err := printTable(only, time.Duration(*seconds)*time.Second); err != nil {
		log.Fatal("dns: ", err)
	}
}

func printTable(only *regexp.Regexp, span time.Duration) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	names := []string{"Queries a second"}
	for _, l := range limiters {
		names = append(names, l.name)
	}
	fmt.Printf("| Flood | %s |\n|---|%s\n", strings.Join(names, " | "), strings.Repeat("--:|", len(names)))
	for _, kind := range slices.Concat([]flood.Kind{flood.None}, flood.Kinds) {
		if !only.MatchString(kind.String()) {
			continue
		}
		cells, err := sideBySide(ctx, kind, span)
		if err != nil {
			return fmt.Errorf("%v: %w", kind, errors.Join(err, context.Cause(ctx)))
		}
		fmt.Printf("| %v | %s |\n", kind, strings.Join(cells, " | "))
	}
	return nil
}

// sideBySide gives each limiter the same flood at the same time, on a link of its own.
// The first cell is the lowest rate that the flood reached on any.
func sideBySide(ctx context.Context, kind flood.Kind, span time.Duration) ([]string, error) {
	crowd := flood.NewCrowd(1, false, regulars, newcomers)
	frames, err := floodFrames(crowd, kind, floodRate*int(span.Seconds()))
	if err != nil {
		return nil, err
	}
	cells, rates := make([]string, len(limiters)), make([]float64, len(limiters))
	runs, ctx := errgroup.WithContext(ctx)
	for i, l := range limiters {
		runs.Go(func() error {
			s, err := newSite(ctx, crowd)
			if err != nil {
				return err
			}
			defer s.close()
			if err := l.install(ctx, s.bed); err != nil {
				return fmt.Errorf("%s: %w", l.name, err)
			}
			// nftables needs a CPU to itself.
			o, err := s.endure(ctx, frames, span, min(i, 1))
			cells[i], rates[i] = fmt.Sprintf("%.0f / %.0f", o.regulars, o.newcomers), o.floodRate
			return err
		})
	}
	err = runs.Wait()
	return slices.Insert(cells, 0, fmt.Sprintf("%.0fk", slices.Min(rates)/1000)), err
}
