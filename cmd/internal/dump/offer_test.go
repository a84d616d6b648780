package dump_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/xdp-policer/policer/cmd/internal/capture"
	"github.com/xdp-policer/policer/cmd/internal/dev/traffic"
	"github.com/xdp-policer/policer/cmd/internal/dump"
	"github.com/xdp-policer/policer/cmd/internal/replay"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
	"github.com/xdp-policer/policer/policy/model"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type maker struct{ *rand.Rand }

func (m maker) forged() netip.Addr {
	return netip.AddrFrom4([4]byte{byte(1 + m.IntN(220)), byte(m.Uint32()), byte(m.Uint32()), byte(m.Uint32())})
}

func (m maker) word(length int) string {
	word := make([]byte, length)
	for i := range word {
		word[i] = "abcdefghijklmnopqrstuvwxyzABCDEF"[m.IntN(32)]
	}
	return string(word)
}

func (m maker) query(labels ...string) []byte {
	message := []byte{byte(m.Uint32()), byte(m.Uint32()), byte(m.IntN(10) / 9), 0, 0, 1, 0, 0, 0, 0, 0, 0}
	for _, label := range labels {
		message = append(append(message, byte(len(label))), label...)
	}
	return append(message, 0, 0, []byte{1, 1, 1, 28}[m.IntN(4)], 0, 1)
}

// resolver, browser and player make a packet of one of 200 clients, of which some are far busier than others.
func (m maker) client(port uint16) traffic.Packet {
	n := m.IntN(1 + m.IntN(1+m.IntN(200)))
	return traffic.Packet{Src: netip.AddrFrom4([4]byte{byte(n + 1), 0, 2, 1}), SrcPort: uint16(1024 + m.IntN(60000)), DstPort: port, TTL: uint8(40 + n%20)}
}

func (m maker) resolver() traffic.Packet {
	p := m.client(53)
	p.Payload = m.query(m.word(3+m.IntN(12)), []string{"shop", "shop", "shop", "shop", "news"}[m.IntN(5)], "example")
	return p
}

func (m maker) browser() traffic.Packet {
	p := m.client(443)
	p.Flags, p.Window = traffic.SYN, []uint16{64240, 64240, 64240, 65535, 29200}[p.TTL%5]
	return p
}

func (m maker) player() traffic.Packet {
	p := m.client(27015)
	p.Payload = []byte("\x01\x02" + m.word(30+m.IntN(20)))
	return p
}

// floods are good packets from forged sources, but for one change.
var floods = map[string]struct {
	good   func(maker) traffic.Packet
	change func(maker, *traffic.Packet)
	// shown is in the tables, and needsOthers that no rule is offered unless other traffic is known.
	shown       string
	needsOthers bool
}{
	"TTL":      {maker.resolver, func(_ maker, p *traffic.Packet) { p.TTL = 242 }, "TTL PACKETS SHARE 242", false},
	"two TTLs": {maker.browser, func(m maker, p *traffic.Packet) { p.TTL = uint8(242 + 2*m.IntN(2)) }, "TCP FLAGS PACKETS SHARE syn,!ack", true},
	"length":   {maker.player, func(m maker, p *traffic.Packet) { p.Payload = []byte("\x01\x02" + m.word(98)) }, "LENGTH PACKETS SHARE 142", false},
	"window":   {maker.browser, func(_ maker, p *traffic.Packet) { p.Window = 0 }, "TCP WINDOW PACKETS SHARE 0", false},
	"port":     {maker.player, func(_ maker, p *traffic.Packet) { p.SrcPort = 123 }, "SOURCE PORT PACKETS SHARE 123", false},
	"payload":  {maker.player, func(_ maker, p *traffic.Packet) { copy(p.Payload[9:], "\x1b[2J'$(id)\n") }, "PAYLOAD PACKETS SHARE 0:0102??????????????1b5b324a2724286964290a", true},
	"zone":     {maker.resolver, func(m maker, p *traffic.Packet) { p.Payload = m.query(m.word(1+m.IntN(14)), "Mail", "example") }, "DNS ZONE PACKETS SHARE mail.example", true},
	"odd zone": {maker.resolver, func(m maker, p *traffic.Packet) { p.Payload = m.query("\x1b[2J'`,.", "example") }, `\027\0912j\039\096\044\046.example`, false},

	"copies of queries":    {good: maker.resolver},
	"copies of SYNs":       {good: maker.browser},
	"copies of game moves": {good: maker.player},
}

// The flood is 15 times the good traffic, and lasts for the last of five seconds.
const goodPerSecond, floodStart, floodEnd = 120, 4 * time.Second, 5 * time.Second

func (m maker) spread(perSecond int, from, to time.Duration, packet func() traffic.Packet) (all []traffic.Arrival) {
	for range perSecond * int((to-from)/time.Second) {
		all = append(all, traffic.Arrival{At: from + time.Duration(m.Int64N(int64(to-from))), Frame: packet().Frame()})
	}
	return all
}

func top(t *testing.T, rules string, arrivals ...[]traffic.Arrival) string {
	p := must(policy.Parse("policy", strings.NewReader(rules)))
	r := replay.Replay{Policy: p, Engine: must(replay.NewModel(p)), Top: dump.NewTop(&loader.Device{})}
	var text strings.Builder
	if err := must(r.Run(traffic.Capture(slices.Concat(arrivals...))())).WriteTop(&text, r.Top); err != nil {
		t.Fatal(err)
	}
	if strings.ContainsFunc(text.String(), func(c rune) bool { return c != '\n' && !unicode.IsPrint(c) }) {
		t.Errorf("bytes from the wire reach the terminal: %q", &text)
	}
	t.Log(text.String()[strings.LastIndex(text.String(), "\n\n")+2:])
	return text.String()
}

// offered has a shell read the command at the end of a text, and returns its rule, if any.
func offered(t *testing.T, text string) *policy.Rule {
	_, command, isOffered := strings.Cut(text, "\n  policer set DEV ")
	if !isOffered {
		if !strings.Contains(text, "No rule to offer") {
			t.Errorf("there is neither a rule nor a reason:\n%s", text)
		}
		return nil
	}
	words := strings.Split(string(must(exec.Command("sh", "-c", `printf '%s\n' `+command).Output())), "\n")
	r := &policy.Rule{Name: words[0]}
	for words = words[1:]; words[0] != "--first"; words = words[2:] {
		if err := r.Set(strings.TrimPrefix(words[0], "--"), words[1]); err != nil {
			t.Fatal(err)
		}
	}
	return r
}

func dropped(r *policy.Rule, arrivals []traffic.Arrival) (part float64) {
	m := must(model.New(&policy.Policy{Rules: []policy.Rule{*r}}))
	for _, a := range arrivals {
		if m.Run(0, a.Frame, len(a.Frame)).Dropped {
			part++
		}
	}
	return part / float64(len(arrivals))
}

func wantOffer(t *testing.T, text string, isWanted bool, flood, good []traffic.Arrival) {
	t.Helper()
	switch r := offered(t, text); {
	case (r != nil) != isWanted:
		t.Errorf("a rule is offered: %v, want %v:\n%s", r != nil, isWanted, text)
	case r != nil && (dropped(r, flood) < 0.95 || dropped(r, good) >= 0.01):
		t.Errorf("the rule takes %.3f of the flood and %.3f of the good traffic:\n%s", dropped(r, flood), dropped(r, good), text)
	}
}

const plainLimit = "rules: [{name: all, rate: 400pps}]"

func TestTheOfferedRuleTakesTheFloodAlone(t *testing.T) {
	for name, c := range floods {
		m := maker{rand.New(rand.NewPCG(1, 2))}
		good := func(from, to time.Duration, source func(*traffic.Packet)) []traffic.Arrival {
			return m.spread(goodPerSecond, from, to, func() traffic.Packet { p := c.good(m); source(&p); return p })
		}
		flood := func(source func() netip.Addr) []traffic.Arrival {
			return m.spread(15*goodPerSecond, floodStart, floodEnd, func() traffic.Packet {
				p := c.good(m)
				if p.Src = source(); c.change != nil {
					c.change(m, &p)
				}
				return p
			})
		}
		known, unknown := func(*traffic.Packet) {}, func(p *traffic.Packet) { p.Src = m.forged() }
		before, during, forged := good(0, floodStart, known), good(floodStart, floodEnd, known), flood(m.forged)
		bots := flood(func() netip.Addr { return netip.AddrFrom4([4]byte{byte(1 + m.IntN(40)), 9, 9, 9}) })
		for scene, s := range map[string]struct {
			rules       string
			good, flood []traffic.Arrival
			isWanted    bool
		}{
			"after a calm":            {plainLimit, slices.Concat(before, during), forged, true},
			"amid returning clients":  {plainLimit, during, forged, true},
			"amid one-time clients":   {plainLimit, good(floodStart, floodEnd, unknown), forged, !c.needsOthers},
			"from bots, each limited": {"rules: [{name: all, per: src, rate: 10pps, burst: 20}]", during, bots, true},
		} {
			t.Run(name+" "+scene, func(t *testing.T) {
				text := top(t, s.rules, s.good, s.flood)
				if !strings.Contains(strings.Join(strings.Fields(text), " "), c.shown) {
					t.Errorf("want %q in:\n%s", c.shown, text)
				}
				wantOffer(t, text, s.isWanted && c.change != nil, s.flood, before)
			})
		}
	}
}

func TestTheOfferSaysWhatItCostsAndSparesANameInUse(t *testing.T) {
	m := maker{rand.New(rand.NewPCG(3, 4))}
	good := m.spread(500, 0, floodEnd, m.browser)
	// A busy neighbour must not make the harm look small.
	neighbour := m.spread(1000, 0, floodEnd, m.player)
	flood := m.spread(5000, floodStart, floodEnd, func() traffic.Packet {
		p := m.browser()
		p.Src, p.TTL, p.Window = m.forged(), 45, 64240
		return p
	})
	text := top(t, "rules: [{name: flood, match: {proto: tcp}, rate: 1kpps}]", good, neighbour, flood)
	var said float64
	_, rest, _ := strings.Cut(text, "dropped, and ")
	must(fmt.Sscanf(rest, "%f%%", &said))
	if r := offered(t, text); r.Name != "flood-2" || said < 75*dropped(r, good) || said > 125*dropped(r, good) || said < 3 {
		t.Errorf("%s takes %.3f of the good traffic:\n%s", r.Name, dropped(r, good), text)
	}
}

func TestOffersAmongRealQueries(t *testing.T) {
	if os.Getenv("POLICER_DATA") == "" {
		t.Skip("POLICER_DATA names no folder with dns-queries.pcap.gz")
	}
	file := must(capture.Open(filepath.Join(os.Getenv("POLICER_DATA"), "dns-queries.pcap.gz"), nil))
	defer file.Close()
	var good []traffic.Arrival
	var queries []traffic.Packet
	var start uint64
	for p, err := range file.Packets() {
		if must(p, err).Number == 1 {
			start = p.Now
		}
		h, _ := model.ReadHeaders(model.Frame{Data: slices.Clone(p.Frame)})
		query := traffic.Packet{Src: h.Src, SrcPort: h.SrcPort, DstPort: h.DstPort, TTL: h.TTL, Payload: h.Payload}
		queries, good = append(queries, query), append(good, traffic.Arrival{At: time.Duration(p.Now - start), Frame: query.Frame()})
	}
	const from, to = 45 * time.Second, 49 * time.Second
	within := func(from time.Duration) []traffic.Arrival {
		return slices.DeleteFunc(slices.Clone(good), func(a traffic.Arrival) bool { return a.At < from || a.At > to })
	}
	m := maker{rand.New(rand.NewPCG(5, 6))}
	for name, change := range map[string]func(*traffic.Packet){
		"TTL":              func(p *traffic.Packet) { p.Src, p.TTL = m.forged(), 200 },
		"zone":             func(p *traffic.Packet) { p.Src, p.Payload = m.forged(), m.query(m.word(1+m.IntN(14)), "victim", "cz") },
		"copies":           func(p *traffic.Packet) { p.Src = m.forged() },
		"copies and hosts": func(*traffic.Packet) {},
	} {
		flood := m.spread(2000, from, to, func() traffic.Packet {
			p := queries[m.IntN(len(queries))]
			change(&p)
			return p
		})
		for scene, seen := range map[string][]traffic.Arrival{"after a calm": within(from - 8*time.Second), "amid it": within(from)} {
			t.Run(name+" "+scene, func(t *testing.T) {
				wantOffer(t, top(t, "rules: [{name: dns, rate: 600pps}]", seen, flood), !strings.HasPrefix(name, "copies"), flood, good)
			})
		}
	}
}
