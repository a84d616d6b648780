package loader_test

import (
	"fmt"
	"slices"
	"testing"
)

const byFamily = `
rules:
  - {name: dns, match: {proto: udp, dport: 53, fragment: false}}
  - {name: fragments, match: {fragment: true}}
  - {name: other, match: {family: other}}`

const (
	wholeDNS = iota
	fragments
	notIP
)

func (e engine) expectRule(what string, frame []byte, rule int) {
	e.t.Helper()
	if v := e.verdict(0, frame, len(frame)); v.Rule != rule || v.Dropped {
		e.t.Errorf("%s: got %+v, want it passed by rule %d\n%x", what, v, rule, frame)
	}
}

func TestBothEnginesTellAPseudowireFromIP(t *testing.T) {
	onBothEngines(t, byFamily, func(_ *testing.T, e engine) {
		labels := wire{labels: 2}.link()
		for first := byte(0x40); first < 0x70; first++ {
			for _, inner := range []wire{{dport: 53}, {src: someIPv6, length: 1514}, {notIP: 0x0806}, {tags: []uint16{7}}} {
				for _, addresses := range [][]byte{{first, 0, 0, 0, 0, 1, 2}, {first, 0, 0, 0, 0, 0, 0}, {first, 0x1b, 0x21, 0x3c, 0x9d, 0xf8, 6}} {
					frame := slices.Concat(labels, addresses, inner.bytes()[len(addresses):])
					e.expectRule("a pseudowire", frame, notIP)
				}
			}
		}
		for _, w := range []wire{{}, {options: 10}, sourced("8.0.0.1"), {src: someIPv6}} {
			w.labels, w.dport = 2, 53
			for _, trailer := range []int{0, 1, 18} {
				e.expectRule(fmt.Sprint("IP with a trailer of ", trailer), append(w.bytes(), make([]byte, trailer)...), wholeDNS)
			}
		}
		unsummed := wire{labels: 2, dport: 53}.bytes()
		clear(unsummed[len(labels)+10:][:2])
		e.expectRule("IPv4 with no checksum", unsummed, wholeDNS)
	})
}

func TestBothEnginesTakeAnAtomicFragmentAsWhole(t *testing.T) {
	onBothEngines(t, byFamily, func(_ *testing.T, e engine) {
		e.expectRule("an atomic fragment", dnsBehind(44).bytes(), wholeDNS)
		first := dnsBehind(44, 44)
		first.fragment = firstFragment
		frame := first.bytes()
		e.expectRule("a first fragment", frame, fragments)
		frame[14+40+8+3] = 0
		e.expectRule("an atomic fragment inside a first one", frame, fragments)
	})
}

// Linux hands SNAP frames to the protocols that register for them, and IP does not.
func TestBothEnginesCountIPBehindSNAPAsOther(t *testing.T) {
	onBothEngines(t, byFamily, func(_ *testing.T, e engine) {
		plain := wire{dport: 53}.bytes()
		snap := slices.Concat(plain[:12], words(uint16(len(plain)-6), 0xaaaa, 0x0300, 0), plain[12:])
		e.expectRule("UDP in an 802.2 frame", snap, notIP)
	})
}

func TestBothEnginesChargeForPadding(t *testing.T) {
	padded := append(wire{proto: 6, length: 54}.bytes(), make([]byte, 6)...)
	for burst, passed := range map[int]int{91: 1, 92: 2} {
		onBothEngines(t, oneRule(fmt.Sprintf("rate: 8kbit, burst: %d, overhead: -14", burst)), func(t *testing.T, e engine) {
			expectEqual(t, "passed at 46 bytes each", e.passes(0, padded, 3), passed)
		})
	}
}
