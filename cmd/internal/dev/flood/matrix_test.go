//go:build long

package flood_test

import (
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
