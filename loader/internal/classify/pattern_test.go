package classify

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/xdp-policer/policer/internal/packets"
	"github.com/xdp-policer/policer/policy"
)

// content is what a packet has besides its usual fields.
type content struct {
	ttl, ipLength, code, dnsType, mark uint32
	payload                            []byte
	payloadLength                      int
	// name is empty without a question, and else ends in a dot.
	name string
}

func (c content) fill(f *[256]uint64) {
	if c.name == "" {
		c.dnsType = packets.NoQuestion
	}
	for field, v := range map[packets.Field]uint32{
		packets.TTL: c.ttl, packets.IPLength: c.ipLength, packets.SecondDetail: c.code, packets.DNSType: c.dnsType,
		packets.Mark: c.mark, packets.Payload: uint32(c.payloadLength),
	} {
		f[field.Slot()] = uint64(v)
	}
	var payload, name [256]byte
	copy(payload[:], c.payload[:c.payloadLength])
	if c.name != "" {
		slices.Reverse(name[:copy(name[:], strings.ReplaceAll("."+strings.TrimPrefix(c.name, "."), ".", "L"))])
	}
	for i := range 32 {
		f[FirstPayloadField+i], f[FirstNameField+i] = binary.BigEndian.Uint64(payload[8*i:]), binary.BigEndian.Uint64(name[8*i:])
	}
}

func noneOrOne[T any](wanted []T, holds func(T) bool) bool {
	return len(wanted) == 0 || slices.ContainsFunc(wanted, holds)
}

func (c content) hasContent(m *policy.Match) bool {
	return noneOrOne(m.Mark, func(w policy.Mark) bool { return c.mark&w.Mask == w.Value }) &&
		noneOrOne(m.DNSZone, func(zone string) bool {
			return c.name != "" && (zone == "." || strings.HasSuffix("."+c.name, "."+zone+"."))
		}) &&
		noneOrOne(m.Payload, func(w policy.Payload) bool {
			for i := range len(w.Bytes) {
				if at := int(w.Offset) + i; at >= c.payloadLength || c.payload[at]&w.Mask[i] != w.Bytes[i] {
					return false
				}
			}
			return true
		})
}

func (d dice) payload() policy.Payload {
	value := make([]byte, pick(d, 1, 2, 3, 9, 1+d.IntN(32)))
	mask, gaps := bytes.Repeat([]byte{0xff}, len(value)), d.IntN(2) == 0
	for i := range value {
		if gaps {
			mask[i] = pick[byte](d, 0xff, 0xff, 0xf0, 0x0f, 0)
		}
		value[i] = pick[byte](d, 0, 0xff, 0xf0, 0x41) & mask[i]
	}
	return policy.Payload{Offset: uint8(pick(d, 0, 0, 1, 4, 256-len(value))), Bytes: string(value), Mask: string(mask)}
}

func (d dice) zone() string {
	labels := make([]string, pick(d, 1, 2, 2, 3, 5))
	for i := range labels {
		labels[i] = pick(d, "a", "b", "ab", "example", "anexample", strings.Repeat("z", 30))
	}
	return strings.Join(labels, ".")
}

func (d dice) mark() policy.Mark {
	mask := pick(d, math.MaxUint32, math.MaxUint32, 0xf0, 1, 1<<31, d.Uint32()|1)
	return policy.Mark{Value: pick(d, 0, 0x10, 0x11, math.MaxUint32, d.Uint32()) & mask, Mask: mask}
}

func several[T any](d dice, one func() T) (list []T) {
	for range pick(d, 1, 1, 2, 6) {
		list = append(list, one())
	}
	return list
}

func (d dice) matchWithContent(rarity int) policy.Match {
	m := d.match(4 * rarity)
	for _, give := range []func(){
		func() { m.Payload = several(d, d.payload) },
		func() { m.DNSZone = several(d, d.zone) },
		func() { m.Mark = several(d, d.mark) },
		func() {
			pick(d, func() { m.TTL = d.ranges(2, 255) }, func() { m.IPLength = d.ranges(2, 65535) }, func() { m.DNSType = d.ranges(2, 65535) })()
		},
	} {
		if d.IntN(rarity) == 0 {
			give()
		}
	}
	switch d.IntN(16) {
	case 0:
		m = policy.Match{Src: m.Src, ICMPType: m.ICMPType, ICMPNames: []string{pick(d, "time-exceeded", "redirect", "source-quench", "packet-too-big")}}
	case 1:
		m = policy.Match{ICMPType: m.ICMPType, ICMPCode: d.ranges(1, 255)}
	case 3:
		m.TCPWindow = d.ranges(2, 65535)
	case 2:
		m.DNSZone = append(m.DNSZone, ".")
	}
	return m
}

// fillContent gives a packet the content of either match, or nearly that.
func (d dice) fillContent(p *packet, a, b *policy.Match) {
	if marks := either(a.Mark, b.Mark); len(marks) > 0 {
		m := pick(d, marks...)
		p.mark = m.Value | d.Uint32()&^m.Mask ^ pick(d, 0, 0, 0, uint32(1)<<d.IntN(32))
	}
	if !p.src.IsValid() {
		return
	}
	p.ttl, p.ipLength = d.nearNumber(either(a.TTL, b.TTL), 255), d.nearNumber(either(a.IPLength, b.IPLength), 65535)
	if p.hasType() {
		p.code = d.nearNumber(either(a.ICMPCode, b.ICMPCode), 255)
	}
	if p.hasFlags() {
		p.code = d.nearNumber(either(a.TCPWindow, b.TCPWindow), 65535)
	}
	if p.fragment == 2 || p.proto != 6 && p.proto != 17 {
		return
	}
	p.payload = bytes.Repeat([]byte{pick[byte](d, 0, 0xff)}, 256)
	for _, patterns := range [][]policy.Payload{b.Payload, a.Payload} {
		if len(patterns) > 0 {
			w := pick(d, patterns...)
			for i := range len(w.Bytes) {
				p.payload[int(w.Offset)+i] = w.Bytes[i] | byte(d.Uint32())&^w.Mask[i]
			}
			p.payload[int(w.Offset)+d.IntN(len(w.Bytes))] ^= pick(d, 0, 0, 0, byte(1)<<d.IntN(8))
			p.payloadLength = pick(d, 256, 256, int(w.Offset)+len(w.Bytes)-d.IntN(2))
		}
	}
	if p.proto == 17 && d.IntN(8) > 0 {
		zone := pick(d, either(either(a.DNSZone, b.DNSZone), []string{"example"})...)
		p.name = strings.TrimRight(pick(d, "", "", "a.", "an", "b.ab.")+zone[pick(d, 0, 0, 0, 1):], ".") + "."
		p.dnsType = d.nearNumber(either(a.DNSType, b.DNSType), 65535)
	}
}

func TestRandomPatternsAgreeWithFirstMatch(t *testing.T) {
	const rounds, probes = 200, 300
	matched := 0
	for seed := range uint64(rounds) {
		d := seeded(seed)
		rarity := 1 + d.IntN(3)
		rules := each(func(d dice, _ int) policy.Match { return d.matchWithContent(rarity) })(d, 1+d.IntN(1<<d.IntN(7)))
		matched += agree(t, d, mustCompile(t, rules, pick(d, 0, 16<<10, 512<<10)), rules, probes)
	}
	if matched < rounds*probes/8 {
		t.Errorf("only %d probes met a rule", matched)
	}
}

func TestStepsHardlyGrowWithThePatterns(t *testing.T) {
	for name, c := range map[string]struct {
		match func(d dice, i int) policy.Match
		depth int
	}{
		"zones": {func(d dice, _ int) policy.Match {
			return policy.Match{DNSZone: []string{fmt.Sprintf("%x.%s", d.Uint64()>>d.IntN(40), pick(d, "com", "net", "co.uk"))}}
		}, 14},
		"payloads": {func(_ dice, i int) policy.Match {
			return policy.Match{Payload: []policy.Payload{{Offset: 4, Bytes: string([]byte{7, byte(i >> 8), byte(i)}), Mask: "\xff\xff\xff"}}}
		}, 3},
		"marks": {func(_ dice, i int) policy.Match {
			return policy.Match{Mark: []policy.Mark{{Value: uint32(i) << 4, Mask: 0xffff0}}}
		}, 2},
	} {
		d := seeded(1)
		rules := each(c.match)(d, 5000)
		table := mustCompile(t, rules, defaultSlack)
		if agree(t, d, table, rules, 300) == 0 || table.Trees != 1 || table.Depth > c.depth {
			t.Errorf("%s: %d trees of depth %d in %d bytes, want one of at most %d that probes meet", name, table.Trees, table.Depth, len(table.Data), c.depth)
		}
	}
}
