package replay

import (
	"bytes"
	"encoding/xml"
	"slices"
	"strings"
	"testing"

	"github.com/xdp-policer/policer/cmd/internal/capture"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/policytest"
)

func TestShapedPacketsAreWrittenAsTheyDepart(t *testing.T) {
	p := policytest.Parse(t, "rules: [{name: bulk, per: src, rate: 3kpps, burst: 1, exceed: delay, queue: fifo, max-delay: 1ms}]")
	onBothEngines(t, p, func(t *testing.T, engine Engine) {
		var trace, file, svg, summary bytes.Buffer
		packets := flood(t, 10, 42)
		passed, err := capture.NewWriter(&file, packets, true)
		must(t, err)
		result, err := (&Replay{Policy: p, Engine: engine, Trace: &trace, Passed: passed}).Run(packets)
		must(t, err)
		for _, line := range []string{"2 bulk conform pass", "3 bulk exceed delay 331334", "7 bulk exceed delay 994000", "9 bulk exceed drop"} {
			if !strings.Contains(trace.String(), "\n"+line+"\n") {
				t.Errorf("want %q in:\n%s", line, &trace)
			}
		}

		written, err := capture.NewReader("written", &file)
		must(t, err)
		var times []int64
		for p, err := range written.Packets() {
			must(t, err)
			times = append(times, p.Time.UnixNano())
		}
		if want := []int64{0, 1000, 3000, 5000, 7000, 9000, 333_334, 666_667, 1_000_000}; !slices.Equal(times, want) {
			t.Errorf("written at %d, want %d", times, want)
		}

		must(t, result.WriteText(&summary))
		must(t, result.WriteSVG(&svg))
		must(t, xml.Unmarshal(svg.Bytes(), new(struct{})))
		if !strings.Contains(summary.String(), "0.663ms") || !strings.Contains(svg.String(), ">Wait<") || !strings.Contains(svg.String(), ">800µs<") {
			t.Errorf("want the mean wait, and a plot of waits up to 1 ms:\n%s\n%s", &summary, &svg)
		}
	})
}
