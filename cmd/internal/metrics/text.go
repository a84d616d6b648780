package metrics

import (
	"bufio"
	"slices"
	"strconv"
	"strings"
)

// family is a metric, and what puts a hook's samples of it.
type family struct {
	name, help, kind string
	samples          func(*sink, *hook)
}

func gauge(name, help string, samples func(*sink, *hook)) family {
	return family{"policer_" + name, help, "gauge", samples}
}

func counter(name, help string, samples func(*sink, *hook)) family {
	return family{"policer_" + name + "_total", help, "counter", samples}
}

type label struct{ name, value string }

// sink writes Prometheus's text format as the samples come. Prometheus's own
// library gathers and sorts them first, which takes gigabytes for a large policy.
type sink struct {
	out *bufio.Writer
	// heading is written before a family's first sample.
	heading, name string
	// common are the labels of the hook in hand.
	common, labels []label
}

func (s *sink) begin(f family) {
	s.name, s.heading = f.name, "# HELP "+f.name+" "+f.help+"\n# TYPE "+f.name+" "+f.kind+"\n"
}

var escaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

func (s *sink) put(value float64, labels ...label) {
	s.labels = append(append(s.labels[:0], s.common...), labels...)
	slices.SortFunc(s.labels, func(a, b label) int { return strings.Compare(a.name, b.name) })

	line := append(append(s.out.AvailableBuffer(), s.heading...), s.name...)
	s.heading = ""
	separator := byte('{')
	for _, l := range s.labels {
		line = append(append(append(line, separator), l.name...), `="`...)
		line = append(append(line, escaper.Replace(l.value)...), '"')
		separator = ','
	}
	if len(s.labels) > 0 {
		line = append(line, '}')
	}
	line = strconv.AppendFloat(append(line, ' '), value, 'g', -1, 64)
	_, _ = s.out.Write(append(line, '\n')) // Flush reports it
}

func (s *sink) flag(set bool) {
	if set {
		s.put(1)
	} else {
		s.put(0)
	}
}
