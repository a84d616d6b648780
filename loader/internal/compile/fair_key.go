package compile

import (
	"slices"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/policy"
)

// appendSenderWords adds to the table the keys of each rule that shares among senders.
func (p *Plan) appendSenderWords(table []byte) []byte {
	offsets := map[policy.Fairness]uint32{}
	for i, rule := range p.entries {
		if !sharesAmongSenders(rule) {
			continue
		}
		if _, known := offsets[rule.Fair]; !known {
			offsets[rule.Fair] = uint32(len(table))
			for _, word := range senderWords(rule.Fair) {
				table = append(table, abi.BytesOf(&word)...)
			}
		}
		p.Rules[i].Fair.Words = offsets[rule.Fair]
	}
	return table
}

// senderKey is the words that tell one kind of sender from another.
type senderKey []abi.CSenderWord

// senderWords has the keys that are no address first. They have few values, so their
// cells are in cache, and one of them alone is often enough to refuse a packet.
func senderWords(f policy.Fairness) (words []abi.CSenderWord) {
	sport, dport, proto := lowBits(abi.CFieldFIELD_SPORT, 16), lowBits(abi.CFieldFIELD_DPORT, 16), lowBits(abi.CFieldFIELD_KIND, 8)
	keys := slices.Concat(addressKeys(abi.CFieldFIELD_SRC_HIGH, f.Fields.Src), addressKeys(abi.CFieldFIELD_DST_HIGH, f.Fields.Dst))
	if f.Flow {
		whole := policy.AddressKey{Bits4: 32, Bits6: 128}
		flow := slices.Concat(addressKey(abi.CFieldFIELD_SRC_HIGH, whole), addressKey(abi.CFieldFIELD_DST_HIGH, whole), sport, dport, proto)
		keys = append(keys, flow.within(0))
	}
	const macBits = 48
	if f.Fields.SrcMAC {
		keys = append(keys, lowBits(abi.CFieldFIELD_SRC_MAC, macBits).within(0))
	}
	if f.Fields.DstMAC {
		keys = append(keys, lowBits(abi.CFieldFIELD_DST_MAC, macBits).within(0))
	}
	addresses := uint8(len(keys))
	for i, used := range []bool{f.Fields.SrcPort, f.Fields.DstPort, f.Fields.Proto, f.Fields.VLAN, f.Fields.TTL, f.Fields.IPLength, f.Fields.Mark} {
		if used {
			keys = slices.Insert(keys, 0, []senderKey{sport, dport, proto, lowBits(abi.CFieldFIELD_VLAN, 12),
				lowBits(abi.CFieldFIELD_TTL, 8), lowBits(abi.CFieldFIELD_IP_LENGTH, 16), lowBits(abi.CFieldFIELD_MARK, 32)}[i])
		}
	}
	var source [abi.CFairConstantSOURCE_WORDS]abi.CSenderWord
	copy(source[:], addressKey(abi.CFieldFIELD_SRC_HIGH, f.Fields.Src).joined())
	words = source[:]
	for _, key := range keys {
		words = append(words, key.joined()...)
	}
	words[0].Addresses = addresses
	words[len(words)-1].Flags |= uint8(abi.CFairConstantWORD_IS_LAST)
	return words
}

func (k senderKey) joined() senderKey {
	k = slices.Clone(k)
	for i := range k[1:] {
		k[i].Flags = uint8(abi.CFairConstantWORD_GOES_ON)
	}
	return k
}

// within marks a key as an address, which lies in so many networks that are keys too.
func (k senderKey) within(networks int) senderKey {
	k[len(k)-1].Networks = uint8(1 + networks)
	return k
}

func addressKeys(high abi.CField, key policy.AddressKey) (keys []senderKey) {
	networks := networksOf(key)
	for i, network := range networks {
		keys = append(keys, addressKey(high, network).within(len(networks)-1-i))
	}
	return keys
}

// networksOf returns an address key, and those of the usual networks that are wider.
func networksOf(key policy.AddressKey) (networks []policy.AddressKey) {
	for _, most := range [...]struct{ ipv4, ipv6 uint8 }{{32, 128}, {32, 64}, {24, 48}, {16, 32}} {
		network := policy.AddressKey{Bits4: min(key.Bits4, most.ipv4), Bits6: min(key.Bits6, most.ipv6)}
		if key.Used && (networks == nil || network != networks[len(networks)-1]) {
			networks = append(networks, network)
		}
	}
	return networks
}

func addressKey(high abi.CField, key policy.AddressKey) senderKey {
	salt := uint16(high) << 12
	words := senderKey{{
		Field: uint8(high), Mask: [2]uint64{topBits(key.Bits4) >> 32, topBits(key.Bits6)},
		Salt: [2]uint16{salt | uint16(key.Bits4), salt | 1<<8 | uint16(key.Bits6)},
	}}
	if key.Bits6 > 64 {
		words = append(words, abi.CSenderWord{Field: uint8(high + 1), Mask: [2]uint64{0, topBits(key.Bits6 - 64)}})
	}
	return words
}

func lowBits(field abi.CField, bits uint8) senderKey {
	mask, salt := uint64(1)<<bits-1, uint16(field)<<12
	return senderKey{{Field: uint8(field), Mask: [2]uint64{mask, mask}, Salt: [2]uint16{salt, salt}}}
}
