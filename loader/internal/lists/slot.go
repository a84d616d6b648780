package lists

import (
	"cmp"
	"math"
	"net/netip"
	"sync/atomic"

	"github.com/xdp-policer/policer/internal/packets"
	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/policy"
)

// Entry is a prefix in a list.
type Entry struct {
	Prefix netip.Prefix
	// Until is when it ends, in nanoseconds on the program's clock, or 0 for an entry that lasts.
	Until uint64
}

// A length numbers the prefix lengths of both families, from 1.
type length uint8

const (
	firstIPv4  = length(abi.CListConstantFIRST_IPV4LENGTH)
	firstIPv6  = length(abi.CListConstantFIRST_IPV6LENGTH)
	lastLength = firstIPv6 + 128
)

func lengthOf(is6 bool, bits int) length {
	if is6 {
		return firstIPv6 + length(bits)
	}
	return firstIPv4 + length(bits)
}

// family is 0 for IPv4, and 1 for IPv6.
func (l length) family() int {
	if l >= firstIPv6 {
		return 1
	}
	return 0
}

func (l length) first() length { return [...]length{firstIPv4, firstIPv6}[l.family()] }

func (l length) bits() int { return int(l - l.first()) }

func (l length) isHost() bool { return l == firstIPv6-1 || l == lastLength }

// masks select the bits of the prefix in the two halves of an address.
func (l length) masks() (high, low uint64) {
	if l.family() == 0 {
		return uint64(^uint32(math.MaxUint32 >> l.bits())), 0
	}
	return ^(uint64(math.MaxUint64) >> l.bits()), ^(uint64(math.MaxUint64) >> max(l.bits()-64, 0))
}

// key is a prefix as the program sees it. IPv4 is in the lower half of high.
type key struct {
	high, low uint64
	length    length
}

func keyOf(p netip.Prefix) key {
	a := packets.PointOf(p.Addr())
	return key{a.High, a.Low, lengthOf(!p.Addr().Is4(), p.Bits())}
}

func (k key) prefix() netip.Prefix {
	family := [...]policy.Family{policy.IPv4, policy.IPv6}[k.length.family()]
	return netip.PrefixFrom(packets.Point{High: k.high, Low: k.low}.Addr(family), k.length.bits())
}

// compare gives the order of [netip.Prefix.Compare].
func (k key) compare(other key) int {
	if order := cmp.Compare(k.high, other.high); order != 0 && k.length.family() == other.length.family() {
		return order
	}
	return cmp.Or(k.length.family()-other.length.family(), cmp.Compare(k.low, other.low), cmp.Compare(k.length, other.length))
}

// hash is hash_prefix of the program.
func (k key) hash(seed uint64) uint64 {
	const multiplier = 0x9e3779b97f4a7c15
	x := (k.high ^ seed) * multiplier
	x = (x ^ x>>32 ^ k.low + uint64(k.length)) * multiplier
	return (x ^ x>>32) * multiplier
}

// An end is a time in microseconds.
type end uint64

const (
	endShift  = uint(abi.CListConstantSTATE_END_SHIFT)
	listShift = uint(abi.CListConstantSTATE_LIST_SHIFT)

	never = end(math.MaxUint64 >> endShift)
)

// endOf rounds up, so that no entry ends early.
func endOf(until uint64) end {
	if until == 0 {
		return never
	}
	return min(end((until-1)/1000+1), never-1)
}

func (e end) until() uint64 {
	if e == never {
		return 0
	}
	return uint64(e) * 1000
}

func (e end) isLive(now uint64) bool { return e > end(now/1000) }

// item is the contents of a slot.
type item struct {
	key
	list int
	end  end
}

func itemOf(list int, e Entry) item { return item{keyOf(e.Prefix), list, endOf(e.Until)} }

func (it item) entry() Entry { return Entry{it.prefix(), it.end.until()} }

func (it item) lasts() bool { return it.end == never }

// isSameAs ignores the time. A prefix can be in a list twice: to last, and for a time.
func (it item) isSameAs(other item) bool {
	return it.key == other.key && it.list == other.list && it.lasts() == other.lasts()
}

func (it item) state() uint64 {
	return uint64(it.end)<<endShift | uint64(it.list)<<listShift | uint64(it.length)
}

// read reports false for a slot that was never used, or that the program is just writing.
func read(s *abi.CListSlot) (item, bool) {
	state := atomic.LoadUint64(&s.State)
	k := key{atomic.LoadUint64(&s.High), atomic.LoadUint64(&s.Low), length(state)}
	it := item{k, int(state >> listShift % uint64(abi.CListConstantMAX_LISTS)), end(state >> endShift)}
	if atomic.LoadUint64(&s.State) != state {
		return read(s)
	}
	return it, k.length >= firstIPv4 && k.length <= lastLength
}
