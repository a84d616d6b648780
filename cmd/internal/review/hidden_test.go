package review

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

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
		rules := parse(t, fmt.Sprintf("rules: [{name: a, match: {%s}}, {name: b, match: {%s}}]", c.first, c.second)).Rules
		found, _ := findHidden(rules)
		got := [...]bool{len(found) == 1, FirstHider(rules[:1], &rules[1].Match) == 0, len(OrderWarnings(rules, 0)) == 1}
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
	var want []hiding
	for i := range rules {
		if hider := FirstHider(rules[:i], &rules[i].Match); hider >= 0 {
			want = append(want, hiding{hider, i})
		}
	}
	if got, _ := findHidden(rules); !slices.Equal(got, want) || len(want) < 100 || len(want) > 950 {
		t.Errorf("the index found %d hidden rules, a scan %d", len(got), len(want))
	}
}

func TestSearchGetsThroughTheLargestPolicy(t *testing.T) {
	rules := make([]policy.Rule, 200_000)
	shared := []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}
	for i := range rules {
		host := netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)})
		rules[i].Match = policy.Match{Src: shared, Dst: []netip.Prefix{netip.PrefixFrom(host, 32)}, DstPort: []policy.Range{{First: 80, Last: 80}}}
	}
	rules[199_999] = rules[123_456]
	if found, searched := findHidden(rules); searched != len(rules) || !slices.Equal(found, []hiding{{123_456, 199_999}}) {
		t.Errorf("found %v in %d rules", found, searched)
	}
}
