package compile

import (
	"net/netip"
	"slices"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/policy"
)

// KeyLayout is how the program cuts a flow key from a packet.
type KeyLayout struct {
	word       [abi.CConstantMAX_KEY_WORDS]abi.CKeyWord
	words      uint8
	hasAddress bool
}

// fiveTuple has a route of its own, which takes the addresses as they are.
var fiveTuple = layoutOf(policy.FlowKey{
	Src: policy.AddressKey{Used: true, Bits4: 32, Bits6: 128}, Dst: policy.AddressKey{Used: true, Bits4: 32, Bits6: 128},
	SrcPort: true, DstPort: true, Proto: true,
}, false)

// layoutOf does not depend on a rule's match, so that an edit of the match keeps
// the buckets. A narrow layout leaves out the low halves of IPv6 addresses.
func layoutOf(per policy.FlowKey, narrow bool) KeyLayout {
	var layout KeyLayout
	add := func(field abi.CField, ipv4, ipv6 uint64) {
		layout.word[layout.words] = abi.CKeyWord{Field: uint64(field), Mask: [2]uint64{ipv4, ipv6}}
		layout.words++
	}
	var transport uint64
	for i, used := range []bool{per.SrcPort, per.DstPort, per.Proto, per.VLAN} {
		if used {
			transport |= 0xffff << (16 * i)
		}
	}
	if transport != 0 {
		add(abi.CFieldFIELD_TRANSPORT, transport, transport)
	}

	addAddress := func(key policy.AddressKey, high, low abi.CField) {
		if !key.Used {
			return
		}
		layout.hasAddress = true
		add(high, topBits(key.Bits4)>>32, topBits(key.Bits6))
		if key.Bits6 > 64 && !narrow {
			add(low, 0, topBits(key.Bits6-64))
		}
	}
	addAddress(per.Src, abi.CFieldFIELD_SRC_HIGH, abi.CFieldFIELD_SRC_LOW)
	addAddress(per.Dst, abi.CFieldFIELD_DST_HIGH, abi.CFieldFIELD_DST_LOW)
	// This also turns the lack of a MAC address into 0.
	const widestField = 1<<48 - 1
	for _, f := range [...]struct {
		used  bool
		field abi.CField
	}{
		{per.SrcMAC, abi.CFieldFIELD_SRC_MAC}, {per.DstMAC, abi.CFieldFIELD_DST_MAC},
		{per.TTL, abi.CFieldFIELD_TTL}, {per.IPLength, abi.CFieldFIELD_IP_LENGTH}, {per.Mark, abi.CFieldFIELD_MARK},
	} {
		if f.used {
			add(f.field, widestField, widestField)
		}
	}
	return layout
}

func readsMACs(r *policy.Rule) bool {
	return len(r.Match.SrcMAC)+len(r.Match.DstMAC) > 0 || r.Per.SrcMAC || r.Per.DstMAC || r.Fair.Fields.SrcMAC || r.Fair.Fields.DstMAC
}

func topBits(count uint8) uint64 {
	return ^(^uint64(0) >> count)
}

func mayMatchIPv6(m *policy.Match) bool {
	allows := func(prefixes []netip.Prefix, lists []string) bool {
		return len(prefixes) == 0 || len(lists) > 0 || slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Addr().Is6() })
	}
	return (m.Family == 0 || m.Family&policy.IPv6 != 0) && allows(m.Src, m.SrcLists) && allows(m.Dst, m.DstLists)
}

// StoredLayout returns the layout of a rule in the kernel. Layout 1 gave a narrow
// one to a rule that could match no IPv6.
func StoredLayout(per policy.FlowKey, c *abi.CRule) KeyLayout {
	layout := layoutOf(per, false)
	if layout.words != c.KeyWords {
		return layoutOf(per, true)
	}
	return layout
}

// Fields puts a key's words back where they were cut from.
func (l *KeyLayout) Fields(key []uint64) (field [abi.CFieldFIELD_COUNT]uint64) {
	for i, word := range key {
		field[l.word[i].Field] = word
	}
	return field
}

// Cut makes a key of some fields, as the program does.
func (l *KeyLayout) Cut(family abi.CFamily, field *[abi.CFieldFIELD_COUNT]uint64) (key [abi.CConstantMAX_KEY_WORDS]uint64) {
	for i, word := range l.word[:l.words] {
		key[i] = field[word.Field] & word.Mask[family/abi.CFamilyFAMILY_IPV6%2]
	}
	return key
}
