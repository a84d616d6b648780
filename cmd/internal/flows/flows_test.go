package flows

import (
	"cmp"
	"encoding/json"
	"io"
	"iter"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

var perSource = &policy.Rule{Name: "dns", Per: policy.FlowKey{Src: policy.AddressKey{Used: true}}}

func collect(tb testing.TB, byRule map[string][]loader.Flow, limit int, rules ...*policy.Rule) *List {
	tb.Helper()
	source := func(name string) (iter.Seq[loader.Flow], error) { return slices.Values(byRule[name]), nil }
	list, err := Collect(source, rules, limit)
	if err != nil {
		tb.Fatal(err)
	}
	return list
}

func randomFlows(n int) []loader.Flow {
	random := rand.New(rand.NewPCG(1, 0))
	all := make([]loader.Flow, n)
	for i, host := range random.Perm(n) {
		address := netip.AddrFrom4([4]byte{10, byte(host >> 16), byte(host >> 8), byte(host)})
		all[i] = loader.Flow{Src: netip.PrefixFrom(address, 32), Tokens: random.Int64N(3), Refused: random.Uint64N(1000)}
	}
	return all
}

func TestALimitKeepsTheFirstOfTheFullOrder(t *testing.T) {
	all := randomFlows(30_000)
	want := slices.SortedFunc(slices.Values(all), func(a, b loader.Flow) int {
		return cmp.Or(cmp.Compare(b.Refused, a.Refused), cmp.Compare(a.Tokens, b.Tokens), a.Src.Addr().Compare(b.Src.Addr()))
	})
	for limit, length := range map[int]int{0: len(all), 1: 1, 20: 20, 5000: 5000, 1<<63 - 1: len(all)} {
		list := collect(t, map[string][]loader.Flow{"dns": all}, limit, perSource)
		same := slices.EqualFunc(slices.Collect(list.All()), want[:length], func(a *Flow, b loader.Flow) bool { return a.Flow == b })
		if !same || list.Total != len(all) || list.Held["dns"] != len(all) {
			t.Errorf("limit %d: in order %v, %d listed of %d, held %v", limit, same, list.Len(), list.Total, list.Held)
		}
	}
}

func TestBothFormats(t *testing.T) {
	address := policy.AddressKey{Used: true}
	every := &policy.Rule{Name: "every", Per: policy.FlowKey{Src: address, Dst: address, SrcPort: true, DstPort: true, Proto: true, VLAN: true}}
	group := &policy.Rule{Name: "uplink", Rate: policy.Rate{Unit: policy.Bytes}}
	list := collect(t, map[string][]loader.Flow{
		"dns":    {{Src: netip.MustParsePrefix("192.0.2.9/32"), Refused: 512}, {Tokens: 2}},
		"every":  {{Src: netip.MustParsePrefix("1::/64"), Dst: netip.MustParsePrefix("2::1/128"), DstPort: 53, Proto: 17, VLAN: 7, Refused: 9000}},
		"uplink": {{Tokens: -1500}},
	}, 0, perSource, every, group)

	const wantJSON = `[{"rule":"every","key":{"src":"1::/64","dst":"2::1","sport":0,"dport":53,"proto":17,"vlan":7},"tokens":0,"refused":9000,"estimated":true},
 {"rule":"dns","key":{"src":"192.0.2.9"},"tokens":0,"refused":512},
 {"rule":"uplink","key":{},"tokens":-1500,"refused":0},
 {"rule":"dns","key":{},"tokens":2,"refused":0}]
`
	const wantText = `RULE    FLOW                                                    TOKENS  REFUSED (~ estimate)
every   src 1::/64 sport 0 dst 2::1 dport 53 proto udp vlan 7        0                   ~9k
dns     src 192.0.2.9                                                0                   512
uplink  (all)                                                  -1.5 kB                     0
dns     (not IP)                                                     2                     0
`
	var got strings.Builder
	if err := list.WriteJSON(&got); err != nil || got.String() != wantJSON || !json.Valid([]byte(got.String())) {
		t.Errorf("got %v and\n%s\nwant\n%s", err, &got, wantJSON)
	}
	got.Reset()
	if err := list.WriteText(&got); err != nil || got.String() != wantText {
		t.Errorf("got %v and\n%s\nwant\n%s", err, &got, wantText)
	}
}

func BenchmarkMillionFlows(b *testing.B) {
	byRule := map[string][]loader.Flow{"dns": randomFlows(1_000_000)}
	for name, write := range map[string]func(*List, io.Writer) error{"text": (*List).WriteText, "json": (*List).WriteJSON} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if err := write(collect(b, byRule, 0, perSource), io.Discard); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
