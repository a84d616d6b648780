package dump

import (
	"context"
	"io"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

func dropped(frame []byte) loader.Sample {
	return loader.Sample{
		Time: time.Date(2030, 1, 1, 12, 0, 0, 1000, time.UTC), Rule: "dns", RefusedBy: "dns", Outcome: policy.Exceed, Dropped: true,
		Frame: frame, Ethernet: true, Length: len(frame), WireBytes: len(frame), Segments: 1, OneIn: 1,
	}
}

func TestLines(t *testing.T) {
	for want, change := range map[string]func(*loader.Sample){
		"dns exceed drop by rule: udp 192.0.2.1:40000 > 198.51.100.1:9000 length 64": func(*loader.Sample) {},
		"dns exceed drop by group all: udp [2001:db8::1]:40000 > [2001:db8:ffff::1]:9000 length 50 in 3 segments": func(s *loader.Sample) {
			s.RefusedBy, s.Frame, s.Ethernet, s.EtherType, s.Length, s.Segments = "all", testbed.From("2001:db8::1")[14:], false, 0x86dd, 50, 3
		},
		"dns conform drop: icmp 192.0.2.1 > 198.51.100.1 length 64": func(s *loader.Sample) { s.Outcome, s.RefusedBy, s.Frame[23] = policy.Conform, "", 1 },
		"(no rule) pass: arp 02:00:00:00:00:0a > 02:00:00:00:00:0b length 64": func(s *loader.Sample) {
			s.Rule, s.Dropped, s.Frame = "", false, testbed.Ethernet(0x806, nil)
		},
		"(malformed) drop: runt length 64": func(s *loader.Sample) { s.Rule, s.Malformed, s.Frame = "", true, s.Frame[:3] },
	} {
		var text strings.Builder
		s := dropped(testbed.From("192.0.2.1"))
		change(&s)
		if err := show(NewLines(&text, &loader.Device{}), []loader.Sample{s}); err != nil || text.String() != "12:00:00.000001 "+want+"\n" {
			t.Errorf("got %q, %v; want %q", &text, err, want)
		}
	}
}

func TestFatesAreOnlyWouldBeWhileObserving(t *testing.T) {
	for want, s := range map[string]loader.Sample{"would-drop": {Dropped: true}, "would-delay": {Delayed: true}, "pass": {}} {
		if got := cause(&s, &loader.Device{Observing: true}); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestTopTellsFloodsApart(t *testing.T) {
	dice := rand.New(rand.NewPCG(1, 2))
	some := func() byte { return byte(dice.Uint32()) }
	for want, frame := range map[string]func(i int) testbed.UDP{
		"SHARE 10.0.0.1 160k 50.0% 10.0.0.0/16 160k 50.0% RULE": func(i int) testbed.UDP {
			return testbed.UDP{Src: netip.AddrFrom4([4]byte{10, 0, byte(i%2) * (1 | some()), max(1, byte(i%2)*some())})}
		},
		"SHARE others (200 seen in all) 320k 100%": func(i int) testbed.UDP {
			return testbed.UDP{Src: netip.AddrFrom4([4]byte{byte(i % 200), 1, 1, 1})}
		},
		"SHARE others (over 16,384 seen in all) 320k 100%": func(int) testbed.UDP {
			return testbed.UDP{Src: netip.AddrFrom4([4]byte{some(), some(), some(), some()})}
		},
		"SOURCE PORT PACKETS SHARE 123 320k 100% DESTINATION PORT PACKETS SHARE others": func(i int) testbed.UDP {
			return testbed.UDP{Src: netip.MustParseAddr("2001:db8::1"), SrcPort: 123, DstPort: uint16(1 + i)}
		},
	} {
		top := NewTop(&loader.Device{})
		for i := range 20_000 {
			s := dropped(frame(i).Frame())
			s.OneIn = 16
			_ = top.Add(&s)
		}
		if text := top.Tables(); !strings.Contains(strings.Join(strings.Fields(text), " "), want) {
			t.Errorf("want %q in:\n%s", want, text)
		}
	}
}

// batches gives a sample for each rate of sampling.
type batches [][]uint32

func (b *batches) Next(context.Context) (samples []loader.Sample, err error) {
	for _, oneIn := range (*b)[0] {
		samples = append(samples, dropped(testbed.From("192.0.2.1")))
		samples[len(samples)-1].OneIn = oneIn
	}
	if *b = (*b)[1:]; len(*b) == 0 {
		err = io.EOF
	}
	return samples, err
}

func (*batches) Lost() uint64 { return 7 }

func TestRunSaysAtWhatRateItSamples(t *testing.T) {
	for count, want := range map[int][]string{
		0: {"sampling 1 in 1,024 packets", "no longer sampling", "5 packets, sampled from about 2,051; 7 more found the buffer full"},
		1: {"1 packet; 7 more found the buffer full"},
	} {
		var remarks []string
		var text strings.Builder
		err := Run(t.Context(), &batches{{1, 1}, {1024}, {}, {1024}, {1}}, count, []Output{NewLines(&text, &loader.Device{})}, func(s string) { remarks = append(remarks, s) })
		if lines := strings.Count(text.String(), "\n"); err != nil || !slices.Equal(remarks, want) || lines != int(want[len(want)-1][0]-'0') {
			t.Errorf("count %d: got %d lines, %q, %v; want %q", count, lines, remarks, err, want)
		}
	}
}
