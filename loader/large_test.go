package loader_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/xdp-policer/policer/policy"
)

//kernels:chosen
func TestLargePoliciesLoad(t *testing.T) {
	subscribers, hosts := 200_000, 1_000_000
	if testing.Short() {
		subscribers, hosts = 2000, 10_000
	}
	t.Run("dual-stack subscribers", func(t *testing.T) {
		p := &policy.Policy{Rules: make([]policy.Rule, subscribers)}
		for i := range p.Rules {
			high, middle, low := byte(i>>16), byte(i>>8), byte(i)
			p.Rules[i].Name = fmt.Sprint("s", i)
			p.Rules[i].Match.Src = []netip.Prefix{
				netip.PrefixFrom(netip.AddrFrom4([4]byte{10, high, middle, low}), 32),
				netip.PrefixFrom(netip.AddrFrom16([16]byte{0x20, 1, 0xd, 0xb8, high, middle, low}), 56),
			}
			must(t, p.Rules[i].Set("rate", "1/hour"))
		}
		s := newSimulator(t, p, 0)
		e := engine{t, s.Run, s.Counters, s.Apply}
		for i := 0; i < subscribers; i += 997 {
			passed := 0
			for _, prefix := range p.Rules[i].Match.Src {
				frame := wire{src: prefix.Addr()}.bytes()
				expectEqual(t, "rule", e.verdict(0, frame, len(frame)).Rule, i)
				passed += e.passes(0, frame, 3)
			}
			expectEqual(t, "passed of what the default burst of 5 has left", passed, 3)
		}
	})
	t.Run("random hosts in one rule", func(t *testing.T) {
		p := policyOf(t, oneRule("conform: drop"))
		random := rand.NewChaCha8([32]byte{})
		for range hosts {
			var address [16]byte
			_, _ = random.Read(address[:]) // never fails
			address[0], address[15] = 0x20|address[0]&0x1f, address[15]&^1
			p.Rules[0].Match.Src = append(p.Rules[0].Match.Src, netip.PrefixFrom(netip.AddrFrom16(address), 128))
		}
		s := newSimulator(t, p, 0)
		e := engine{t, s.Run, s.Counters, s.Apply}
		for i := 0; i < hosts; i += 997 {
			listed := p.Rules[0].Match.Src[i].Addr()
			expectEqual(t, "passed from a listed host", e.passes(0, wire{src: listed}.bytes(), 1), 0)
			expectEqual(t, "passed from its neighbour", e.passes(0, wire{src: listed.Next()}.bytes(), 1), 1)
		}
	})
}
