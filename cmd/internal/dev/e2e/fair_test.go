package e2e

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

func TestRegularsShowAndSurviveEdits(t *testing.T) {
	notWhenShort(t)
	t.Parallel()
	h := newHost(t)
	h.ok("set b0 dns --proto udp --rate 50kpps --fair src,sport --remember 1h")
	sources := [][]byte{testbed.From("192.0.2.1"), testbed.From("198.51.100.7"), testbed.From("2001:db8::1")}
	eventually(t, "three sources are regulars", func() bool {
		must(t, h.bed.Send(sources...))
		time.Sleep(300 * time.Millisecond)
		return h.status().Rules[0].Regulars == 3
	})
	for _, edit := range []string{"set b0 dns --rate 20kpps", "set b0 dns --max-flows 1000", "set b0 web --proto tcp --per src --rate 10pps"} {
		h.ok(edit)
		wantPhrases(t, h.ok("status b0").output(), "dns remembers 3 regulars")
	}

	h.ok("set b0 dns --max-flows 8")
	for host := range 9 {
		sources = append(sources, testbed.From(fmt.Sprint("203.0.113.", host)))
	}
	eventually(t, "the regulars fill their table", func() bool {
		must(t, h.bed.Send(sources...))
		time.Sleep(300 * time.Millisecond)
		return h.status().Rules[0].RegularsFull
	})
	wantPhrases(t, h.ok("status b0").output(), "regulars, which fill its table")
}

// Three plans under one group: one TCP connection, eight, and 50 Mbit/s of UDP. Exact
// shares are tested on a supplied clock. Here the flood must not take TCP's, as it does of a plain group.
func TestChildrenShareAGroupWithRealTCP(t *testing.T) {
	notWhenShort(t)
	for _, weights := range [][3]float64{{1, 1, 1}, {3, 2, 1}} {
		t.Run(fmt.Sprint(weights), func(t *testing.T) {
			t.Parallel()
			h := newHost(t)
			must(t, h.bed.Address())
			h.apply(lines("groups: [{name: link, rate: 24mbit, fair: children}]\nrules:\n", len(weights), func(i int) string {
				return fmt.Sprintf("- {name: plan-%d, match: {dport: %[1]d}, rate: 20mbit, parent: link, weight: %v}\n", 5001+i, weights[i])
			}))
			var senders sync.WaitGroup
			t.Cleanup(senders.Wait)
			h.sendTCP(&senders, 5001, 1)
			h.sendTCP(&senders, 5002, 8)
			senders.Go(func() {
				frame := testbed.UDP{Src: testbed.PeerIPv4, DstPort: 5003, Length: 1250}.Frame()
				if _, err := h.bed.Stream(t.Context(), testbed.Stream{Frames: [][]byte{frame}, For: patience, PerSecond: 5000}); err != nil {
					t.Error(err)
				}
			})

			bytes := h.passedWhileAllAsk()
			total := bytes[0] + bytes[1] + bytes[2]
			for i, weight := range weights {
				part := bytes[i] / total / (weight / (weights[0] + weights[1] + weights[2]))
				t.Logf("plan %d got %.0f%% of its share", i+1, 100*part)
				if part < 2.0/3 || part > 1.5 {
					t.Errorf("plan %d got %.0f of %.0f bytes, want its share within a factor of 1.5", i+1, bytes[i], total)
				}
			}
		})
	}
}

// passedWhileAllAsk adds up the bytes of three rules over spans in which their group refused
// each of them. A sender that a busy machine holds up asks for less than its share, and is owed none.
func (h *host) passedWhileAllAsk() (bytes [3]float64) {
	h.t.Helper()
	// A policed connection sends in bursts 200 ms apart.
	const span, spans = 400 * time.Millisecond, 12
	p, err := loader.Namespace(h.namespace.Path()).Open(h.device)
	must(h.t, err)
	defer p.Close()
	read := func() []policy.RuleCounters {
		counters, err := p.Counters()
		must(h.t, err)
		return counters.Rules
	}
	kept, allAsked := 0, false
	eventually(h.t, "all three have asked for more than their shares", func() bool {
		start, before := time.Now(), read()
		time.Sleep(span)
		after, askedBefore := read(), allAsked
		allAsked = time.Since(start) < span*3/2
		for i := range bytes {
			allAsked = allAsked && after[i].RefusedByGroup.Packets > before[i].RefusedByGroup.Packets
		}
		// After a pause, the group's burst goes to whoever comes first.
		if allAsked && askedBefore {
			kept++
			for i := range bytes {
				bytes[i] += float64(after[i].Conform.Bytes - before[i].Conform.Bytes)
			}
		}
		return kept == spans
	})
	return bytes
}

// sendTCP keeps some connections busy until the test ends.
func (h *host) sendTCP(senders *sync.WaitGroup, port uint16, connections int) {
	h.t.Helper()
	address := net.TCPAddrFromAddrPort(netip.AddrPortFrom(testbed.DeviceIPv4, port))
	var listener *net.TCPListener
	must(h.t, h.namespace.Do(func() (err error) {
		listener, err = net.ListenTCP("tcp4", address)
		return err
	}))
	defer listener.Close()
	var pairs [][2]net.Conn
	for range connections {
		var client net.Conn
		must(h.t, h.bed.Outside.Do(func() (err error) {
			client, err = net.DialTCP("tcp4", nil, address)
			return err
		}))
		server, err := listener.Accept()
		must(h.t, err)
		h.t.Cleanup(func() { _, _ = client.Close(), server.Close() })
		pairs = append(pairs, [2]net.Conn{client, server})
	}
	for _, pair := range pairs {
		senders.Go(func() { _, _ = io.Copy(io.Discard, pair[1]) })
		senders.Go(func() {
			for data := make([]byte, 64<<10); ; {
				if _, err := pair[0].Write(data); err != nil {
					return
				}
			}
		})
	}
}
