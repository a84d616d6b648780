package flood_test

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/dev/flood"
)

// trial is a flood of 25 times the limit. 400 regulars use a quarter of the
// limit, and 100 newcomers, who come with the flood, each send as much as one of them.
type trial struct {
	kind  flood.Kind
	limit int
	seed  uint64
	ipv6  bool
	pulse time.Duration
	cpus  int
	// span is the time that is judged, after the flood's first second.
	span time.Duration
}

func (tr trial) String() string {
	return fmt.Sprintf("%v, %dpps, seed %d, IPv6 %v, pulse %v, %d CPUs", tr.kind, tr.limit, tr.seed, tr.ipv6, tr.pulse, max(tr.cpus, 1))
}

func newcomersKeep(kind flood.Kind) float64 {
	switch kind {
	case flood.Bots:
		return 25
	case flood.RandomSources:
		return 0
	default:
		return 95
	}
}

func (tr trial) run(t *testing.T, start starter) {
	limit, crowd := float64(tr.limit), flood.NewCrowd(tr.seed, tr.ipv6, 400, 100)
	s := newScene(t, start(t, fmt.Sprintf("rules: [{name: dns, rate: %dpps, fair: [src, sport], remember: 1h}]", tr.limit)))
	s.random, s.cpus = crowd.Rand, max(tr.cpus, 1)
	regulars := stream{perSecond: limit / 4, next: from(func() netip.AddrPort { return crowd.OneOf(crowd.Regulars) })}
	newcomers := stream{perSecond: limit / 16, next: from(func() netip.AddrPort { return crowd.OneOf(crowd.Newcomers) })}
	attack := stream{perSecond: 25 * limit, next: from(func() netip.AddrPort { return crowd.Attacker(tr.kind) }), pulse: tr.pulse}

	// Time for ten packets from each regular.
	s.keeps("before the flood, regulars", s.play(1500*time.Millisecond+16000*time.Second/time.Duration(tr.limit), regulars)[0], 100)
	first := s.play(time.Second, regulars, newcomers, attack)
	rest := s.play(tr.span, regulars, newcomers, attack)

	used := 100 * float64(passedIn(rest)) / limit / tr.span.Seconds()
	t.Logf("regulars keep %.1f%% (first second %.1f%%), newcomers %.1f%% (%.1f%%); %.1f%% of the limit is used",
		rest[0].percent(), first[0].percent(), rest[1].percent(), first[1].percent(), used)
	s.keeps("in the first second, regulars", first[0], 95)
	s.keeps("regulars", rest[0], 95)
	s.keeps("newcomers", rest[1], newcomersKeep(tr.kind))
	if tr.pulse == 0 && used < 95 {
		t.Errorf("%.1f%% of the limit is used, want at least 95%%", used)
	}
	if passed, most := passedIn(first)+passedIn(rest), max(limit/4, min(limit, 256))+limit*(1+tr.span.Seconds()); float64(passed) > most {
		t.Errorf("%d packets passed, and the bucket allows %v", passed, most)
	}
}

func (tr trial) against(t *testing.T, start starter, kinds ...flood.Kind) {
	for _, tr.kind = range kinds {
		t.Run(tr.String(), func(t *testing.T) { tr.run(t, start) })
	}
}

// againstAll gives the bots a longer trial at twice the limit, as each must be served once to be known.
func (tr trial) againstAll(t *testing.T, start starter) {
	tr.against(t, start, flood.TenSources, flood.OneNetwork, flood.Reflection, flood.ForgedRegular, flood.RandomSources)
	tr.limit, tr.span = 2*tr.limit, 2*time.Second
	tr.against(t, start, flood.Bots)
}

func TestGoodClientsSurviveEachFlood(t *testing.T) {
	inBothEngines(t, trial{limit: 1000, seed: 1, span: time.Second}.againstAll)
}

func TestGoodClientsSurvivePulsesOfIPv6(t *testing.T) {
	trial{limit: 1000, seed: 2, ipv6: true, pulse: 400 * time.Millisecond, span: 2 * time.Second}.againstAll(t, startKernel)
}

func TestGoodClientsSurviveOnTwoCPUs(t *testing.T) {
	trial{limit: 1000, seed: 3, cpus: 2, span: time.Second}.against(t, startKernel, flood.TenSources, flood.RandomSources)
}
