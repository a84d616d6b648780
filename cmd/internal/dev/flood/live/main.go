// Command live floods a real server behind each of several limiters, and prints how
// many answers its good clients still get. It needs root and either nsd, dnsperf and nft,
// or nginx, and keeps to network namespaces of its own. docs/fair.md gives the method.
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

// In packets a second, but for the counts of clients.
const (
	limit                 = 2000
	floodRate             = 25 * limit
	regulars, regularRate = 10, limit / 4 / regulars
	newcomers             = 20
)

// service is a server with its clients, its floods and the limiters to compare.
type service struct {
	serve func(context.Context, *site) error
	// The clients ask for so many seconds.
	askAsRegulars, askAsNewcomers func(ctx context.Context, s *site, seconds int) (answers, error)
	attacks                       []attack
	limiters                      []limiter
	cell                          func(outcome) string
}

// attack has no packets if it is none.
type attack struct {
	name   string
	packet func(*flood.Crowd) flood.Packet
}

func main() {
	log.SetFlags(0)
	seconds := flag.Int("seconds", 5, "how long each flood lasts, from 1 to 60")
	only := regexp.MustCompile("")
	flag.Func("only", "run only the floods whose names match this `expression`", func(text string) (err error) {
		only, err = regexp.Compile(text)
		return err
	})
	flag.Parse()
	chosen, isKnown := map[string]service{"dns": dnsService(), "web": webService()}[flag.Arg(0)]
	if *seconds < 1 || *seconds > 60 || flag.NArg() != 1 || !isKnown {
		log.Fatal("usage: live [-only EXPRESSION] [-seconds 1..60] dns|web")
	}
	// No flood may have to wait for the Go scheduler.
	runtime.GOMAXPROCS(runtime.NumCPU() + len(chosen.limiters))
	if err := chosen.printTable(only, time.Duration(*seconds)*time.Second); err != nil {
		log.Fatal("live: ", err)
	}
}

func (sv *service) printTable(only *regexp.Regexp, span time.Duration) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	names := []string{"Packets a second"}
	for _, l := range sv.limiters {
		names = append(names, l.name)
	}
	fmt.Printf("| Flood | %s |\n|---|%s\n", strings.Join(names, " | "), strings.Repeat("--:|", len(names)))
	for _, a := range sv.attacks {
		if !only.MatchString(a.name) {
			continue
		}
		cells, err := sv.sideBySide(ctx, a, span)
		if err != nil {
			return fmt.Errorf("%s: %w", a.name, errors.Join(err, context.Cause(ctx)))
		}
		fmt.Printf("| %s | %s |\n", a.name, strings.Join(cells, " | "))
	}
	return nil
}

// sideBySide gives each limiter the same flood at the same time, on a link of its own.
// The first cell is the lowest rate that the flood reached on any.
func (sv *service) sideBySide(ctx context.Context, a attack, span time.Duration) ([]string, error) {
	crowd := flood.NewCrowd(1, false, regulars, newcomers)
	var frames [][]byte
	for a.packet != nil && len(frames) < floodRate*int(span.Seconds()+1) {
		frames = append(frames, a.packet(crowd).Frame())
	}
	cells, rates := make([]string, len(sv.limiters)), make([]float64, len(sv.limiters))
	runs, ctx := errgroup.WithContext(ctx)
	for i, l := range sv.limiters {
		runs.Go(func() error {
			s, err := newSite(ctx, sv, crowd)
			if err != nil {
				return err
			}
			defer s.close()
			if err := l.install(ctx, s.bed); err != nil {
				return fmt.Errorf("%s: %w", l.name, err)
			}
			// The first limiter leaves the kernel the most work, and needs a CPU to itself.
			o, err := s.endure(ctx, frames, span, min(i, 1))
			cells[i], rates[i] = sv.cell(o), o.floodRate
			return err
		})
	}
	err := runs.Wait()
	return slices.Insert(cells, 0, fmt.Sprintf("%.0fk", slices.Min(rates)/1000)), err
}
