package review

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/policytest"
	"github.com/xdp-policer/policer/internal/packets"
	"github.com/xdp-policer/policer/policy"
)

func TestHiding(t *testing.T) {
	for _, c := range []struct {
		first, second string
		hides         bool
	}{
		{"", "dport: 53", true},
		{"dport: 53", "", false},
		{"", "family: other", false},
		{"family: [ipv4, ipv6, other]", "family: other, vlan: 5", true},
		{"family: other, fragment: false", "family: other", true},
		{"", "icmp-type: 128", true},
		{"", "icmp-type: 135", false},
		{"", "icmp-type: 135, family: ipv4", true},
		{"proto: icmpv6", "proto: icmpv6, icmp-type: 130-140", false},
		{"icmp-type: 0-255", "icmp-type: 135", true},
		{"icmp-type: 0-255", "proto: icmp", false},
		{"proto: [icmp, icmpv6]", "icmp-type: 8", true},
		{"src: [10.0.0.0/9, 10.128.0.0/9]", "src: 10.0.0.0/8", true},
		{"src: 10.0.0.0/9", "src: 10.0.0.0/8", false},
		{"src: 10.0.0.0/8", "dst: 10.0.0.0/8", false},
		{"src: 0.0.0.0/0", "family: ipv4", true},
		{"src: 0.0.0.0/0", "", false},
		{"src: [0.0.0.0/0, '::/0']", "", true},
		{"src: [0.0.0.0/1, 128.0.0.0/1]", "family: ipv4", true},
		{"src: '::/0'", "src: 10.0.0.1", false},
		{"src: '2001:db8::/32'", "src: ['2001:db8:1::/48', '2001:db8::1']", true},
		{"dst: 10.0.0.0/8", "src: [10.0.0.1, '::1'], dst: 10.0.0.2", true},
		{"dport: [1-10, 11-20]", "dport: 5-15, proto: udp", true},
		{"dport: 0-65535", "proto: udp", false},
		{"dport: 0-65535", "proto: udp, fragment: false", true},
		{"proto: tcp", "tcp-flags: syn", true},
		{"proto: udp", "dport: 53", false},
		{"tcp-flags: syn", "tcp-flags: 'syn,!ack'", true},
		{"tcp-flags: 'syn,!ack'", "tcp-flags: syn", false},
		{"vlan: 0-4095", "", false},
		{"fragment: false", "dport: 53", false},
		{"fragment: true", "dport: 53, fragment: true", true},
	} {
		rules := policytest.Parse(t, fmt.Sprintf("rules: [{name: a, match: {%s}}, {name: b, match: {%s}}]", c.first, c.second)).Rules
		found := strings.Join(Warnings(&policy.Policy{Rules: rules}, Ethernet), "")
		got := [...]bool{strings.Contains(found, "a hides it"), FirstHider(rules[:1], &rules[1].Match) == 0, len(orderLines(rules, 0)) == 1}
		if got != [...]bool{c.hides, c.hides, c.hides} {
			t.Errorf("{%s} before {%s}: got %v, want %v", c.first, c.second, got, c.hides)
		}
	}
}

func TestIndexFindsWhatAScanFinds(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	choices := [][]string{
		{"src", "10.0.0.0/8", "10.1.0.0/16", "10.1.1.1", "10.2.0.0/16,::1", "::/1", "::/64", "::1"},
		{"dst", "10.0.0.0/8", "10.0.0.0/9,10.128.0.0/9", "10.0.0.1,::2", "::/126"},
		{"dport", "1-1000", "53", "500-600", "511-512,53"}, {"sport", "1", "1-2"},
		{"proto", "tcp", "udp", "tcp,udp"}, {"vlan", "1", "1-9"}, {"tcp-flags", "syn", "syn,!ack"}, {"fragment", "true", "false"},
	}
	var rules []policy.Rule
	for len(rules) < 1000 {
		r := policy.Rule{Name: "r"}
		for _, c := range choices {
			if random.IntN(4) == 0 {
				continue
			}
			if err := r.Set(c[0], c[1+random.IntN(len(c)-1)]); err != nil {
				t.Fatal(err)
			}
		}
		if (&policy.Policy{Rules: []policy.Rule{r}}).Validate() == nil {
			rules = append(rules, r)
		}
	}
	var maker packets.Maker
	s, hidden := orderSearch{index: index{cells: map[cell][]int32{}}}, 0
	for i := range rules {
		s.regions = append(s.regions, maker.Append(nil, &rules[i].Match))
		got, want := s.firstCovering(s.regions[i]), FirstHider(rules[:i], &rules[i].Match)
		if got != want {
			t.Fatalf("the index has rule %d hidden by %d, a scan by %d", i, got, want)
		}
		s.file(s.regions[i], int32(i))
		hidden += min(want+1, 1)
	}
	if hidden < 100 || hidden > 950 {
		t.Errorf("%d rules were hidden, which tests little", hidden)
	}
}

func host(i int) netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)}), 32)
}

func TestSearchGetsThroughTheLargestPolicy(t *testing.T) {
	rules := make([]policy.Rule, 200_000)
	for i := range rules {
		v6 := netip.AddrFrom16([16]byte{0x20, 1, 0xd, 0xb8, byte(i >> 16), byte(i >> 8), byte(i)})
		rules[i] = policy.Rule{
			Name: fmt.Sprint("r", i), Rate: policy.Rate{Unit: policy.Bytes, Num: 1, Den: 80},
			Match: policy.Match{Dst: []netip.Prefix{host(i), netip.PrefixFrom(v6, 56)}},
		}
	}
	rules[199_997].Match = rules[123_456].Match
	rules[199_998].Match.Dst[0] = host(150_000)
	rules[199_999] = policytest.Parse(t, "rules: [{name: ban, match: {src: 192.0.2.1, dst: 10.3.0.0/24}, conform: drop}]").Rules[0]
	policytest.WantLines(t, Warnings(&policy.Policy{Rules: rules}, Ethernet),
		"r199997 never matches, because the earlier rule r123456", "dst 10.2.73.240 of rule r199998 never matches, because the earlier rule r150000",
		"rule ban drops, but the wider rule r196608 comes")
}

func TestExceptionsBehindWiderRules(t *testing.T) {
	const (
		dns, limit = "match: {proto: udp, dport: 53}, rate: 1pps", ", rate: 1pps"
		ban, drop  = "match: {src: 198.51.100.7}, conform: drop", ", conform: drop"
	)
	for _, c := range []struct{ first, second, want string }{
		{dns, ban, "rule b drops, but the wider rule a"},
		{"match: {dport: 53}", ban, "b drops"},
		{"match: {dport: 53}, conform: drop, observe: true", ban, "b drops"},
		{"match: {dst: 192.0.2.1}" + limit, ban, "b drops"},
		{"match: {src: 198.51.100.0/24, dport: 22}", ban, "b drops"},
		{dns, "match: {src: 10.0.0.0/8}" + drop, "b drops"},
		{dns, "match: {dst: 192.0.2.1}" + drop, "b drops"},
		{dns, "match: {proto: udp, sport: 123}" + drop, "b drops"},
		{dns, "match: {length: 1400-9000}" + drop, "b drops"},
		{"match: {src: 10.0.0.1}" + limit, "match: {dport: 25}" + drop, "b drops"},
		{"match: {dst: 10.0.0.1}" + limit, "match: {proto: icmp}" + drop, "b drops"},
		{dns, "match: {src: 192.0.2.0/24}", "rule b exempts addresses, but the wider rule a"},
		{"match: {dport: 22}" + drop, "match: {src: 192.0.2.1}", "b exempts"},
		{dns, "match: {dst: 192.0.2.1}", "b exempts"},
		{dns, "match: {src: '2001:db8::1'}" + limit, "rule b is for single addresses, but the wider rule a"},
		{"match: {dst: 192.0.2.0/24, proto: udp}" + limit, "match: {dst: 192.0.2.1}" + limit, "b is for single"},

		// Each of these orders is how one writes an exception.
		{ban, dns, ""},
		{"match: {dport: 22}" + drop, ban, ""},
		{"match: {src: '2001:db8::/32', dport: 22}", ban, ""},
		{"match: {src: 198.51.100.7, dport: 22}", "match: {src: 198.51.100.0/24}" + drop, ""},
		{"match: {src: 192.0.2.0/24}", "match: {dport: 22}" + drop, ""},
		{"match: {dst: 192.0.2.25}", "match: {dport: 25}" + drop, ""},
		{"match: {dport: 53}" + limit, "match: {proto: udp}" + drop, ""},
		{"match: {dport: 53}" + limit, "match: {proto: udp, dport: 1-1023}" + drop, ""},
		{dns, "match: {proto: udp, fragment: true}" + drop, ""},
		{dns, "match: {proto: tcp, sport: 123}" + drop, ""},
		{dns, "conform: drop", ""},
		{dns, "match: {dst: 192.0.2.1}" + limit, ""},
		{"match: {dst: 192.0.2.1}" + limit, "match: {src: 192.0.2.2}" + limit, ""},
		{"match: {sport: 123}" + drop, "match: {src: 192.0.2.2}" + limit, ""},
		{"match: {dport: 22}", "match: {src: 192.0.2.2}", ""},
	} {
		wantWarning(t, fmt.Sprintf("rules: [{name: a, %s}, {name: b, %s}]", c.first, c.second), Ethernet, c.want)
	}
}

func TestItemsThatAnEarlierRuleTakes(t *testing.T) {
	for _, c := range []struct{ matches, want string }{
		{"dst: [100.64.0.1, '2001:db8:1::/48'] | dst: [100.64.0.1, '2001:db8:2::/48']", "dst 100.64.0.1 of rule b never matches, because the earlier rule a"},
		{"dst: [100.64.0.1, '2001:db8:1::/48'] | dst: [100.64.0.2, '2001:db8:1::/56']", "dst 2001:db8:1::/56 of rule b"},
		{"src: [10.0.0.1, 10.0.0.2] | src: [10.0.0.2, 10.0.0.3]", "src 10.0.0.2 of rule b"},
		{"src: 10.0.0.0/8 | src: [9.0.0.0/24, 10.1.0.0/16]", "src 10.1.0.0/16 of rule b"},
		{"family: ipv4 | src: [10.0.0.0/8, '2001:db8::/32']", "src 10.0.0.0/8 of rule b"},
		{"dport: 65000-65535 | dport: [80, 65530-65535]", "dport 65530-65535 of rule b"},
		{"dst: 10.0.0.1 | dst: '::1' | dst: [10.0.0.1, '::1']", "rule c never matches, because the earlier rules a and b hide it"},
		{"dport: 80 | dport: 443 | dport: [80, 443], proto: tcp", "the earlier rules a and b hide it"},
		{"dst: [10.0.0.1, '::1'] | dst: [10.0.0.0/24, '::/64']", ""},
		{"dst: 10.0.0.1, proto: tcp | dst: [10.0.0.1, '::1']", ""},
	} {
		var rules strings.Builder
		for i, m := range strings.Split(c.matches, "|") {
			fmt.Fprintf(&rules, "- {name: %c, match: {%s}, rate: 1mbit}\n", 'a'+i, m)
		}
		wantWarning(t, "rules:\n"+rules.String(), Ethernet, c.want)
	}
	wantWarning(t, "rules: [{name: a, match: {src: [10.0.0.1, 10.0.0.2]}, conform: drop}, {name: b, match: {src: [10.0.0.2, 10.0.0.3]}, conform: drop}]", Ethernet, "")
}

func orderLines(rules []policy.Rule, at int) []string {
	lines, note := OrderOf(rules, at)
	if note != "" {
		lines = append(lines, "note: "+note)
	}
	return lines
}

func TestOrderOfARuleThatWasSet(t *testing.T) {
	rules := policytest.Parse(t, `rules: [{name: web, match: {proto: tcp, dport: 80}}, {name: dns, match: {proto: udp, dport: 53}},
  {name: ntp, match: {proto: udp, sport: 123}}, {name: ban, match: {src: 192.0.2.1}, conform: drop}, {name: late, match: {src: 192.0.2.1, dscp: ef}}]`).Rules
	policytest.WantLines(t, orderLines(rules, 1))
	policytest.WantLines(t, orderLines(rules, 2), "note: the earlier rule dns takes some of the packets that ntp matches: if ntp should have them, set it with --first")
	policytest.WantLines(t, orderLines(rules, 3), "late never matches", "rule ban drops, but the wider rule web", "note: the earlier rules web, dns and ntp take some")
	policytest.WantLines(t, orderLines(rules, 4), "late never matches")
}

func TestListsAndMACsNameSendersToo(t *testing.T) {
	const dns, block = "proto=udp dport=53 rate=1pps", "src=@blocked conform=drop"
	for _, c := range []struct{ rules, want string }{
		{dns + "|" + block, "rule b drops, but the wider rule a"},
		{dns + "|dst=@blocked conform=drop", "rule b drops"},
		{dns + "|src=@blocked", "rule b exempts"},
		{dns + "|src-mac=02:00:00:00:00:01 conform=drop|" + block + " proto=tcp", "rule b drops"},
		{"src=@blocked rate=1pps|src=10.0.0.1 rate=1pps|src=@blocked,10.0.0.1 rate=1pps", "the earlier rules a and b hide it"},
		{"src=@partners|" + block, ""},
		{"src=192.0.2.0/24|" + block, ""},
		{"src=@blocked|dport=22 conform=drop", ""},
		{"src=10.0.0.1 rate=1pps|src=@blocked,10.0.0.1 rate=1pps", ""},
		{"src=@blocked,10.0.0.1 dst=::1,10.0.0.2", ""},
		{dns, "list blocked has no effect"},
	} {
		p := &policy.Policy{Lists: []policy.List{{Name: "blocked"}}}
		for i, settings := range strings.Split(c.rules, "|") {
			r := policy.Rule{Name: string(rune('a' + i))}
			for setting := range strings.FieldsSeq(settings) {
				key, value, _ := strings.Cut(setting, "=")
				if err := r.Set(key, value); err != nil {
					t.Fatal(err)
				}
			}
			p.Rules = append(p.Rules, r)
		}
		if got := Warnings(p, Ethernet); len(got) != min(len(c.want), 1) || !strings.Contains(strings.Join(got, ""), c.want) {
			t.Errorf("%s: got %q, want %q", c.rules, got, c.want)
		}
	}
}

func TestSetTellsOfAnAddressThatTwoRulesHave(t *testing.T) {
	for _, c := range []struct{ first, second, want string }{
		{"dst: 10.0.0.1", "dst: [10.0.0.1, 10.0.0.2]", "dst 10.0.0.1 of rule b never matches, because the earlier rule a"},
		{"dst: [10.0.0.1, '::1']", "dst: [10.0.0.2, '::1']", "dst ::1 of rule b never matches, because the earlier rule a"},
		{"src: 10.0.0.0/24", "src: [10.0.0.1, 10.0.1.1]", "src 10.0.0.1 of rule b never matches, because the earlier rule a"},
		{"dst: 10.0.0.1", "dst: [10.0.0.0/24, '::1']", ""},
		{"dst: 10.0.0.1, dport: 22", "dst: [10.0.0.1, 10.0.0.2]", ""},
	} {
		rules := policytest.Parse(t, fmt.Sprintf("rules: [{name: a, match: {%s}, rate: 1mbit}, {name: b, match: {%s}, rate: 2mbit}]", c.first, c.second)).Rules
		for at := range rules {
			if got, _ := OrderOf(rules, at); len(got) != min(len(c.want), 1) || !strings.Contains(strings.Join(got, ""), c.want) {
				t.Errorf("setting %s of {%s} and {%s}: got %q, want %q", rules[at].Name, c.first, c.second, got, c.want)
			}
		}
	}
}
