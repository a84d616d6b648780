package report

import (
	"fmt"
	"slices"
	"time"

	"github.com/xdp-policer/policer/policy"
)

// Delays reports whether a rule of the policy is a shaper.
func Delays(p *policy.Policy) bool {
	return slices.ContainsFunc(p.Rules, func(r policy.Rule) bool { return r.Exceed.Do == policy.Delay })
}

// MeanWait is that of the packets that were delayed between two readings, or 0 if none was.
func MeanWait(now, before *policy.RuleCounters) time.Duration {
	packets := Less(now.Delayed, before.Delayed).Packets
	if packets == 0 {
		return 0
	}
	waited := now.WaitedMicroseconds - min(now.WaitedMicroseconds, before.WaitedMicroseconds)
	return time.Duration(float64(waited) / float64(packets) * float64(time.Microsecond))
}

// Wait writes a wait in milliseconds, with about three digits. No wait is a dash.
func Wait(d time.Duration) string {
	switch ms := d.Seconds() * 1000; {
	case d == 0:
		return "-"
	case ms >= 100:
		return fmt.Sprintf("%.0fms", ms)
	case ms >= 1:
		return fmt.Sprintf("%.3gms", ms)
	default:
		return fmt.Sprintf("%.3fms", ms)
	}
}
