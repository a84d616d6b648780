package review

import (
	"slices"
	"strings"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

const ethernetHeader = 14

// Ethernet stands in for the device where there is none.
var Ethernet = loader.Device{LargestFrame: 1514, Ethernet: true}

func (v *reviewer) checkDevices(r *policy.Rule) {
	if v.link.Name == "" {
		return
	}
	for _, name := range r.Match.Device {
		if !slices.Contains(strings.Split(v.link.Name, ","), name) {
			v.add(r, nil, "rule %s matches on the device %s, but the policer is on %s: correct the name, or attach that device too", r.Name, name, v.link.Name)
			return
		}
	}
}

func (v *reviewer) checkLinkHeader(r *policy.Rule) {
	m, per, fair := &r.Match, r.Per, r.Fair.Fields
	needsTag := len(m.VLAN) > 0 || per.VLAN || fair.VLAN || deedsOf(r)&policy.MarkPCP != 0
	needsMAC := len(m.SrcMAC)+len(m.DstMAC) > 0 || per.SrcMAC || per.DstMAC || fair.SrcMAC || fair.DstMAC
	switch {
	case !v.link.Ethernet && (needsTag || needsMAC):
		v.add(r, nil, "%s needs a MAC address or a VLAN tag, and packets on %s have no Ethernet header: use IP addresses", r.Name, v.link.Name)
	case !v.link.Ethernet && r.Overhead == -ethernetHeader:
		v.add(r, nil, "the overhead of rule %s takes off an Ethernet header, which packets on %s do not have: remove it, as they cost their IP length already", r.Name, v.link.Name)
	case v.link.SkipsStackedTags && deedsOf(r)&policy.MarkPCP != 0:
		v.add(r, nil, "%s leaves frames with two VLAN tags unmarked, as tc ingress cannot rewrite them before Linux 6.12: if %s has such frames, mark on egress or in native mode", r.Name, v.link.Name)
	case v.link.VLANOffload && needsTag:
		v.add(r, nil, "%s needs the VLAN tag, which VLAN offload on %[2]s strips before XDP sees it: use --mode tc, or run ethtool -K %[2]s rxvlan off rx-vlan-stag-hw-parse off", r.Name, v.link.Name)
	}
	if v.link.ChainedBy != "" && deedsOf(r)&(policy.MarkDSCP|policy.MarkECN) != 0 {
		v.add(r, nil, "%s marks only the first of the packets that rx-gro-list on %[2]s merges into one frame: run ethtool -K %[2]s rx-gro-list off", r.Name, v.link.ChainedBy)
	}
}
