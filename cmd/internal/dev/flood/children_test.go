package flood_test

import (
	"fmt"
	"net/netip"
	"testing"
	"time"
)

func TestChildrenShareByWeight(t *testing.T) {
	const link = "{name: link, rate: 1200pps, fair: children}"
	for _, c := range []struct {
		name, groups string
		// Each rule matches a port of its own.
		rules         []string
		offered, want []float64
	}{
		{"equally", link, []string{"parent: link", "parent: link", "parent: link"}, []float64{600, 2000, 6000}, []float64{400, 400, 400}},
		{"by weight", link, []string{"parent: link", "parent: link, weight: 2", "parent: link, weight: 5"}, []float64{5000, 1000, 2000}, []float64{150, 300, 750}},
		{"by large weights", link, []string{"parent: link, weight: 1000", "parent: link, weight: 200", "parent: link"}, []float64{3000, 3000, 0}, []float64{1000, 200, 0}},
		{"what one leaves", link, []string{"parent: link", "parent: link, rate: 300pps", "parent: link"}, []float64{200, 3000, 3000}, []float64{200, 300, 700}},
		{"after guarantees", link, []string{"parent: link, guarantee: 600pps", "parent: link", "parent: link"}, []float64{2000, 1000, 4000}, []float64{800, 200, 200}},
		{
			"through a plain group", link + ", {name: site, rate: 5000pps, parent: link}",
			[]string{"parent: link", "parent: site", "parent: site"}, []float64{4000, 1000, 1000}, []float64{600, 300, 300},
		},
		{
			"at each level", link + ", {name: site, rate: 5000pps, fair: children, parent: link, weight: 3}",
			[]string{"parent: link", "parent: site, weight: 2", "parent: site"}, []float64{2000, 1000, 5000}, []float64{300, 600, 300},
		},
	} {
		text, streams := "groups: ["+c.groups+"]\nrules:\n", []stream{}
		for i, rule := range c.rules {
			text += fmt.Sprintf("- {name: r%d, match: {dport: %d}, %s}\n", i, i+1, rule)
			streams = append(streams, stream{perSecond: c.offered[i], next: always(packet{from: netip.MustParseAddrPort("192.0.2.1:1"), port: uint16(i + 1)})})
		}
		t.Run(c.name, func(t *testing.T) {
			inBothEngines(t, func(t *testing.T, start starter) {
				s := newScene(t, start(t, text))
				s.play(time.Second, streams...)
				for i, got := range s.play(3*time.Second, streams...) {
					s.gets(c.rules[i], got, 3*time.Second, c.want[i], 0.08)
				}
			})
		})
	}
}

func TestRuleThatItsParentHoldsBackStillSharesFairly(t *testing.T) {
	inBothEngines(t, func(t *testing.T, start starter) {
		s := newScene(t, start(t, `
groups: [{name: link, rate: 1000pps, burst: 1000, fair: children}]
rules:
  - {name: other, match: {src: 203.0.113.1}, parent: link}
  - {name: dns, rate: 20kpps, fair: src, parent: link}`))
		got := s.play(3*time.Second, stream{perSecond: 100, next: host("192.0.2.1")},
			stream{perSecond: 5000, next: host("198.51.100.1")}, stream{perSecond: 2000, next: host("203.0.113.1")})
		s.keeps("the quiet source", got[0], 95)
		s.gets("the other rule", got[2], 3*time.Second, 500, 0.15)
	})
}
