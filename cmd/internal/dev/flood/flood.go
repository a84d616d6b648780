// Package flood makes up the floods that fair shares are judged against, and the
// good clients among them. Its tests put them through both engines.
package flood

import (
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
)

// Kind is a way to flood.
type Kind int

// The kinds.
const (
	None Kind = iota
	TenSources
	OneNetwork
	Reflection
	ForgedRegular
	Bots
	RandomSources
)

// Kinds are all that do flood.
var Kinds = []Kind{TenSources, OneNetwork, Reflection, ForgedRegular, Bots, RandomSources}

func (k Kind) String() string {
	return [...]string{"none", "ten sources", "all of one /16", "a reflection from one port", "one regular's forged address", "2,000 bots", "random sources"}[k]
}

// Crowd draws senders from all over one family's addresses. None of its traffic
// may leave a test bed.
type Crowd struct {
	*rand.Rand
	ipv6                bool
	Regulars, Newcomers []netip.Addr
	bots                []netip.Addr
}

// NewCrowd makes the same crowd for the same arguments.
func NewCrowd(seed uint64, ipv6 bool, regulars, newcomers int) *Crowd {
	c := &Crowd{Rand: rand.New(rand.NewPCG(seed, 0)), ipv6: ipv6} //nolint:gosec // traffic that a seed repeats
	c.Regulars, c.Newcomers, c.bots = c.addresses(regulars), c.addresses(newcomers), c.addresses(2000)
	return c
}

func (c *Crowd) addresses(n int) []netip.Addr {
	list := make([]netip.Addr, n)
	for i := range list {
		list[i] = c.anywhere()
	}
	return list
}

// anywhere keeps to addresses that a host would answer: 11.0.0.0 to 126.255.255.255, or 2000::/3.
func (c *Crowd) anywhere() netip.Addr {
	var a [16]byte
	binary.BigEndian.PutUint64(a[:], c.Uint64())
	if c.ipv6 {
		a[0], a[15] = 0x20|a[0]&0x1f, 1
		return netip.AddrFrom16(a)
	}
	a[0] = 11 + a[0]%116
	return netip.AddrFrom4([4]byte(a[:4]))
}

// near is anywhere in an address's /16, or IPv6 /32.
func (c *Crowd) near(to netip.Addr) netip.Addr {
	bytes, kept := c.anywhere().AsSlice(), 2
	if c.ipv6 {
		kept = 4
	}
	copy(bytes[:kept], to.AsSlice())
	a, _ := netip.AddrFromSlice(bytes)
	return a
}

// OneOf is one of the addresses, on an ephemeral port.
func (c *Crowd) OneOf(addresses []netip.Addr) netip.AddrPort {
	return c.onAnyPort(addresses[c.IntN(len(addresses))])
}

func (c *Crowd) onAnyPort(a netip.Addr) netip.AddrPort {
	return netip.AddrPortFrom(a, 1024+uint16(c.UintN(64512)))
}

// Attacker is the source of a flood's next packet.
func (c *Crowd) Attacker(k Kind) netip.AddrPort {
	const ntp = 123
	switch k {
	case TenSources:
		return c.OneOf(c.bots[:10])
	case OneNetwork:
		return c.onAnyPort(c.near(c.bots[0]))
	case Reflection:
		return netip.AddrPortFrom(c.anywhere(), ntp)
	case ForgedRegular:
		return c.OneOf(c.Regulars[:1])
	case Bots:
		return c.OneOf(c.bots)
	default:
		return c.onAnyPort(c.anywhere())
	}
}
