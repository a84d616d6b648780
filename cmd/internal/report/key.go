package report

import (
	"strconv"
	"sync"

	"github.com/xdp-policer/policer/internal/cidr"
	"github.com/xdp-policer/policer/policy"
	"github.com/xdp-policer/policer/policy/model"
)

var protoNames = sync.OnceValue(func() (names [256]string) {
	for p := range uint32(len(names)) {
		names[p] = Setting(&policy.Rule{Match: policy.Match{Proto: []policy.Range{{First: p, Last: p}}}}, "proto")
	}
	return names
})

// Proto names an IP protocol as a policy does.
func Proto(number uint8) string { return protoNames()[number] }

// Key names a flow by the fields of its rule's key: "src 192.0.2.9 dport 53".
func Key(per policy.FlowKey, f model.Flow) string {
	text := make([]byte, 0, 160)
	number := func(used bool, label string, n uint32, base int) {
		if used {
			text = strconv.AppendUint(append(text, label...), uint64(n), base)
		}
	}
	if f.Src.IsValid() {
		text = cidr.Append(append(text, " src "...), f.Src)
	} else if !f.Dst.IsValid() && (per.Src.Used || per.Dst.Used) {
		text = append(text, " (not IP)"...)
	}
	number(per.SrcPort, " sport ", uint32(f.SrcPort), 10)
	if f.Dst.IsValid() {
		text = cidr.Append(append(text, " dst "...), f.Dst)
	}
	number(per.DstPort, " dport ", uint32(f.DstPort), 10)
	if per.Proto {
		text = append(append(text, " proto "...), Proto(f.Proto)...)
	}
	number(per.VLAN, " vlan ", uint32(f.VLAN), 10)
	if per.SrcMAC {
		text = append(text, " src-mac "+f.SrcMAC.String()...)
	}
	if per.DstMAC {
		text = append(text, " dst-mac "+f.DstMAC.String()...)
	}
	number(per.TTL, " ttl ", uint32(f.TTL), 10)
	number(per.IPLength, " ip-length ", uint32(f.IPLength), 10)
	number(per.Mark, " mark 0x", f.Mark, 16)
	if len(text) == 0 {
		return "(all)"
	}
	return string(text[1:])
}
