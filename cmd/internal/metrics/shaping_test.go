package metrics

import (
	"strings"
	"testing"

	"github.com/xdp-policer/policer/cmd/internal/status"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

// shaping stands in for a kernel with fq.
func shaping(lacks string) Exporter {
	s := &status.Status{
		Device: loader.Device{Name: "b0", Direction: loader.Egress, Shaping: loader.Shaping{Wanted: true, Lacks: lacks}},
		Policy: &policy.Policy{Rules: []policy.Rule{{Name: "plan", Exceed: policy.Action{Do: policy.Delay}}, {Name: "plain"}}},
		Counters: policy.Counters{Rules: []policy.RuleCounters{
			{Name: "plan", Delayed: policy.Counter{Packets: 4, Bytes: 6000}, WaitedMicroseconds: 20_000}, {Name: "plain"},
		}},
	}
	return Exporter{
		devices: func() ([]string, error) { return []string{"b0:egress"}, nil },
		read:    func(_ string, take func(*status.Status)) error { take(s); return nil },
	}
}

func TestOnlyShapersHaveSeriesOfDelays(t *testing.T) {
	const hook = `{direction="egress",interface="b0"`
	text := scrape(t, shaping(""), "shaping"+hook+"} 1", "delayed_packets_total"+hook+`,rule="plan"} 4`,
		"delayed_bytes_total"+hook+`,rule="plan"} 6000`, "waited_seconds_total"+hook+`,rule="plan"} 0.02`)
	if strings.Contains(text, "delayed_packets_total"+hook+`,rule="plain"}`) {
		t.Errorf("a rule that does not delay has a series of delays:\n%s", text)
	}
	scrape(t, shaping("b0 has no qdisc"), "shaping"+hook+"} 0")
}
