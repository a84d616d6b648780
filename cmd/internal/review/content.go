package review

import (
	"slices"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/internal/packets"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

// leastIPLength is that of the shortest packet that has all that a match reads behind a UDP header.
func leastIPLength(m *policy.Match) uint32 {
	const ipv4Header, udpHeader, shortestQuestion = 20, 8, 17
	if !packets.ReadsPayload(m) {
		return ipv4Header
	}
	payload := 0
	for i, p := range m.Payload {
		if end := int(p.Offset) + len(p.Bytes); i == 0 || end < payload {
			payload = end
		}
	}
	if packets.ReadsDNS(m) {
		payload = max(payload, shortestQuestion)
	}
	return uint32(ipv4Header + udpHeader + payload)
}

func (v *reviewer) checkIPLengths(r *policy.Rule) {
	least := leastIPLength(&r.Match)
	if i := slices.IndexFunc(r.Match.IPLength, func(l policy.Range) bool { return l.Last < least }); i >= 0 {
		v.add(r, nil, "ip-length %s of rule %s never matches, because its packets have at least %d bytes with their headers: raise it, and write 1500 for 1,500",
			report.Setting(&policy.Rule{Match: policy.Match{IPLength: r.Match.IPLength[i : i+1]}}, "ip-length"), r.Name, least)
	}
}

func (v *reviewer) checkMark(r *policy.Rule) {
	if v.link.Direction == loader.Ingress && packets.NeedsMark(r) {
		v.add(r, nil, "%s needs the firewall mark, but ingress comes before nftables, so only an earlier tc filter can have set one: "+
			"put it on the egress of the device that the packets leave by", r.Name)
	}
}
