package loader_test

import (
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/xdp-policer/policer/loader"
)

var saveSnapshot = flag.Bool("save-snapshot", false, "save the state of a new layout under testdata")

// Every snapshot holds this policy, so it and the traffic below must stay as they are.
const snapshotPolicy = `
malformed: pass
groups:
  - {name: link, per: src/24/48, rate: 1/day, burst: 9}
rules:
  - {name: shared, match: {dport: 1}, rate: 1/day, burst: 5}
  - {name: source, match: {dport: 2, src: [10.0.0.0/8, "2001:db8::/32"]}, per: src, rate: 1/day, burst: 5}
  - {name: target, match: {dport: 3}, per: dst, rate: 1/day, burst: 5, algorithm: leaky-bucket}
  - {name: tuple, match: {proto: udp, dport: 4}, per: flow, rate: 1/day, burst: 5, overflow: drop}
  - {name: colors, match: {dport: 5}, per: src, rate: 1/day, burst: 2, excess-burst: 3, exceed: dscp af12}
  - {name: window, match: {dport: 6}, per: src, rate: 5/day, algorithm: sliding-window, window: 24h}
  - {name: child, match: {dport: 7}, per: src, rate: 1/day, burst: 5, parent: link}
`

// snapshotFlows each have five tokens, and a snapshot has spent two. They are
// more than the home sets hold, so some have spilled.
func snapshotFlows() []wire {
	flows := []wire{{dport: 1}, {dport: 3}, {dport: 6}, {dport: 7}}
	for i := range byte(40) {
		for _, dport := range []uint16{2, 4, 5} {
			source := netip.AddrFrom4([4]byte{10, 0, 0, i})
			if i%2 == 1 {
				source = netip.AddrFrom16([16]byte{0x20, 1, 0xd, 0xb8, 7: i})
			}
			flows = append(flows, wire{src: source, dport: dport})
		}
	}
	return flows
}

func snapshotOf(layout int) string { return fmt.Sprintf("testdata/layout-%d.json.gz", layout) }

func saveThisLayout(t *testing.T) {
	// Only the first CPU's counters are read on every machine.
	moveTo(t, 0)
	// This leaves room for the counters of any machine that may restore it, and
	// takes pages beyond the first.
	loader.PlayCPUs(t, 4096)
	s, err := loader.NewSimulator(policyOf(t, snapshotPolicy), 64)
	must(t, err)
	defer s.Close()
	e := engine{t, s.Run, s.Counters, s.Apply}
	for _, flow := range snapshotFlows() {
		// Later than any machine's uptime, so that the buckets gain nothing when restored.
		expectEqual(t, "passed", e.passes(100*365*24*time.Hour, flow.bytes(), 2), 2)
	}
	must(t, s.SaveSnapshot(snapshotOf(loader.Layout)))
}

// A change to the stored state fails here, until it has a layout version of its own.
//
//kernels:chosen
func TestTakesOverFromEveryRelease(t *testing.T) {
	if *saveSnapshot {
		t.Run("save", saveThisLayout)
	}
	for layout := 1; layout <= loader.Layout; layout++ {
		t.Run(snapshotOf(layout), func(t *testing.T) {
			enterNamespace(t)
			must(t, loader.AttachSnapshot(t, device, snapshotOf(layout), 0))
			expectSnapshotState(t, open(t))
			_, err := loader.Attach(device, loader.Options{})
			must(t, err)
			taken := open(t)
			if want := policyOf(t, snapshotPolicy); !reflect.DeepEqual(taken.Policy.Rules, want.Rules) ||
				!reflect.DeepEqual(taken.Policy.Groups, want.Groups) || !taken.Policy.PassMalformed {
				t.Errorf("the policy became %+v", taken.Policy)
			}
			expectEqual(t, "max-flows", taken.Device.MaxFlows, 64)

			expectSnapshotState(t, taken)
			for _, flow := range snapshotFlows() {
				expectEqual(t, fmt.Sprintf("passed from %v to port %d", flow.src, flow.dport), passesOnDevice(t, flow, 6), 3)
			}
		})
	}
}

func expectSnapshotState(t *testing.T, p *loader.Policer) {
	t.Helper()
	counters, err := p.Counters()
	must(t, err)
	expectEqual(t, "packets counted", counters.Rules[1].Conform.Packets, 80)
	flows, err := p.Flows("tuple")
	must(t, err)
	var tokens int64
	for flow := range flows {
		tokens += flow.Tokens
	}
	expectEqual(t, "tokens left", tokens, 40*3)
}

func TestLaterLayoutIsRefusedButCanBeDetached(t *testing.T) {
	enterNamespace(t)
	must(t, loader.AttachSnapshot(t, device, snapshotOf(1), byte(loader.Layout)))
	_, errOpen := loader.Open(device)
	_, errApply := loader.Apply(device, policyOf(t, oneRule("rate: 1/hour")), loader.Options{})
	for _, err := range []error{errOpen, errApply} {
		if want := fmt.Sprintf("layout %d, from a later release", loader.Layout+1); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error that says %q", err, want)
		}
	}
	must(t, loader.Detach(device))
	if _, err := loader.Open(device); !errors.Is(err, loader.ErrNotAttached) {
		t.Errorf("after Detach, got %v", err)
	}
}
