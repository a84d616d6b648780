package compile

import (
	"cmp"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/policy"
)

// compileBanInto gives a list its table of bans even while the rule only observes, so that it keeps what is there.
func (p *Plan) compileBanInto(r *policy.Rule, c *abi.CRule) abi.CFeature {
	if r.BanInto == "" {
		return 0
	}
	list, _ := p.Record.Policy.ListIndex(r.BanInto) // the policy is valid
	p.banningLists |= 1 << list
	if address := cmp.Or(r.Per.Src, r.Per.Dst); !r.Observe {
		c.BanInto = abi.CBanTarget{
			Table: uint8(abi.CListConstantFIRST_BAN_TABLE) + uint8(list), IsDestination: uint8(when[uint32](r.Per.Dst.Used, 1)),
			Bits: [2]uint8{address.Bits4, address.Bits6},
		}
	}
	return abi.CFeatureUSES_BAN_INTO
}
