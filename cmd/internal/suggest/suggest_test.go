package suggest

import (
	"bytes"
	"encoding/binary"
	"encoding/xml"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/xdp-policer/policer/cmd/internal/capture"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/bedtest"
	"github.com/xdp-policer/policer/cmd/internal/replay"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// arrival is a UDP packet from 10.0.0.0 + source.
type arrival struct {
	gap    time.Duration
	source uint32
	port   uint16
	length int
}

// record returns a function that reads the capture from its start.
func record(t *testing.T, packets int, next func(i int) arrival) func() *capture.Reader {
	var file bytes.Buffer
	w := pcapgo.NewWriterNanos(&file)
	err := w.WriteFileHeader(65535, layers.LinkTypeRaw)
	ip, now := []byte("\x45\x00\x00\x00\x00\x00\x00\x00\x40\x11\x00\x00SRC!\xc0\x00\x02\x01\x03\xe8PO"), time.Unix(1_800_000_000, 0)
	for i := 0; i < packets && err == nil; i++ {
		a := next(i)
		now = now.Add(a.gap)
		binary.BigEndian.PutUint32(ip[12:], 10<<24+a.source)
		binary.BigEndian.PutUint16(ip[22:], a.port)
		err = w.WritePacket(gopacket.CaptureInfo{Timestamp: now, CaptureLength: len(ip), Length: a.length - 14}, ip)
	}
	if err != nil {
		t.Fatal(err)
	}
	return func() *capture.Reader { return must(capture.NewReader("capture", bytes.NewReader(file.Bytes()))) }
}

func ruleOf(keys string) *policy.Rule {
	r := must(policy.Parse("rule", strings.NewReader("rules: [{name: NAME, rate: 1gbit, "+keys+"}]"))).Rules[0]
	return &r
}

func ratesOf(texts ...string) (rates []Rate) {
	for _, text := range texts {
		rates = append(rates, Rate{must(policy.ParseRate(text)), text})
	}
	return rates
}

func TestEachBurstIsTheLeastThatDropsNothing(t *testing.T) {
	engines := map[string]func(*testing.T, *policy.Policy) replay.Engine{
		"model": func(_ *testing.T, p *policy.Policy) replay.Engine { return must(replay.NewModel(p)) },
		"kernel": func(t *testing.T, p *policy.Policy) replay.Engine {
			kernel, err := loader.NewSimulator(p, 0)
			if errors.Is(err, os.ErrPermission) {
				bedtest.Skip(t, "needs root: %v", err)
			}
			return must(kernel, err)
		},
	}
	for seed, keys := range []string{"", "per: src", "match: {dport: 53}, per: [src/30/64, dport], overhead: 24", "per: flow, overhead: -100"} {
		dice := rand.New(rand.NewPCG(uint64(seed), 1))
		packets := record(t, 1500, func(int) arrival {
			// Some packets share an instant, and some step back.
			gap := time.Duration(dice.ExpFloat64() * []float64{0, -1e3, 1e4, 1e6, 2e7}[dice.IntN(5)])
			return arrival{gap, dice.Uint32N(1 + dice.Uint32N(9)), 53 + uint16(dice.IntN(2)), 60 + dice.IntN(1455)}
		})
		rule := ruleOf(keys)
		awkward := must(Measure(packets(), rule, ratesOf("1234577bit", "997/7s")))
		for name, newEngine := range engines {
			t.Run(name+" "+keys, func(t *testing.T) {
				points := awkward.points
				if name == "model" { // which needs no program loaded for each point
					points = slices.Concat(points, must(Survey(packets(), rule, policy.Bytes)).points, must(Survey(packets(), rule, policy.Packets)).points)
				}
				for _, pt := range points {
					dropped := func(burst uint64) uint64 {
						p := &policy.Policy{Rules: []policy.Rule{*rule}}
						p.Rules[0].Rate, p.Rules[0].Burst = pt.Rate.Rate, policy.Burst{Tokens: burst}
						engine := newEngine(t, p)
						defer engine.Close()
						return must((&replay.Replay{Policy: p, Engine: engine}).Run(packets())).Rules[0].Dropped.Packets
					}
					if burst := pt.burst(); dropped(burst) > 0 || burst > 1 && dropped(burst-1) == 0 {
						t.Errorf("at %s, a burst of %d is not the least that drops nothing", pt.Text, burst)
					}
				}
			})
		}
	}
}

func TestAFloodOfSourcesHidesNoSlowFlow(t *testing.T) {
	// Source 0 sends 101 packets in 100 s, among others that each send one.
	packets := record(t, 100_001, func(i int) arrival { return arrival{time.Millisecond, uint32(min(i%1000, 1) * i), 53, 100} })
	c := must(Measure(packets(), ruleOf("per: src"), ratesOf("30/min")))
	if p := &c.points[0]; p.burst() != 101-50 || c.setters(p)[0] != "src 10.0.0.0" {
		t.Errorf("got a burst of %d, set by %s", p.burst(), c.setters(p))
	}
}

func TestASharedBucketNamesTheSendersOfItsWorstSpell(t *testing.T) {
	// Source 1 sends most, but slowly. Then 2 sends half of a burst, among a crowd.
	packets := record(t, 1100, func(i int) arrival {
		if i < 1000 {
			return arrival{time.Second, 1, 53, 100}
		}
		return arrival{time.Duration(1000/i) * time.Second, uint32(2 + i%2*i), 53, 100}
	})
	c := must(Measure(packets(), ruleOf(""), ratesOf("10pps")))
	want := []string{"src 10.0.0.2 sport 1000 dst 192.0.2.1 dport 53 proto udp (38% or more)"}
	if got := c.setters(&c.points[0]); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheProposedRateIsAboveASteadyFlow(t *testing.T) {
	for _, perSecond := range []int{3, 100, 109, 1400, 50_000, 1_000_000} {
		packets := record(t, 2000, func(int) arrival { return arrival{time.Second / time.Duration(perSecond), 1, 53, 1000} })
		for unit, tokens := range map[policy.Unit]float64{policy.Packets: 1, policy.Bytes: 1000} {
			c := must(Survey(packets(), ruleOf(""), unit))
			rule := proposal(c.rule, &c.points[c.chosen[0]])
			if headroom := 1e9 * float64(rule.Rate.Num) / float64(rule.Rate.Den) / tokens / float64(perSecond); headroom < 1.15 || headroom > 2.5 {
				t.Errorf("for %d packets of 1000 bytes a second it proposes %s", perSecond, rule.Rate)
			}
		}
	}
}

func TestThePlotFallsFromLeftToRight(t *testing.T) {
	packets := record(t, 100, func(int) arrival { return arrival{time.Millisecond, 1, 53, 1000} })
	rates := ratesOf("4mbit", "10kbit", "1gbit")
	rates[0].Text = "<4 & more>"
	var file bytes.Buffer
	if err := must(Measure(packets(), ruleOf(""), rates)).WriteSVG(&file); err != nil {
		t.Fatal(err)
	}
	var svg struct {
		Dots []struct {
			X     float64 `xml:"cx,attr"`
			Y     float64 `xml:"cy,attr"`
			Title string  `xml:"title"`
		} `xml:"circle"`
	}
	if err := xml.Unmarshal(file.Bytes(), &svg); err != nil {
		t.Fatal(err)
	}
	want := fmt.Sprintf("[{%d %.1f 10kbit: 99877 bytes} {397 110.1 <4 & more>: 50500 bytes} {%d %d 1gbit: 1000 bytes}]", plotLeft, plotTop+0.1, plotRight, plotBottom)
	if got := fmt.Sprint(svg.Dots); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
