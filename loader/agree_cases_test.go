package loader_test

import (
	"bytes"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xdp-policer/policer/policy"
)

// engine is the XDP program or the model, for tests that know the right answer.
type engine struct {
	t        *testing.T
	run      func(now uint64, frame []byte, length int) (policy.Verdict, error)
	counters func() (policy.Counters, error)
	apply    func(now uint64, p *policy.Policy) error
}

func onBothEngines(t *testing.T, text string, test func(*testing.T, engine)) {
	t.Helper()
	p := policyOf(t, text)
	t.Run("model", func(t *testing.T) {
		m := newModel(t, p)
		test(t, engine{t,
			func(now uint64, frame []byte, length int) (policy.Verdict, error) {
				return m.Run(now, frame, length), nil
			},
			func() (policy.Counters, error) { return m.Counters(), nil }, m.Apply})
	})
	t.Run("kernel", func(t *testing.T) {
		s := newSimulator(t, p, 0)
		test(t, engine{t, s.Run, s.Counters, s.Apply})
	})
}

func oneRule(keys string) string { return "rules: [{name: r, " + keys + "}]" }

func (e engine) verdict(at time.Duration, frame []byte, length int) policy.Verdict {
	e.t.Helper()
	v, err := e.run(uint64(at), frame, length)
	must(e.t, err)
	return v
}

// passes sends a frame n times in one instant, and counts those that pass.
func (e engine) passes(at time.Duration, frame []byte, n int) (passed int) {
	e.t.Helper()
	for range n {
		if !e.verdict(at, frame, len(frame)).Dropped {
			passed++
		}
	}
	return passed
}

// colors sends a frame n times in one instant, and spells the outcomes: G, Y or R
// for conform, exceed or violate.
func (e engine) colors(at time.Duration, w wire, n int) string {
	e.t.Helper()
	colors := make([]byte, n)
	for i := range colors {
		frame := w.bytes()
		colors[i] = "-GYR"[e.verdict(at, frame, len(frame)).Outcome]
	}
	return string(colors)
}

func (e engine) totals() policy.Counters {
	e.t.Helper()
	c, err := e.counters()
	must(e.t, err)
	return c
}

func expectEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

// step is a train of frames in one instant, and their outcomes.
type step struct {
	at     time.Duration
	frame  wire
	colors string
}

type script struct {
	policy string
	steps  []step
}

func playScripts(t *testing.T, scripts map[string]script) {
	for name, s := range scripts {
		t.Run(name, func(t *testing.T) {
			onBothEngines(t, s.policy, func(t *testing.T, e engine) {
				for i, step := range s.steps {
					expectEqual(t, fmt.Sprintf("step %d, at %v", i, step.at), e.colors(step.at, step.frame, len(step.colors)), step.colors)
				}
			})
		})
	}
}

func sourced(address string) wire { return wire{src: netip.MustParseAddr(address)} }

const (
	milli = time.Millisecond
	day   = 24 * time.Hour
)

// The worked examples in docs/meters.md are among these.
func TestBothEnginesMeter(t *testing.T) {
	var small wire
	kilo, af12, af13 := wire{length: 1000}, wire{tos: 12 << 2}, wire{tos: 14 << 2}
	bucket := []step{{0, kilo, "GGGY"}, {time.Second - 1, kilo, "Y"}, {time.Second, kilo, "GY"}, {10 * time.Second, kilo, "GGGY"}}
	fresh := []step{{0, wire{length: 2047}, "G"}, {day, wire{length: 2049}, "Y"}, {2 * day, wire{length: 4095}, "Y"}, {3 * day, wire{length: 4097}, "R"}}
	playScripts(t, map[string]script{
		"token bucket":      {oneRule("rate: 8kbit, burst: 3000"), bucket},
		"leaky bucket":      {oneRule("rate: 8kbit, burst: 3000, algorithm: leaky-bucket"), bucket},
		"no early packet":   {oneRule("rate: 1pps, burst: 1"), []step{{0, small, "G"}, {900 * milli, small, "Y"}, {1100 * milli, small, "G"}, {1900 * milli, small, "Y"}}},
		"bits are no bytes": {oneRule("rate: 1mbit, burst: 80kbit"), []step{{0, kilo, "GGGGGGGGGGYYYYYYYYYY"}}},
		"jumbo frames":      {oneRule("rate: 8kbit, burst: 18028"), []step{{0, wire{length: 9014}, "GGY"}, {0, small, "Y"}}},
		"overhead":          {oneRule("rate: 8kbit, burst: 150, overhead: -14"), []step{{0, small, "GGGY"}}},
		"least cost":        {oneRule("rate: 8kbit, burst: 2, overhead: -128"), []step{{0, small, "GGY"}}},
		"fresh RFC 2697":    {oneRule("rate: 1mbit, burst: 2048, excess-burst: 4096"), fresh},
		"fresh RFC 2698":    {oneRule("rate: 1mbit, burst: 2048, peak-rate: 2mbit, peak-burst: 4096"), fresh},
		"RFC 2697": {oneRule("rate: 1pps, burst: 2, excess-burst: 3"),
			[]step{{0, small, "GGYYYR"}, {2 * time.Second, small, "GGR"}, {5 * time.Second, small, "GGYR"}}},
		"RFC 2698": {oneRule("rate: 1pps, burst: 2, peak-rate: 2pps, peak-burst: 3"),
			[]step{{0, small, "GGYR"}, {time.Second, small, "GYR"}, {1500 * milli, small, "YR"}}},
		"RFC 4115": {oneRule("rate: 1pps, burst: 2, excess-rate: 2pps, excess-burst: 3"),
			[]step{{0, small, "GGYYYR"}, {time.Second, small, "GYYR"}}},
		"colour-aware RFC 2697": {oneRule("rate: 1pps, burst: 2, excess-burst: 3, color-aware: true"),
			[]step{{0, af13, "R"}, {0, af12, "YYYR"}, {0, small, "GGR"}}},
		"colour-aware RFC 2698": {oneRule("rate: 1pps, burst: 2, peak-rate: 2pps, peak-burst: 3, color-aware: true"),
			[]step{{0, af13, "R"}, {0, af12, "YYYR"}, {0, small, "R"}}},
		"colour-aware RFC 4115": {oneRule("rate: 1pps, burst: 2, excess-rate: 2pps, excess-burst: 3, color-aware: true"),
			[]step{{0, af13, "R"}, {0, af12, "YYYR"}, {0, small, "GGR"}}},
		"fixed window": {oneRule("rate: 4pps, window: 1s, algorithm: fixed-window"),
			[]step{{900 * milli, small, "GGGGY"}, {time.Second - 1, small, "Y"}, {time.Second, small, "GGGGY"}}},
		"sliding window": {oneRule("rate: 4pps, window: 1s, algorithm: sliding-window"), []step{
			{900 * milli, small, "GGGGY"}, {time.Second, small, "Y"}, {1250*milli - 1, small, "Y"},
			{1250 * milli, small, "GY"}, {1750 * milli, small, "GGY"}, {3 * time.Second, small, "GGGGY"}}},
		"fractional window": {oneRule("rate: 5/2s, window: 1s, algorithm: fixed-window"), []step{{0, small, "GGY"}, {time.Second, small, "GGY"}}},
		"extension headers hide no port": {oneRule("match: {proto: udp, dport: 53}, per: flow, rate: 1/hour, burst: 4"), []step{
			{0, dnsBehind(), "G"}, {0, dnsBehind(0), "G"}, {0, dnsBehind(43), "G"}, {0, dnsBehind(51), "G"},
			{0, dnsBehind(0, 60, 43, 44, 51, 60, 60, 60), "Y"}}},
		"fragment payload is no port": {oneRule("match: {proto: udp, dport: 53}, rate: 1pps"), []step{
			{0, wire{dport: 53, fragment: firstFragment}, "G"}, {0, wire{dport: 53, fragment: laterFragment}, "-"},
			{0, wire{src: someIPv6, dport: 53, fragment: firstFragment}, "G"}, {0, wire{src: someIPv6, dport: 53, fragment: laterFragment}, "-"}}},
		"a catch-all spares the neighbours": {oneRule("conform: drop"), []step{
			{0, wire{notIP: 0x0806}, "-"}, {0, wire{src: someIPv6, proto: 58, sport: 135 << 8, hops: 255}, "-"},
			{0, wire{src: someIPv6, proto: 58, sport: 135 << 8, hops: 254}, "G"}, {0, wire{src: someIPv6, proto: 58, sport: 138 << 8, hops: 255}, "G"}}},
	})
}

var someIPv6 = netip.MustParseAddr("2001:db8::1")

func dnsBehind(extensions ...uint8) wire {
	return wire{src: someIPv6, dport: 53, extensions: extensions}
}

func TestBothEnginesHoldHighRates(t *testing.T) {
	const length, burst = 50_000, 10
	// Over a whole number of 400 µs, each Gbit/s earns one frame.
	for rate, c := range map[string]struct {
		period time.Duration
		earned int
	}{
		"4294967295bit": {40 * milli, 429}, "4294967296bit": {40 * milli, 429}, "4294967297bit": {40 * milli, 429},
		"40960mbit": {10 * milli, 1024}, "400gbit": {milli, 1000}, "1tbit": {400 * time.Microsecond, 1000},
	} {
		t.Run(rate, func(t *testing.T) {
			onBothEngines(t, oneRule(fmt.Sprintf("rate: %s, burst: %d", rate, burst*length)), func(t *testing.T, e engine) {
				for _, start := range []time.Duration{0, day} {
					passed := 0
					for tick := range int64(201) {
						for range burst + 1 {
							if !e.verdict(start+time.Duration(tick*c.period.Nanoseconds()/200), wire{}.bytes(), length).Dropped {
								passed++
							}
						}
					}
					expectEqual(t, fmt.Sprint("passed from ", start), passed, burst+c.earned)
				}
			})
		})
	}
}

// A gigabyte at a prime rate needs 63 bits.
func TestBothEnginesDrainTheLargestBurst(t *testing.T) {
	onBothEngines(t, oneRule("rate: 999999937bit, burst: 1gb"), func(t *testing.T, e engine) {
		frame := wire{}.bytes()
		for i := range 16_000 {
			if e.verdict(day, frame, 62_500).Dropped {
				t.Fatalf("frame %d was dropped", i)
			}
		}
		// 500,000 bits take 500,000.03 ns.
		expectEqual(t, "dropped just before", e.verdict(day+500_000, frame, 62_500).Dropped, true)
		expectEqual(t, "dropped just after", e.verdict(day+500_001, frame, 62_500).Dropped, false)
	})
}

func TestBothEnginesLoseNoRefill(t *testing.T) {
	t.Parallel()
	gap := time.Microsecond
	if testing.Short() {
		gap *= 200
	}
	for name, c := range map[string]struct {
		keys     string
		gap, end time.Duration
		passed   int
	}{
		"small refills": {"rate: 8kbit, burst: 100", gap, time.Second, 11},
		"idle flow":     {"rate: 1/hour, burst: 3, per: src", 30 * time.Second, 50 * time.Minute, 3},
	} {
		t.Run(name, func(t *testing.T) {
			onBothEngines(t, oneRule(c.keys), func(t *testing.T, e engine) {
				frame, passed := wire{length: 100}.bytes(), 0
				for at := time.Duration(0); at <= c.end; at += c.gap {
					passed += e.passes(at, frame, 1)
				}
				expectEqual(t, "passed", passed, c.passed)
			})
		})
	}
}

func TestBothEnginesSeeThroughAddressRotation(t *testing.T) {
	onBothEngines(t, oneRule("per: src, rate: 1/hour, burst: 3"), func(t *testing.T, e engine) {
		passed := 0
		for i := range 1000 {
			passed += e.passes(0, sourced(fmt.Sprintf("2001:db8::%x:0:0:%x", 65*i, i)).bytes(), 1)
		}
		expectEqual(t, "passed from one /64", passed, 3)
		expectEqual(t, "passed from the next", e.passes(0, sourced("2001:db8:0:1::").bytes(), 5), 3)
	})
}

// The frame builder sums each checksum afresh, so it checks the incremental update.
func TestBothEnginesMarkEveryTOS(t *testing.T) {
	shapes := []wire{{}, {options: 10}, {tags: []uint16{100, 200}}, {labels: 2}, {ppp: 1}, {src: someIPv6}, {src: someIPv6, tags: []uint16{7}, extensions: []uint8{0}}}
	for action, marked := range map[string]func(tos uint8) uint8{
		"dscp af11":      func(tos uint8) uint8 { return 10<<2 | tos&3 },
		"ecn":            func(tos uint8) uint8 { return tos | 3 },
		"[dscp ef, ecn]": func(uint8) uint8 { return 46<<2 | 3 },
	} {
		t.Run(action, func(t *testing.T) {
			onBothEngines(t, oneRule("conform: "+action), func(t *testing.T, e engine) {
				for i := range 256 * len(shapes) {
					w := shapes[i/256]
					w.tos = uint8(i)
					frame, drops := w.bytes(), strings.Contains(action, "ecn") && i&3 == 0
					if !drops {
						w.tos = marked(w.tos)
					}
					if dropped := e.passes(0, frame, 1) == 0; dropped != drops || !bytes.Equal(frame, w.bytes()) {
						t.Fatalf("TOS %#x: dropped %v, want %v\n got %x\nwant %x", uint8(i), dropped, drops, frame, w.bytes())
					}
				}
			})
		})
	}
}

func TestBothEnginesMarkOnlyTheOuterTagAndLabel(t *testing.T) {
	onBothEngines(t, oneRule("conform: [pcp 2, mpls-tc 2]"), func(t *testing.T, e engine) {
		frame := wire{tags: []uint16{0xffff, 0xffff}, labels: 2}.bytes()
		want := slices.Clone(frame)
		want[14], want[24] = 0b010_11111, 0b1110_010_0
		e.passes(0, frame, 1)
		expectEqual(t, "tagged frame", fmt.Sprintf("%x", frame), fmt.Sprintf("%x", want))

		frame = wire{}.bytes()
		e.passes(0, frame, 1)
		expectEqual(t, "bare frame", fmt.Sprintf("%x", frame), fmt.Sprintf("%x", wire{}.bytes()))
		expectEqual(t, "marked", e.totals().Rules[0].Marked, policy.Counter{Packets: 1, Bytes: 64})
	})
}

func TestBothEnginesFindMalformedFrames(t *testing.T) {
	edited := func(w wire, at int, value byte) []byte {
		frame := w.bytes()
		frame[at] = value
		return frame
	}
	onBothEngines(t, oneRule("match: {dport: 1}"), func(t *testing.T, e engine) {
		for name, c := range map[string]struct{ sound, malformed []byte }{
			"tags":          {wire{tags: make([]uint16, 4)}.bytes(), wire{tags: make([]uint16, 5)}.bytes()},
			"labels":        {wire{labels: 8}.bytes(), wire{labels: 9}.bytes()},
			"extensions":    {dnsBehind(make([]uint8, 8)...).bytes(), dnsBehind(make([]uint8, 9)...).bytes()},
			"Ethernet":      {wire{notIP: 0x0806}.bytes()[:14], wire{notIP: 0x0806}.bytes()[:13]},
			"UDP":           {wire{}.bytes()[:42], wire{}.bytes()[:41]},
			"TCP":           {wire{proto: 6}.bytes()[:54], wire{proto: 6}.bytes()[:53]},
			"version":       {edited(wire{}, 14, 0x45), edited(wire{}, 14, 0x55)},
			"header length": {edited(wire{}, 14, 0x46), edited(wire{}, 14, 0x44)},
			"total length":  {edited(wire{}, 17, 0), edited(wire{}, 17, 27)},
		} {
			expectEqual(t, name+", sound", e.verdict(0, c.sound, len(c.sound)), policy.Verdict{Rule: -1})
			expectEqual(t, name, e.verdict(0, c.malformed, len(c.malformed)), policy.Verdict{Rule: -1, Malformed: true, Dropped: true})
		}
	})
}

// The model has room for every flow, so only the program can overflow.
func TestAgreedLimitsHoldWhenATableIsFull(t *testing.T) {
	s := newSimulator(t, policyOf(t, `
rules:
  - {name: flooded, match: {dport: 1}, per: src, max-flows: 1024, rate: 1/hour, burst: 3}
  - {name: calm, per: src, rate: 1/hour, burst: 3}`), 0)
	e := engine{t, s.Run, s.Counters, s.Apply}
	from := func(i int, dport uint16) []byte {
		return wire{src: netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)}), dport: dport}.bytes()
	}
	const sources = 10_000
	heavy, spoofed, calm := 0, 0, 0
	for i := range sources {
		heavy += e.passes(time.Duration(i), from(0, 1), 1)
		spoofed += e.passes(time.Duration(i), from(1+i, 1), 1)
	}
	for i := range 100 {
		calm += e.passes(sources, from(i, 2), 4)
	}
	rules := e.totals().Rules
	housed := sources - int(rules[0].Overflow.Packets)
	if housed < 1024 || housed > 4*1024 {
		t.Errorf("%d flows found room, with max-flows 1024", housed)
	}
	expectEqual(t, "passed from the heavy sender", heavy, 3)
	expectEqual(t, "passed from the others, of which those without room share a burst", spoofed, housed+3)
	expectEqual(t, "passed from 100 sources of the second rule", calm, 300)
	expectEqual(t, "its overflow", rules[1].Overflow, policy.Counter{})
}
