package report

import (
	"math"
	"net/netip"
	"strings"
	"testing"

	"github.com/xdp-policer/policer/policy"
	"github.com/xdp-policer/policer/policy/model"
)

func TestWords(t *testing.T) {
	address := policy.AddressKey{Used: true}
	perSecond := policy.Rate{Unit: policy.Packets, Num: 1, Den: 1e9}
	flow := model.Flow{Src: netip.MustParsePrefix("2001:db8::/64"), Dst: netip.MustParsePrefix("2001:db8::1/128"), DstPort: 53, Proto: 17}
	for _, c := range [][2]string{
		{Count(0), "0"},
		{Count(99_999), "99,999"},
		{Count(100_000), "100k"},
		{Count(999_500), "1M"},
		{Count(999_999), "1M"},
		{Count(math.MaxUint64), "18.4E"},
		{Size(0), "0 B"},
		{Size(999), "999 B"},
		{Size(1_234_567), "1.23 MB"},
		{Rate(0, policy.Packets), "0pps"},
		{Rate(0.29, policy.Packets), "0.29pps"},
		{Rate(20_000, policy.Packets), "20kpps"},
		{Rate(187_500, policy.Bytes), "1.5mbit"},
		{Percent(0, 0), "0%"},
		{Percent(1, 1e6), "<0.1%"},
		{Percent(17, 20), "85.0%"},
		{Percent(1e6-1, 1e6), ">99.9%"},
		{Text("a\x1b[2J\xff"), "a\ufffd[2J\ufffd"},
		{Limit(&policy.Rule{Rate: perSecond, PeakRate: perSecond}), "1pps to 1pps"},
		{Limit(&policy.Rule{Rate: perSecond, ExcessRate: perSecond, Per: policy.FlowKey{VLAN: true}}), "1pps + 1pps per vlan"},
		{Key(policy.FlowKey{}, model.Flow{}), "(all)"},
		{Key(policy.FlowKey{Src: address, VLAN: true}, model.Flow{VLAN: 7}), "(not IP) vlan 7"},
		{
			Key(policy.FlowKey{Src: address, Dst: address, SrcPort: true, DstPort: true, Proto: true}, flow),
			"src 2001:db8::/64 sport 0 dst 2001:db8::1 dport 53 proto udp",
		},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}

func TestCountersTable(t *testing.T) {
	p, err := policy.Parse("test", strings.NewReader(`
groups: [{name: uplink, rate: 1gbit}]
rules:
  - {name: dns, per: src, rate: 100pps, parent: uplink, match: {dport: 53}}
  - {name: bad, conform: drop}`))
	if err != nil {
		t.Fatal(err)
	}
	frames := func(n uint64) policy.Counter { return policy.Counter{Packets: n, Bytes: 100 * n} }
	counters := policy.Counters{
		Unmatched: frames(2),
		Malformed: frames(1),
		Rules: []policy.RuleCounters{
			{Conform: frames(3), Exceed: frames(17), Dropped: frames(17), Marked: frames(1)},
			{Conform: frames(5), Dropped: frames(5)},
		},
		Groups: []policy.RuleCounters{{Conform: frames(3)}},
	}
	got := Counters(p, counters, Ruleless(p, counters)...)
	const want = `RULE         LIMIT           PASSED  BYTES  MARKED  DROPPED   BYTES  OVER LIMIT
dns          100pps per src       3  300 B       1       17  1.7 kB       85.0%
bad          block                0    0 B       0        5   500 B           -
(no rule)    -                    2  200 B       0        0     0 B           -
(malformed)  -                    0    0 B       0        1   100 B           -

GROUP        LIMIT           PASSED  BYTES  MARKED  DROPPED   BYTES  OVER LIMIT
uplink       1gbit                3  300 B       0        0     0 B          0%
`
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
