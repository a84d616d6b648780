package policy

import (
	"net"
	"net/netip"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/xdp-policer/policer/internal/cidr"
)

// addresses is the value of src or dst.
type addresses struct {
	prefixes []netip.Prefix
	lists    []string
}

const addressPattern = `([0-9]{1,3}(\.[0-9]{1,3}){3}|[0-9a-fA-F]*:[0-9a-fA-F:.]+)`

var addressSyntax = syntax[addresses]{
	list:    true,
	pattern: addressPattern + `(/[0-9]{1,3}| *- *` + addressPattern + `)?|@` + namePattern,
	parse: func(text string) (a addresses, err *Error) {
		err = eachItem(text, a.add)
		return a, err
	},
	format: func(a addresses) string {
		if len(a.prefixes)+len(a.lists) == 0 {
			return ""
		}
		text := make([]byte, 0, 16*len(a.prefixes))
		for _, p := range a.prefixes {
			text = append(cidr.Append(text, p), ',')
		}
		for _, name := range a.lists {
			text = append(text, "@"+name+","...)
		}
		return string(text[:len(text)-1])
	},
}

func (a *addresses) add(item string) (err *Error) {
	if name, isList := strings.CutPrefix(item, "@"); isList {
		if !slices.Contains(a.lists, name) {
			a.lists = append(a.lists, name)
		}
		if len(a.lists) > MaxLists {
			return tooManyLists()
		}
		return checkName(name)
	}
	if a.prefixes, err = appendPrefixes(a.prefixes, item); err != nil {
		return err
	}
	// Validate has the last word on all of ::ffff:0:0/96, which a stored policy may hold.
	if last := a.prefixes[len(a.prefixes)-1]; last != cidr.AllMapped {
		err = checkPrefix(last)
	}
	if len(a.prefixes) > maxPrefixes {
		return tooManyPrefixes()
	}
	return err
}

// appendPrefixes reads an address, a prefix, which may have host bits set, or a range.
func appendPrefixes(to []netip.Prefix, text string) ([]netip.Prefix, *Error) {
	address, rest, isRange := strings.Cut(text, "-")
	hasLength := false
	if !isRange {
		address, rest, hasLength = strings.Cut(text, "/")
	}
	first, err := parseAddress(address, text)
	if err != nil {
		return to, err
	}
	if isRange {
		last, err := parseAddress(rest, text)
		if err != nil {
			return to, err
		}
		return appendRange(to, first, last)
	}
	bits := first.BitLen()
	if hasLength {
		var invalid error
		if bits, invalid = strconv.Atoi(strings.TrimSpace(rest)); invalid != nil || bits < 0 || bits > first.BitLen() {
			return to, errorf("%s has a bad prefix length: use 0 to %d", quote(text), first.BitLen())
		}
	}
	return append(to, netip.PrefixFrom(first, bits)), nil
}

func parseAddress(text, item string) (netip.Addr, *Error) {
	a, err := netip.ParseAddr(strings.TrimSpace(text))
	switch {
	case err != nil:
		return a, errorf("%s is not an IP address, prefix or range: write it like 192.0.2.1, 2001:db8::/32 or 192.0.2.10-192.0.2.99, with no leading zeros in IPv4", quote(item))
	case a.Zone() != "":
		return a, errorf("%s has a zone, which packets do not carry: write %s", quote(item), a.WithZone(""))
	}
	return a, nil
}

// appendRange adds the fewest prefixes that hold just the addresses from first to last.
func appendRange(to []netip.Prefix, first, last netip.Addr) ([]netip.Prefix, *Error) {
	switch {
	case first.Is4In6() || last.Is4In6():
		return to, errorf("%s-%s is IPv4-mapped, which no IPv4 packet matches: write %s-%s", first, last, first.Unmap(), last.Unmap())
	case first.Is4() != last.Is4():
		return to, errorf("%s-%s mixes IPv4 and IPv6: give each a range of its own", first, last)
	case last.Less(first):
		return to, errorf("%[1]s-%[2]s runs backwards: write %[2]s-%[1]s", first, last)
	}
	for first.IsValid() && !last.Less(first) {
		p := netip.PrefixFrom(first, sort.Search(first.BitLen(), func(bits int) bool {
			p := netip.PrefixFrom(first, bits)
			return p == p.Masked() && !p.Contains(last.Next())
		}))
		to, first = append(to, p), lastOf(p).Next()
	}
	return to, nil
}

func lastOf(p netip.Prefix) netip.Addr {
	raw := p.Addr().AsSlice()
	for i := range raw {
		raw[i] |= 0xff >> max(p.Bits()-8*i, 0)
	}
	last, _ := netip.AddrFromSlice(raw)
	return last
}

func checkPrefix(p netip.Prefix) *Error {
	if err := cidr.Check(p); err != nil {
		return errorf("%v", err)
	}
	return nil
}

// MAC is an Ethernet address.
type MAC [6]byte

// String writes the address with colons.
func (m MAC) String() string { return net.HardwareAddr(m[:]).String() }

var macSyntax = listOf(parseMAC, func(text []byte, m MAC) []byte { return append(text, m.String()...) },
	`[0-9a-fA-F]{2}((:[0-9a-fA-F]{2}){5}|(-[0-9a-fA-F]{2}){5}|[0-9a-fA-F]{10})|[0-9a-fA-F]{4}(\.[0-9a-fA-F]{4}){2}`)

func parseMAC(text string) (MAC, *Error) {
	raw, err := net.ParseMAC(text)
	if err != nil || len(raw) != len(MAC{}) {
		return MAC{}, errorf("%s is not a MAC address: write it like 00:00:5e:00:53:01, 00-00-5E-00-53-01 or 0000.5e00.5301", quote(text))
	}
	return MAC(raw), nil
}
