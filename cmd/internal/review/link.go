package review

import "github.com/xdp-policer/policer/policy"

// Link is what the warnings need to know about a device.
type Link struct {
	Name         string
	LargestFrame int
	VLANOffload  bool
}

// Ethernet stands in for the device where there is none.
var Ethernet = Link{LargestFrame: 1514}

func (v *reviewer) checkTags(r *policy.Rule) {
	if v.link.VLANOffload && (len(r.Match.VLAN) > 0 || r.Per.VLAN || r.Fair.Fields.VLAN || deedsOf(r)&policy.MarkPCP != 0) {
		v.add(r, nil, "%s needs the VLAN tag, which VLAN offload on %[2]s strips before XDP sees it: use --mode tc, or run ethtool -K %[2]s rxvlan off rx-vlan-stag-hw-parse off", r.Name, v.link.Name)
	}
}
