package abi

import (
	"math/bits"
)

// A slot's buckets.
const (
	Committed = CBucketIndexBUCKET_COMMITTED
	Second    = CBucketIndexBUCKET_SECOND
	Guarantee = CBucketIndexBUCKET_GUARANTEE
)

// Has reports whether the rule has a flag.
func (c *CRule) Has(flag CRuleFlag) bool { return CRuleFlag(c.Flags)&flag != 0 }

// BucketBytes is the size of one slot's buckets, which its key follows.
func (c *CRule) BucketBytes() int { return int(c.SlotBuckets) * SizeOf[CBucket]() }

// SlotBytes is the size of one slot.
func (c *CRule) SlotBytes() int { return c.BucketBytes() + int(c.KeyWords)*SizeOf[uint64]() }

// SetUnits is the size of one home or spill set.
func (c *CRule) SetUnits() uint32 {
	return uint32(SizeOf[CSet]()+int(CConstantWAYS)*c.SlotBytes()) / UnitBytes
}

// BucketUnits is the size of all its sets, in whole pairs of cache lines.
func (c *CRule) BucketUnits() uint32 {
	const shared = uint32(CConstantSHARED_SET_UNITS)
	return shared + ((c.HomeSets+c.SpillSets)*c.SetUnits()+shared-1)/shared*shared
}

// SharedSet returns the rule as if it had only its shared set, which has the guarantee too, and the flows that overflow.
func (c *CRule) SharedSet() *CRule {
	shared := *c
	shared.KeyWords, shared.SlotBuckets, shared.Ban = 0, uint8(CBucketIndexBUCKET_COUNT), 0
	return &shared
}

// MulDiv divides a*b by c. The quotient must fit.
func MulDiv(a, b, c uint64) (quotient, remainder uint64) {
	high, low := bits.Mul64(a, b)
	return bits.Div64(high, low, c)
}
