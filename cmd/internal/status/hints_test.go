package status

import (
	"strings"
	"testing"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/policytest"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

func TestHints(t *testing.T) {
	some := policy.Counter{Packets: 5}
	for _, c := range []struct {
		name, want string
		change     func(*Status)
	}{
		{"healthy", "", func(*Status) {}},
		{"offload that hides nothing", "", func(s *Status) { s.VLANOffload = true }},
		{"vlan without offload", "", func(s *Status) { s.Policy.Rules[0].Per.VLAN = true }},
		{"pcp with offload", "ethtool -K eth0 rxvlan off", func(s *Status) {
			s.VLANOffload, s.Policy.Rules[0].Exceed.Do = true, policy.MarkPCP
		}},
		{"group per vlan with offload", "rxvlan", func(s *Status) { s.VLANOffload, s.Policy.Groups[0].Per.VLAN = true, true }},
		{"fallback", "refused: MTU \ufffd[2J", func(s *Status) { s.Mode, s.Fallback = loader.Generic, "MTU \x1b[2J" }},
		{"overflow", "5 packets found no room for a bucket in uplink", func(s *Status) { s.Counters.Groups[0].Overflow = some }},
		{"no traffic yet", "", func(s *Status) { s.Counters.Rules[0].Conform = policy.Counter{} }},
		{"idle rule", "no packet has matched dns", func(s *Status) {
			s.Counters.Rules[0].Conform, s.Counters.Unmatched = policy.Counter{}, some
		}},
		{"unconfirmed", "back in 2 s", func(s *Status) { s.Unconfirmed, s.ConfirmIn = true, 1500*time.Millisecond }},
		{"overdue", "not confirmed in time", func(s *Status) { s.Unconfirmed = true }},
	} {
		s := &Status{
			Device: loader.Device{Name: "eth0", Mode: loader.Native, Ethernet: true},
			Policy: &policy.Policy{Rules: []policy.Rule{{Name: "dns", Parent: "uplink"}}, Groups: []policy.Rule{{Name: "uplink"}}},
			Counters: policy.Counters{
				Rules:  []policy.RuleCounters{{Name: "dns", Conform: some}},
				Groups: []policy.RuleCounters{{Name: "uplink"}},
			},
		}
		c.change(s)
		if got := s.Hints(); len(got) != min(len(c.want), 1) || !strings.Contains(strings.Join(got, ""), c.want) {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestLoadIsTheShareOfTheRateThatPasses(t *testing.T) {
	for rate, want := range map[string]string{"10mbit": "8mbit 80%", "1kpps": "2kpps 200%"} {
		r := policy.Rule{Name: "tower"}
		if err := r.Set("rate", rate); err != nil {
			t.Fatal(err)
		}
		l := newLevel(&r, policy.Counter{Packets: 1000, Bytes: 500_000}, 500*time.Millisecond)
		if got := strings.Join(l.row()[1:3], " "); got != want {
			t.Errorf("at %s: got %q, want %q", rate, got, want)
		}
	}
}

// The view is of no policer, so reading a list would panic.
func TestListsThatCanSelectNoRuleAreNotRead(t *testing.T) {
	for address, rules := range map[string]string{
		"192.0.2.1":         "rules: [{name: a, match: {dport: 53}}]",
		"00:00:5e:00:53:01": `rules: [{name: a, match: {src: "@blocked"}}]`,
	} {
		a, err := ParseAddress(address)
		if err != nil {
			t.Fatal(err)
		}
		view := &loader.Policer{Policy: policytest.Parse(t, "lists: [{name: blocked}]\n"+rules)}
		if names, err := a.listsOn(view); names != nil || err != nil {
			t.Errorf("%s: got %q, %v", address, names, err)
		}
	}
}
