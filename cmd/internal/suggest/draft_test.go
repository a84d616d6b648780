package suggest

import (
	"errors"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/bedtest"
	"github.com/xdp-policer/policer/cmd/internal/dev/traffic"
	"github.com/xdp-policer/policer/cmd/internal/replay"
	"github.com/xdp-policer/policer/cmd/internal/review"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

func host(n int) netip.Addr { return netip.AddrFrom4([4]byte{10, byte(n), byte(n >> 8), 1}) }

// mixedTraffic is ten seconds of DNS, web, SSH and a game, among scans and the answers to the server's own requests.
func mixedTraffic() (all []traffic.Arrival) {
	dice := rand.New(rand.NewPCG(1, 2))
	send := func(count int, packet func(i int) traffic.Packet) {
		for i := range count {
			all = append(all, traffic.Arrival{At: time.Duration(dice.Int64N(10e9)), Frame: packet(i).Frame()})
		}
	}
	client := func(source, port int, flags uint8) traffic.Packet {
		return traffic.Packet{Src: host(source), SrcPort: uint16(32768 + dice.IntN(28000)), DstPort: uint16(port), Flags: flags, Payload: make([]byte, dice.IntN(200))}
	}
	send(3000, func(int) traffic.Packet { return client(dice.IntN(500), 53, 0) })
	send(300, func(i int) traffic.Packet { return client(i, []int{80, 443}[i%2], traffic.SYN) })
	send(2000, func(i int) traffic.Packet { return client(i%300, 443, traffic.ACK) })
	send(100, func(int) traffic.Packet { return client(7, 22, traffic.ACK) })
	send(2400, func(i int) traffic.Packet { return traffic.Packet{Src: host(i % 4), SrcPort: 27005, DstPort: 27015} })

	send(200, func(i int) traffic.Packet { return client(i, 23, []uint8{traffic.SYN, traffic.RST | traffic.ACK}[i%2]) })
	send(200, func(i int) traffic.Packet { return client(i, 5000+i/2, 0) })
	send(200, func(i int) traffic.Packet { return traffic.Packet{Src: host(i), SrcPort: 53, DstPort: 20000} })
	send(200, func(int) traffic.Packet { return traffic.Packet{Src: host(1), SrcPort: 3478, DstPort: 50000} })
	send(200, func(int) traffic.Packet {
		return traffic.Packet{Src: host(1), SrcPort: 5432, DstPort: 40000, Flags: traffic.ACK}
	})

	// One IPv6 /64 asks in the worst way: all at once, on both sides of a second's end.
	for i := range 1400 {
		source := netip.AddrFrom16([16]byte{0x20, 1, 0xd, 0xb8, 15: byte(i)})
		all = append(all, traffic.Arrival{At: 5*time.Second - time.Duration(i%2), Frame: traffic.Packet{Src: source, SrcPort: 40000, DstPort: 53}.Frame()})
	}
	fragment := client(1, 53, 0).Frame()
	fragment[21] = 1 // the offset
	all = append(all, slices.Repeat([]traffic.Arrival{{Frame: fragment}}, 1500)...)
	return append(all, traffic.Arrival{Frame: all[0].Frame[:20]})
}

func TestADraftDropsNothingOfItsCaptureAndLimitsAFlood(t *testing.T) {
	good := mixedTraffic()
	packets := traffic.Capture(good)
	for name, c := range map[string]struct {
		capacities map[string]string
		rules      string
		guesses    int
	}{
		"guessed": {nil, "dns udp-27015 web ssh udp-fragments", 4},
		"given":   {map[string]string{"dns": "2kpps", "web": "1mbit", "udp-27015": "300pps"}, "dns udp-27015 web web-open ssh udp-fragments", 1},
	} {
		t.Run(name, func(t *testing.T) {
			capacities := map[string]policy.Rate{}
			for service, rate := range c.capacities {
				capacities[service] = must(policy.ParseRate(rate))
			}
			var text strings.Builder
			if err := must(NewDraft(packets(), capacities)).Write(&text); err != nil {
				t.Fatal(err)
			}
			t.Log("\n", &text)
			p := must(policy.Parse("draft", strings.NewReader(text.String())))
			var rules []string
			for _, r := range p.Rules {
				rules = append(rules, r.Name)
			}
			if got := strings.Join(rules, " "); got != c.rules || strings.Count(text.String(), "Give what the server can carry") != c.guesses {
				t.Errorf("got the rules %s, want %s with %d totals guessed", got, c.rules, c.guesses)
			}
			for _, g := range p.Groups {
				if rate, isGiven := capacities[strings.TrimSuffix(g.Name, "-total")]; isGiven && g.Rate != rate || g.Remember == 0 {
					t.Errorf("%s has a rate of %s, and remembers for %v", g.Name, g.Rate, g.Remember)
				}
			}
			for _, warning := range review.Warnings(p, review.Ethernet) {
				t.Error(warning)
			}
			wantOnlyAFloodDropped(t, p, good)
		})
	}
}

func wantOnlyAFloodDropped(t *testing.T, p *policy.Policy, good []traffic.Arrival) {
	dropped := func(engine replay.Engine, arrivals []traffic.Arrival) (packets uint64) {
		defer engine.Close()
		for _, r := range must((&replay.Replay{Policy: p, Engine: engine}).Run(traffic.Capture(arrivals)())).Rules {
			packets += r.Dropped.Packets
		}
		return packets
	}
	flood := slices.Repeat([]traffic.Arrival{{Frame: traffic.Packet{Src: host(9), DstPort: 27015}.Frame()}}, 5000)
	if lost, stopped := dropped(must(replay.NewModel(p)), good), dropped(must(replay.NewModel(p)), flood); lost > 0 || stopped < 4000 || !p.PassMalformed {
		t.Errorf("the model drops %d good packets, and %d of a flood of 5000", lost, stopped)
	}
	kernel, err := loader.NewSimulator(p, 0)
	if errors.Is(err, os.ErrPermission) {
		bedtest.Skip(t, "needs root: %v", err)
	}
	if lost := dropped(must(kernel, err), good); lost > 0 {
		t.Errorf("the kernel drops %d good packets", lost)
	}
}

func TestADraftKeepsToTheBusiestServices(t *testing.T) {
	var all []traffic.Arrival
	for port := range 30 {
		all = append(all, slices.Repeat([]traffic.Arrival{{Frame: traffic.Packet{Src: host(1), SrcPort: 40000, DstPort: uint16(2000 + port)}.Frame()}}, 50-port)...)
	}
	d := must(NewDraft(traffic.Capture(all)(), map[string]policy.Rate{"udp-2029": must(policy.ParseRate("1kpps"))}))
	if rules := d.policy.Rules; len(rules) != 18 || rules[15].Name != "udp-2015" || !strings.Contains(d.Remarks()[1], "leaves out 13") {
		t.Errorf("got %d rules, and the remarks %q", len(rules), d.Remarks())
	}
}
