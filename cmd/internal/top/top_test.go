package top

import (
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/xdp-policer/policer/cmd/internal/flows"
	"github.com/xdp-policer/policer/cmd/internal/status"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

var hundredPPS = policy.Rate{Unit: policy.Packets, Num: 1, Den: 1e7}

func totals(name string, passed, dropped uint64) policy.RuleCounters {
	frames := func(n uint64) policy.Counter { return policy.Counter{Packets: n, Bytes: 125 * n} }
	return policy.RuleCounters{Name: name, Conform: frames(passed), Exceed: frames(dropped), Dropped: frames(dropped)}
}

// at is a reading of rules that each allow 100pps.
func at(second int64, rules ...policy.RuleCounters) reading {
	s := &status.Status{Device: loader.Device{Name: "eth0", MaxFlows: 100}, Policy: &policy.Policy{}, Counters: policy.Counters{Rules: rules}}
	for _, r := range rules {
		s.Policy.Rules = append(s.Policy.Rules, policy.Rule{Name: r.Name, Rate: hundredPPS})
	}
	return reading{status: s, at: time.Unix(second, 0)}
}

func newScreen() *screen {
	return &screen{board: &board{subject: Subject{Device: "eth0"}}, width: 80, height: 24}
}

// shows sends a message, and wants the phrases in that order, spacing aside.
func (s *screen) shows(t *testing.T, msg tea.Msg, phrases ...string) {
	t.Helper()
	s.Update(msg)
	view := ansi.Strip(s.View().Content)
	rest := strings.Join(strings.Fields(view), " ")
	for _, phrase := range phrases {
		var found bool
		if _, rest, found = strings.Cut(rest, phrase); !found {
			t.Fatalf("want %q in:\n%s", phrases, view)
		}
	}
}

func key(code rune) tea.Msg { return tea.KeyPressMsg{Code: code} }

func TestRatesFollowRulesByName(t *testing.T) {
	s := newScreen()
	s.shows(t, at(0, totals("a", 1000, 0), totals("b", 5000, 5000)), "a 100pps 0 0% 0 0")
	s.shows(t, at(2, totals("a", 1100, 0), totals("b", 5200, 9000)), "a 100pps 50pps 50% 0 0", "b 100pps 100pps 100% 0 2kpps")
	// A swap moves b and adds c, and a is deleted and made again.
	s.shows(t, at(3, totals("b", 5300, 9500), totals("c", 7, 0), totals("a", 9, 0)),
		"b 100pps 100pps 100% 0 500pps - ▇▂", "c 100pps 7pps", "a 100pps 9pps")
	s.shows(t, reading{err: errors.New("out of memory"), at: time.Unix(4, 0)}, "! out of memory")
	s.shows(t, at(5, totals("b", 5500, 9500)), "b 100pps 100pps")
	s.shows(t, key('u'), "b 100pps 100kbit")
	s.shows(t, reading{err: loader.ErrNotAttached, at: time.Unix(6, 0)}, "eth0 has no policer")
	s.shows(t, at(7, totals("b", 8000, 0)), "b 100pps 8mbit >999%")
}

func crowded(t *testing.T) *screen {
	s := newScreen()
	for second := range uint64(2) {
		var rules []policy.RuleCounters
		for i := range uint64(100) {
			rules = append(rules, totals(fmt.Sprintf("r%02d", i), second, second*i))
		}
		r := at(int64(second), rules...)
		r.status.Policy.Rules[0].Per.Src = policy.AddressKey{Used: true, Bits4: 32, Bits6: 64}
		r.status.Policy.Rules[1].Name = strings.Repeat("long", 15)
		s.Update(r)
	}
	offenders := slices.Repeat([]loader.Flow{{Src: netip.MustParsePrefix("2001:db8::/64"), Refused: 900}}, 30)
	list, err := flows.Collect(func(string) (iter.Seq[loader.Flow], error) { return slices.Values(offenders), nil },
		[]*policy.Rule{&s.status.Policy.Rules[0]}, mostOffenders)
	if err != nil {
		t.Fatal(err)
	}
	s.shows(t, scan{flows: list}, "r00 100pps per src 1pps - 0 0 30%", "r00 src 2001:db8::/64 0 ~900", "1-14/101")
	return s
}

func TestKeysScrollAndSort(t *testing.T) {
	s := crowded(t)
	s.shows(t, key(tea.KeyUp), "1-14/101")
	s.shows(t, key(tea.KeyPgDown), "OFFERED r14", "15-28/101")
	s.shows(t, key(tea.KeyEnd), "r99", "(no rule)", "88-101/101")
	s.shows(t, key('s'), "OFFERED r99", "r98", "sort: dropped")
	s.shows(t, key('r'), "OFFERED (no rule)", "r00")
	if _, cmd := s.Update(key('q')); cmd == nil || cmd() != (tea.QuitMsg{}) {
		t.Error("q does not quit")
	}
}

func TestViewFitsAnyTerminal(t *testing.T) {
	s := crowded(t)
	for _, width := range []int{0, 1, 20, 53, 60, 80, 300} {
		for _, height := range []int{1, 3, 5, 10, 24, 150} {
			s.Update(tea.WindowSizeMsg{Width: width, Height: height})
			lines := strings.Split(s.View().Content, "\n")
			if len(lines) != height || slices.ContainsFunc(lines, func(l string) bool { return ansi.StringWidth(l) > width }) {
				t.Errorf("does not fit %dx%d:\n%s", width, height, strings.Join(lines, "\n"))
			}
		}
	}
}
