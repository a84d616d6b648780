// Package metrics serves the policers' counters and settings to Prometheus.
package metrics

import (
	"encoding/hex"
	"errors"
	"slices"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/xdp-policer/policer/cmd/internal/status"
	"github.com/xdp-policer/policer/loader"
)

// metric is a name with its labels, the first of which is always the interface.
type metric struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func newMetric(kind prometheus.ValueType, name, help string, labels []string) metric {
	return metric{prometheus.NewDesc("policer_"+name, help, append([]string{"interface"}, labels...), nil), kind}
}

func gauge(name, help string, labels ...string) metric {
	return newMetric(prometheus.GaugeValue, name, help, labels)
}

func counter(name, help string, labels ...string) metric {
	return newMetric(prometheus.CounterValue, name+"_total", help, labels)
}

var (
	attached    = gauge("attached", "1 if the device has a policer, 0 if it is expected to and has none.")
	readFailed  = gauge("read_failed", "1 if the device's policer could not be read in this scrape.")
	info        = gauge("info", "Always 1; the mode is native or generic.", "mode")
	memory      = gauge("memory_bytes", "Kernel memory that the policer holds.")
	unconfirmed = gauge("unconfirmed", "1 while the policy awaits confirmation.")
)

// sink takes the samples of one device.
type sink struct {
	samples chan<- prometheus.Metric
	device  string
}

func (s sink) put(m metric, value float64, labels ...string) {
	s.samples <- prometheus.MustNewConstMetric(m.desc, m.kind, value, append([]string{s.device}, labels...)...)
}

func (s sink) flag(m metric, set bool) {
	if set {
		s.put(m, 1)
	} else {
		s.put(m, 0)
	}
}

// collector reads the kernel afresh for each scrape, so no swap can leave it stale.
type collector struct {
	devices  func() ([]string, error)
	read     func(device string) (*status.Status, error)
	expected []string
	failed   func(error)
}

// Describe is silent: which metrics there are depends on the policies.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(samples chan<- prometheus.Metric) {
	policed, err := c.devices()
	if err != nil {
		samples <- prometheus.NewInvalidMetric(attached.desc, err)
		return
	}
	all := slices.Concat(policed, c.expected)
	slices.Sort(all)
	for _, device := range slices.Compact(all) {
		out := sink{samples, label(device)}
		var s *status.Status
		err := loader.ErrNotAttached
		if slices.Contains(policed, device) {
			s, err = c.read(device)
		}
		if errors.Is(err, loader.ErrNotAttached) {
			if slices.Contains(c.expected, device) {
				out.flag(attached, false)
			}
			continue
		}
		out.flag(attached, true)
		out.flag(readFailed, err != nil)
		if err != nil {
			c.failed(err)
			continue
		}
		out.policer(s)
	}
}

// label returns a device's name, or its hex digits if it is not UTF-8 as labels
// must be. No device's name has a colon, so the two forms cannot collide.
func label(device string) string {
	if utf8.ValidString(device) {
		return device
	}
	return "hex:" + hex.EncodeToString([]byte(device))
}

func (s sink) policer(p *status.Status) {
	s.put(info, 1, string(p.Mode))
	s.put(memory, float64(p.Memory))
	s.flag(unconfirmed, p.Unconfirmed)
	ruleMetrics.judged.put(s, p.Counters.Unmatched, "", "unmatched")
	ruleMetrics.judged.put(s, p.Counters.Malformed, "", "malformed")

	tables := make(map[string]loader.Table, len(p.Tables))
	for _, t := range p.Tables {
		tables[t.Name] = t
	}
	for i := range p.Policy.Rules {
		r, c := &p.Policy.Rules[i], &p.Counters.Rules[i]
		ruleMetrics.put(s, r, c, tables)
		ruleMetrics.judged.put(s, c.Violate, r.Name, "violate")
		marked.put(s, c.Marked, r.Name)
	}
	for i := range p.Policy.Groups {
		groupMetrics.put(s, &p.Policy.Groups[i], &p.Counters.Groups[i], tables)
	}
}
