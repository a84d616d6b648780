package loader_test

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
	"github.com/xdp-policer/policer/policy/model"
)

// shaper is either engine.
type shaper struct {
	run      func(now uint64, f model.Frame) policy.Verdict
	apply    func(now uint64, text string)
	counters func() policy.Counters
}

func shaperPolicy(t *testing.T, text string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse("test", strings.NewReader(text))
	must(t, err)
	return p
}

func onBothShapers(t *testing.T, text string, test func(t *testing.T, s shaper)) {
	t.Helper()
	t.Run("model", func(t *testing.T) {
		m := newModel(t, shaperPolicy(t, text))
		test(t, shaper{m.RunFrame, func(now uint64, text string) { must(t, m.Apply(now, shaperPolicy(t, text))) }, m.Counters})
	})
	t.Run("kernel", func(t *testing.T) {
		needKernel(t)
		kernel, err := loader.NewSimulator(shaperPolicy(t, text), 1024)
		must(t, err)
		defer kernel.Close()
		test(t, shaper{
			run: func(now uint64, f model.Frame) policy.Verdict {
				v, err := kernel.RunFrame(now, f)
				must(t, err)
				return v
			},
			apply: func(now uint64, text string) { must(t, kernel.Apply(now, shaperPolicy(t, text))) },
			counters: func() policy.Counters {
				c, err := kernel.Counters()
				must(t, err)
				return c
			},
		})
	})
}

// fractions is a bucket as the manual words it, sharing nothing with either engine.
type fractions struct {
	rate, burst, tokens *big.Rat
	unit                policy.Unit
	at                  uint64
}

func whole(n uint64) *big.Rat { return new(big.Rat).SetUint64(n) }

func newFractions(r *policy.Rule) *fractions {
	burst := r.CommittedBurst().At(r.Rate)
	return &fractions{rate: new(big.Rat).Quo(whole(r.Rate.Num), whole(r.Rate.Den)), burst: whole(burst), tokens: whole(burst), unit: r.Rate.Unit}
}

func (f *fractions) cost(length int) *big.Rat {
	if f.unit == policy.Packets {
		return whole(1)
	}
	return whole(uint64(length))
}

// wait is until the first nanosecond at which the bucket holds the cost.
func (f *fractions) wait(now uint64, length int) time.Duration {
	if f.tokens.Add(f.tokens, new(big.Rat).Mul(f.rate, whole(now-f.at))).Cmp(f.burst) > 0 {
		f.tokens.Set(f.burst)
	}
	f.at = now
	early := new(big.Rat).Quo(new(big.Rat).Sub(f.tokens, f.cost(length)), f.rate)
	return time.Duration(max(0, -new(big.Int).Div(early.Num(), early.Denom()).Int64()))
}

func TestDeparturesEqualExactFractions(t *testing.T) {
	t.Parallel()
	for seed, rates := range [][2]string{
		{"1bit"}, {"7bit"}, {"9973bit"}, {"20mbit"}, {"1234567891bit"}, {"999999999989bit"}, {"1tbit"},
		{"1/day"}, {"3/7s"}, {"1kpps"}, {"999999937pps"},
		{"20mbit", "33333331bit"}, {"997pps", "7777777bit"}, {"1tbit", "123456789pps"},
	} {
		burst := func(rate string) int {
			if strings.HasSuffix(rate, "bit") {
				return 1514 + 97*seed
			}
			return 1 + seed%3
		}
		text := fmt.Sprintf("rules: [{name: a, per: dst, rate: %s, burst: %d, exceed: delay, queue: fifo, max-delay: 5s", rates[0], burst(rates[0]))
		if rates[1] != "" {
			text = fmt.Sprintf("groups: [{name: g, rate: %s, burst: %d}]\n%s, parent: g", rates[1], burst(rates[1]), text)
		}
		text += "}]"
		t.Run(strings.TrimSpace(rates[0]+" "+rates[1]), func(t *testing.T) {
			onBothShapers(t, text, func(t *testing.T, s shaper) { wantExactDepartures(t, s, shaperPolicy(t, text), uint64(seed)) })
		})
	}
}

func wantExactDepartures(t *testing.T, s shaper, p *policy.Policy, seed uint64) {
	rule, random := &p.Rules[0], rand.New(rand.NewPCG(seed, 1))
	flows := [][]*fractions{{newFractions(rule)}, {newFractions(rule)}, {newFractions(rule)}}
	for i := range p.Groups {
		shared := newFractions(&p.Groups[i])
		for flow := range flows {
			flows[flow] = append(flows[flow], shared)
		}
	}
	turn, _ := new(big.Rat).Quo(flows[0][0].cost(800), flows[0][0].rate).Float64()
	now, want := uint64(1<<60), policy.RuleCounters{}
	for i := range 600 {
		now += uint64(random.Float64() * turn / 2)
		flow, length := random.IntN(len(flows)), 60+random.IntN(1455)
		waitAt := func() (wait time.Duration) {
			for _, bucket := range flows[flow] {
				wait = max(wait, bucket.wait(now, length))
			}
			return wait
		}
		// At the slowest rates, hardly a packet would come within max-delay of its time.
		if wait := waitAt(); wait > rule.MaxDelay {
			now += uint64(wait-rule.MaxDelay) - uint64(i%2)
		}
		verdict := policy.Verdict{Outcome: policy.Conform}
		if wait := waitAt(); wait > rule.MaxDelay {
			verdict = policy.Verdict{Outcome: policy.Exceed, Dropped: true}
		} else {
			for _, bucket := range flows[flow] {
				bucket.tokens.Sub(bucket.tokens, bucket.cost(length))
			}
			if wait > 0 {
				verdict = policy.Verdict{Outcome: policy.Exceed, Delay: wait}
				want.Delayed.Packets, want.Delayed.Bytes = want.Delayed.Packets+1, want.Delayed.Bytes+uint64(length)
				want.WaitedMicroseconds += uint64(wait+999) / 1000
			}
		}
		frame := wire{dst: netip.AddrFrom4([4]byte{10, 0, 0, byte(flow)}), length: length}.bytes()
		if got := s.run(now, model.Frame{Data: frame}); got != verdict {
			t.Fatalf("packet %d: got %+v, want %+v", i, got, verdict)
		}
	}
	if got := s.counters().Rules[0]; want.Delayed.Packets < 50 || got.Delayed != want.Delayed || got.WaitedMicroseconds != want.WaitedMicroseconds {
		t.Errorf("got %+v\nwant %+v, and at least 50 delayed", got, want)
	}
}

// waits sends a packet to each port, and returns their waits in milliseconds, or -1 for a drop.
func (s shaper) waits(at time.Duration, ports ...uint16) (waits []time.Duration) {
	for _, port := range ports {
		v := s.run(uint64(time.Hour+at), model.Frame{Data: wire{dport: port}.bytes()})
		if waits = append(waits, v.Delay/time.Millisecond); v.Dropped {
			waits[len(waits)-1] = -1
		}
	}
	return waits
}

func wantWaits(t *testing.T, got []time.Duration, want ...time.Duration) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("waits of %d ms, want %d", got, want)
	}
}

func TestGuaranteedPacketsWaitForNoGroupButChargeIt(t *testing.T) {
	onBothShapers(t, `
groups: [{name: link, rate: 100pps, burst: 1}]
rules:
  - {name: bulk, match: {dport: 1}, parent: link, exceed: delay, queue: fifo}
  - {name: video, match: {dport: 2}, parent: link, guarantee: 40pps, guarantee-burst: 1, exceed: delay, queue: fifo}
  - {name: voice, match: {dport: 3}, parent: link, guarantee: 10pps, guarantee-burst: 1}
`, func(t *testing.T, s shaper) {
		wantWaits(t, s.waits(0, 1, 1, 1, 1), 0, 10, 20, 30)
		wantWaits(t, s.waits(0, 2, 2, 2, 2), 0, 25, 50, 70)
		wantWaits(t, s.waits(0, 3, 3), 0, -1)
		wantWaits(t, s.waits(0, 1, 1, 1), 90, 100, -1)
		if link := s.counters().Groups[0]; link.Delayed.Packets != 8 || link.Dropped.Packets != 2 || link.Conform.Packets != 3 {
			t.Errorf("the group counts %+v", link)
		}
	})
}

func TestANewRateStartsBehindThePacketsThatWait(t *testing.T) {
	const text = "rules: [{name: a, per: dst, rate: %s, burst: 1, exceed: delay, queue: fifo, max-delay: 1s}%s]"
	onBothShapers(t, fmt.Sprintf(text, "10pps", ""), func(t *testing.T, s shaper) {
		wantWaits(t, s.waits(0, 1, 1, 1, 1), 0, 100, 200, 300)
		s.apply(uint64(time.Hour+50*time.Millisecond), fmt.Sprintf(text, "1kpps", ""))
		wantWaits(t, s.waits(50*time.Millisecond, 1, 1), 251, 252)
		s.apply(uint64(time.Hour+100*time.Millisecond), fmt.Sprintf(text, "2pps", ", {name: swaps, match: {family: other}}"))
		wantWaits(t, s.waits(100*time.Millisecond, 1, 1), 702, -1)
	})
}

func TestAFrameBeyondTheBurstLeavesFromAFullBucket(t *testing.T) {
	onBothShapers(t, "rules: [{name: a, rate: 8mbit, burst: 2000, exceed: delay, queue: fifo}]", func(t *testing.T, s shaper) {
		for _, want := range []time.Duration{0, 9 * time.Millisecond, 18 * time.Millisecond} {
			if v := s.run(uint64(time.Hour), model.Frame{Data: wire{length: 9000}.bytes()[:100], Length: 9000}); v.Dropped || v.Delay != want {
				t.Errorf("got %+v, want a wait of %v", v, want)
			}
		}
	})
}

func TestAShaperThatObservesDelaysNothing(t *testing.T) {
	// Of the three beyond the burst, two would wait and one would be dropped.
	onBothShapers(t, "rules: [{name: a, rate: 25pps, burst: 1, exceed: delay, queue: fifo, observe: true}]", func(t *testing.T, s shaper) {
		wantWaits(t, s.waits(0, 1, 1, 1, 1), 0, 0, 0, 0)
		if c := s.counters().Rules[0]; c.Exceed.Packets != 3 || c.Delayed.Packets+c.Dropped.Packets != 0 {
			t.Errorf("the rule counts %+v", c)
		}
	})
}
