package loader

import (
	"github.com/xdp-policer/policer/internal/packets"
	"github.com/xdp-policer/policer/loader/internal/hook"
	"github.com/xdp-policer/policer/loader/internal/record"
	"github.com/xdp-policer/policer/policy"
)

// firstToNeedMark returns a rule or group that only the tc program can enforce, or nil.
func firstToNeedMark(p *policy.Policy) *policy.Rule {
	for _, r := range record.Entries(p) {
		if packets.NeedsMark(r) {
			return r
		}
	}
	return nil
}

func (w *writer) checkMark(p *policy.Policy) error {
	if r := firstToNeedMark(p); r != nil && w.slot.Mode() != hook.TC {
		return invalidf("%s needs the firewall mark, which only tc mode sees, and not %s mode: put it on %s:egress, where nftables has set the mark, "+
			"or attach %[3]s with --mode tc", r.Name, w.slot.Mode(), w.hook.Name)
	}
	return nil
}
