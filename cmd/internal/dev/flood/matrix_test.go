//go:build long

package flood_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/dev/flood"
)

// Each span lets 2,000 bots, who must all be served once before they can be told
// from newcomers, be served at least twice.
func TestGoodClientsSurviveAtEveryLimit(t *testing.T) {
	for limit, span := range map[int]time.Duration{200: time.Minute, 1000: 12 * time.Second, 4000: 3 * time.Second, 50_000: time.Second} {
		for _, tr := range []trial{{seed: 4}, {seed: 5, ipv6: true}, {seed: 6, pulse: 300 * time.Millisecond}, {seed: 7, ipv6: true, cpus: 2}} {
			tr.limit, tr.span = limit, span
			tr.against(t, startKernel, flood.Kinds...)
		}
	}
}

// Each span holds at least 400 packets from sources that come only once.
func TestNewcomersGetThroughAtEveryLimit(t *testing.T) {
	for _, sg := range []siege{
		{traffic: captured{}, limit: 600, span: 10 * time.Second},
		{traffic: captured{}, limit: 200, span: 30 * time.Second, ipv6: true},
		{traffic: captured{}, limit: 2000, span: 3 * time.Second, inBytes: true, cpus: 2},
		{traffic: captured{}, limit: 2000, span: 3 * time.Second, pulse: 300 * time.Millisecond},
		{traffic: captured{}, limit: 50_000, span: 200 * time.Millisecond},
		{traffic: generated{flood.DNS}, limit: 2000, span: 3 * time.Second, ipv6: true, cpus: 2},
		{traffic: generated{flood.Game}, limit: 2000, span: 3 * time.Second},
		{traffic: generated{flood.SYN}, limit: 2000, span: 3 * time.Second},
		{traffic: generated{flood.QUIC}, limit: 2000, span: 3 * time.Second},
	} {
		sg.seed = 4
		sg.against(t, startKernel, flood.Forgeries...)
	}
}

func TestUnlearnedBucketSparesOthersAtEveryLimit(t *testing.T) {
	for _, kind := range []traffic{captured{}, generated{flood.Game}, generated{flood.SYN}, generated{flood.QUIC}} {
		for limit, span := range map[int]time.Duration{200: 4 * time.Second, 2000: time.Second} {
			siege{traffic: kind, limit: limit, seed: 5, span: span, isUnlearned: true}.against(t, startKernel, flood.OnePacket, flood.OneLength, flood.BareSYNs)
		}
	}
}

func TestPlayersAndRelaysGetThroughAtEveryLimit(t *testing.T) {
	for _, sg := range []siege{{limit: 200}, {limit: 1000, ipv6: true, cpus: 2}, {limit: 4000, inBytes: true}, {limit: 50_000}} {
		sg.seed, sg.traffic = 6, generated{flood.Game}
		sg.admitsPlayers(t, startKernel, "fair: src")
		sg.admitsPlayers(t, startKernel, guarded)
		sg.traffic, sg.span = generated{flood.DNS}, 4000*time.Second/time.Duration(sg.limit)
		t.Run(fmt.Sprint("a relay, ", sg), func(t *testing.T) { sg.sparesRelay(t, startKernel) })
	}
}

func TestDefaultTableOfRegularsStaysFullPastItsLimit(t *testing.T) {
	for _, sources := range []int{60_000, 100_000, 200_000} {
		t.Run(fmt.Sprint(sources), func(t *testing.T) {
			s := newScene(t, startKernel(t, remembering("rate: 5000pps, remember: 1h")))
			crowd := flood.NewCrowd(1, false, sources, 0)
			for range 2 {
				s.now += 300 * time.Second
				s.call(crowd.Regulars, 64)
			}
			s.knows("once all have returned", 50_000, 65_536)
		})
	}
}
