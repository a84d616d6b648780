// Package cidr checks and writes the prefixes of rules and lists.
package cidr

import (
	"errors"
	"fmt"
	"net/netip"
)

// AllMapped holds the IPv6 addresses that stand for IPv4 ones.
var AllMapped = netip.MustParsePrefix("::ffff:0:0/96")

// Check says why a rule or a list cannot hold a prefix, if it cannot.
func Check(p netip.Prefix) error {
	switch {
	case !p.IsValid():
		return errors.New("a prefix is not valid: give it an address and a length")
	case p != p.Masked():
		return fmt.Errorf("%s has bits set after its prefix: write %s for the network or %s for the host", p, p.Masked(), p.Addr())
	case p.Addr().Is4In6():
		return fmt.Errorf("%s is IPv4-mapped, which no IPv4 packet matches: write %s", Append(nil, p),
			Append(nil, netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-AllMapped.Bits())))
	}
	return nil
}

// Append writes a prefix, or a bare address if it is one host.
func Append(text []byte, p netip.Prefix) []byte {
	if p.IsSingleIP() {
		return p.Addr().AppendTo(text)
	}
	return p.AppendTo(text)
}
