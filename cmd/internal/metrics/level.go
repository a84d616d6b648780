package metrics

import (
	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

// traffic is a pair of counters, of packets and of their bytes.
type traffic struct{ packets, bytes metric }

func newTraffic(prefix, which string, labels ...string) traffic {
	return traffic{
		counter(prefix+"packets", "Packets "+which+".", labels...),
		counter(prefix+"bytes", "Bytes in frames "+which+".", labels...),
	}
}

func (t traffic) put(s sink, c policy.Counter, labels ...string) {
	s.put(t.packets, float64(c.Packets), labels...)
	s.put(t.bytes, float64(c.Bytes), labels...)
}

// level is the metrics that rules and groups both have. A group sees its rules'
// packets again, so its metrics have names of their own and sums stay right.
type level struct {
	judged, dropped     traffic
	overflow, contended metric
	flows, maxFlows     metric
	window              metric
	rate, burst         map[policy.Unit]metric
}

var (
	ruleMetrics  = newLevel("", "rule")
	groupMetrics = newLevel("group_", "group")
	marked       = newTraffic("marked_", "that the rule marked and passed", "rule")
)

func newLevel(prefix, owner string) *level {
	l := &level{
		judged:    newTraffic(prefix, "by "+owner+" and outcome", owner, "outcome"),
		dropped:   newTraffic(prefix+"dropped_", "that the "+owner+" dropped", owner),
		overflow:  counter(prefix+"overflow_packets", "Packets whose flow found no room for a bucket.", owner),
		contended: counter(prefix+"contended_packets", "Packets refused because other CPUs kept their bucket busy.", owner),
		flows:     gauge(prefix+"flows", "Flows that hold a bucket that is not full.", owner),
		maxFlows:  gauge(prefix+"max_flows", "About how many flows the "+owner+" has room for.", owner),
		window:    gauge(prefix+"window_seconds", "Length of the fixed or sliding window.", owner),
		rate:      map[policy.Unit]metric{},
		burst:     map[policy.Unit]metric{},
	}
	for unit, name := range map[policy.Unit]string{policy.Bytes: "bytes", policy.Packets: "packets"} {
		l.rate[unit] = gauge(prefix+"rate_"+name+"_per_second", "Configured rate of each bucket.", owner, "bucket")
		l.burst[unit] = gauge(prefix+"burst_"+name, "Configured or default burst of each bucket.", owner, "bucket")
	}
	return l
}

func (l *level) put(s sink, r *policy.Rule, c *policy.RuleCounters, tables map[string]loader.Table) {
	l.judged.put(s, c.Conform, r.Name, "conform")
	l.judged.put(s, c.Exceed, r.Name, "exceed")
	l.dropped.put(s, c.Dropped, r.Name)
	s.put(l.contended, float64(c.Contended.Packets), r.Name)
	if t, ok := tables[r.Name]; ok {
		s.put(l.overflow, float64(c.Overflow.Packets), r.Name)
		s.put(l.flows, float64(t.Flows), r.Name)
		s.put(l.maxFlows, float64(t.MaxFlows), r.Name)
	}
	l.putSettings(s, r)
}

func (l *level) putSettings(s sink, r *policy.Rule) {
	bucket := func(name string, rate policy.Rate, burst policy.Burst) {
		if rate != (policy.Rate{}) {
			s.put(l.rate[rate.Unit], report.PerSecond(rate), r.Name, name)
			s.put(l.burst[rate.Unit], float64(burst.At(rate)), r.Name, name)
		}
	}
	if r.Window != 0 {
		s.put(l.rate[r.Rate.Unit], report.PerSecond(r.Rate), r.Name, "committed")
		s.put(l.window, r.Window.Seconds(), r.Name)
	} else {
		bucket("committed", r.Rate, r.CommittedBurst())
	}
	if r.Meter() == policy.RFC2697 {
		s.put(l.burst[r.Rate.Unit], float64(r.ExcessBurst.At(r.Rate)), r.Name, "excess")
	}
	bucket("excess", r.ExcessRate, r.ExcessBurst)
	bucket("peak", r.PeakRate, r.PeakBurst)
	bucket("guarantee", r.Guarantee, r.GuaranteeBurst)
}
