package model

import (
	"encoding/binary"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/xdp-policer/policer/policy"
)

// Verdicts are tested in package loader, on this model and the XDP program alike.

func parseRule(t testing.TB, keys string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse("test", strings.NewReader("rules: [{name: r, "+keys+"}]"))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func newPolicer(t testing.TB, keys string) *Policer {
	t.Helper()
	m, err := New(parseRule(t, keys))
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// udpFrom is a 64-byte frame from port 1000 to port 53 of 0.0.0.0.
func udpFrom(source uint32) []byte {
	frame := make([]byte, 64)
	copy(frame[12:], "\x08\x00\x45\x00\x00\x32\x00\x00\x00\x00\x40\x11")
	binary.BigEndian.PutUint32(frame[26:], source)
	copy(frame[34:], "\x03\xe8\x00\x35")
	return frame
}

func TestForgetsOnlyFlowsThatHaveRecovered(t *testing.T) {
	for _, keys := range []string{
		"burst: 1", "burst: 1, algorithm: leaky-bucket", "burst: 1, excess-burst: 1",
		"burst: 1, peak-rate: 20pps, peak-burst: 1", "burst: 1, excess-rate: 1pps, excess-burst: 1",
		"window: 100ms, algorithm: fixed-window", "window: 100ms, algorithm: sliding-window",
	} {
		t.Run(keys, func(t *testing.T) {
			crowded, alone := newPolicer(t, "per: src, rate: 10pps, "+keys), newPolicer(t, "per: src, rate: 10pps, "+keys)
			for i := range uint32(30_000) {
				now := uint64(i) * uint64(time.Millisecond)
				crowded.Run(now, udpFrom(1+i), 64)
				if got, want := crowded.Run(now, udpFrom(0), 64), alone.Run(now, udpFrom(0), 64); got != want {
					t.Fatalf("at %d ms the heavy flow got %+v, but %+v without the crowd", i, got, want)
				}
				if n := len(crowded.rules[0].limit.flows); n > leastSweep {
					t.Fatalf("at %d ms it holds %d flows, of which about 200 are live", i, n)
				}
			}
		})
	}
}

func TestTimeThatStepsBackMintsNothing(t *testing.T) {
	m := newPolicer(t, "rate: 1pps, burst: 1")
	for i, at := range []time.Duration{10 * time.Second, 0, 10500 * time.Millisecond} {
		if v := m.Run(uint64(at), udpFrom(1), 64); v.Dropped != (i > 0) {
			t.Errorf("at %v: %+v", at, v)
		}
	}
}

func TestNewRefusesWhatItCannotEnforce(t *testing.T) {
	for want, p := range map[string]*policy.Policy{
		"SetLinkSpeed": parseRule(t, "rate: 20%"),
		"missing":      {Rules: []policy.Rule{{Name: "r", Parent: "missing"}}},
	} {
		if _, err := New(p); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestClassify(t *testing.T) {
	want := Flow{Src: netip.MustParsePrefix("192.0.2.0/24"), DstPort: 53}
	for port, wantMet := range map[string]bool{"53": true, "54": false} {
		r := parseRule(t, "match: {dport: "+port+"}, per: [src/24/48, dport], rate: 1pps").Rules[0]
		if flow, met := Classify(&r.Match, r.Per, udpFrom(0xc0000209), 64); flow != want || met != wantMet {
			t.Errorf("dport %s: got %+v, %v; want %+v, %v", port, flow, met, want, wantMet)
		}
		if flow, met := Classify(&r.Match, r.Per, udpFrom(0xc0000209)[:37], 64); flow != (Flow{}) || met {
			t.Errorf("without its ports: got %+v, %v", flow, met)
		}
	}
}

func BenchmarkRun(b *testing.B) {
	m := newPolicer(b, "match: {proto: udp, dport: 53}, per: src, rate: 1mbit")
	frame := udpFrom(0)
	for now := uint64(0); b.Loop(); now += 1000 {
		frame[29]++
		m.Run(now, frame, len(frame))
	}
}
