package replay

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/xdp-policer/policer/cmd/internal/capture"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/bedtest"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/policytest"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newKernel(t *testing.T, p *policy.Policy) Engine {
	kernel, err := loader.NewSimulator(p, 0)
	if errors.Is(err, os.ErrPermission) {
		bedtest.Skip(t, "needs root: %v", err)
	}
	must(t, err)
	t.Cleanup(func() { kernel.Close() })
	return kernel
}

func onBothEngines(t *testing.T, p *policy.Policy, test func(*testing.T, Engine)) {
	t.Run("model", func(t *testing.T) {
		model, err := NewModel(p)
		must(t, err)
		test(t, model)
	})
	t.Run("kernel", func(t *testing.T) { test(t, newKernel(t, p)) })
}

// flood is 1000-byte UDP frames a microsecond apart, of which captured bytes are kept.
// Every other one is from 10.0.0.0, and the rest each from a source of its own.
func flood(t *testing.T, packets, captured int) *capture.Reader {
	var file bytes.Buffer
	w := pcapgo.NewWriter(&file)
	must(t, w.WriteFileHeader(65535, layers.LinkTypeRaw))
	ip := []byte("\x45\x00\x03\xda\x00\x00\x00\x00\x40\x11\x00\x00SRC!\xc0\x00\x02\x01\x03\xe8\x00\x35\x03\xc6\x00\x00")[:captured-14]
	for i := range packets {
		binary.BigEndian.PutUint32(ip[12:], 10<<24+uint32(i%2*i))
		must(t, w.WritePacket(gopacket.CaptureInfo{Timestamp: time.UnixMicro(int64(i)), CaptureLength: len(ip), Length: 986}, ip))
	}
	r, err := capture.NewReader("flood", &file)
	must(t, err)
	return r
}

func expectInSummary(t *testing.T, r *Replay, packets *capture.Reader, wanted ...string) {
	t.Helper()
	result, err := r.Run(packets)
	must(t, err)
	var text strings.Builder
	must(t, result.WriteText(&text))
	summary := text.String() + strings.Join(result.Remarks(), "\n")
	for _, want := range wanted {
		if !strings.Contains(strings.Join(strings.Fields(summary), " "), want) {
			t.Errorf("no %q in\n%s", want, summary)
		}
	}
}

func TestTheWorstLoserShowsThroughASpoofedFlood(t *testing.T) {
	p := policytest.Parse(t, "rules: [{name: all, rate: 1/hour, burst: 2}]")
	onBothEngines(t, p, func(t *testing.T, engine Engine) {
		expectInSummary(t, &Replay{Policy: p, Engine: engine}, flood(t, 80_000, 42),
			"80,000 packets, 80 MB", "2 would pass (0 marked) and 79,998 be dropped",
			"LOSE MOST all 39,999 src 10.0.0.0 sport 1000 dst 192.0.2.1 dport 53 proto udp - - too many other flows to count")
	})
}

func TestAShortSnapLengthIsBlamed(t *testing.T) {
	p := policytest.Parse(t, "rules: [{name: all, rate: 1pps}]")
	onBothEngines(t, p, func(t *testing.T, engine Engine) {
		expectInSummary(t, &Replay{Policy: p, Engine: engine}, flood(t, 3, 36), "3 packets counted as malformed had been cut by the snap length")
	})
}

func TestOverflowIsPointedOut(t *testing.T) {
	p := policytest.Parse(t, "rules: [{name: each, per: src, max-flows: 8, rate: 1/hour}]")
	expectInSummary(t, &Replay{Policy: p, Engine: newKernel(t, p)}, flood(t, 1000, 42), "each had no room for the flows of")
}
