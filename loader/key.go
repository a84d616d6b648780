package loader

import (
	"encoding/binary"
	"math/bits"
	"net/netip"
	"slices"

	"github.com/xdp-policer/policer/policy"
)

// keyLayout is how the program cuts a flow key from a packet.
type keyLayout struct {
	word       [bpfConstantMAX_KEY_WORDS]bpfKeyWord
	words      uint8
	hasAddress bool
}

// fiveTuple has a route of its own, which takes the addresses as they are.
var fiveTuple = layoutOf(&policy.Rule{Per: policy.FlowKey{
	Src: policy.AddressKey{Used: true, Bits4: 32, Bits6: 128}, Dst: policy.AddressKey{Used: true, Bits4: 32, Bits6: 128},
	SrcPort: true, DstPort: true, Proto: true,
}})

// layoutOf returns the narrowest layout that holds a rule's flow key.
func layoutOf(r *policy.Rule) keyLayout {
	var layout keyLayout
	add := func(field bpfField, ipv4, ipv6 uint64) {
		layout.word[layout.words] = bpfKeyWord{Field: uint64(field), Mask: [2]uint64{ipv4, ipv6}}
		layout.words++
	}
	var transport uint64
	for i, used := range []bool{r.Per.SrcPort, r.Per.DstPort, r.Per.Proto, r.Per.VLAN} {
		if used {
			transport |= 0xffff << (16 * i)
		}
	}
	if transport != 0 {
		add(bpfFieldFIELD_TRANSPORT, transport, transport)
	}

	addAddress := func(key policy.AddressKey, high, low bpfField) {
		if !key.Used {
			return
		}
		layout.hasAddress = true
		add(high, topBits(key.Bits4)>>32, topBits(key.Bits6))
		if key.Bits6 > 64 && mayMatchIPv6(&r.Match) {
			add(low, 0, topBits(key.Bits6-64))
		}
	}
	addAddress(r.Per.Src, bpfFieldFIELD_SRC_HIGH, bpfFieldFIELD_SRC_LOW)
	addAddress(r.Per.Dst, bpfFieldFIELD_DST_HIGH, bpfFieldFIELD_DST_LOW)
	return layout
}

func topBits(count uint8) uint64 {
	return ^(^uint64(0) >> count)
}

func mayMatchIPv6(m *policy.Match) bool {
	allows := func(prefixes []netip.Prefix) bool {
		return len(prefixes) == 0 || slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Addr().Is6() })
	}
	return (m.Family == 0 || m.Family&policy.IPv6 != 0) && allows(m.Src) && allows(m.Dst)
}

// decodeKey undoes a layout.
func decodeKey(per policy.FlowKey, layout *keyLayout, family bpfFamily, key []uint64) Flow {
	var field [bpfFieldFIELD_COUNT]uint64
	for i, word := range key {
		field[layout.word[i].Field] = word
	}
	transport := field[bpfFieldFIELD_TRANSPORT]
	return Flow{
		Src:     decodePrefix(per.Src, family, field[bpfFieldFIELD_SRC_HIGH], field[bpfFieldFIELD_SRC_LOW]),
		Dst:     decodePrefix(per.Dst, family, field[bpfFieldFIELD_DST_HIGH], field[bpfFieldFIELD_DST_LOW]),
		SrcPort: uint16(transport), DstPort: uint16(transport >> 16),
		Proto: uint8(transport >> 32), VLAN: uint16(transport >> 48),
	}
}

func decodePrefix(key policy.AddressKey, family bpfFamily, high, low uint64) netip.Prefix {
	var address [16]byte
	switch {
	case key.Used && family == bpfFamilyFAMILY_IPV4:
		binary.BigEndian.PutUint64(address[:], bits.RotateLeft64(high, 32))
		return netip.PrefixFrom(netip.AddrFrom4([4]byte(address[:4])), int(key.Bits4))
	case key.Used && family == bpfFamilyFAMILY_IPV6:
		binary.BigEndian.PutUint64(address[:], high)
		binary.BigEndian.PutUint64(address[8:], low)
		return netip.PrefixFrom(netip.AddrFrom16(address), int(key.Bits6))
	}
	return netip.Prefix{}
}
