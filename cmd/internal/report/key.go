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
	if f.Src.IsValid() {
		text = cidr.Append(append(text, " src "...), f.Src)
	} else if !f.Dst.IsValid() && (per.Src.Used || per.Dst.Used) {
		text = append(text, " (not IP)"...)
	}
	if per.SrcPort {
		text = strconv.AppendUint(append(text, " sport "...), uint64(f.SrcPort), 10)
	}
	if f.Dst.IsValid() {
		text = cidr.Append(append(text, " dst "...), f.Dst)
	}
	if per.DstPort {
		text = strconv.AppendUint(append(text, " dport "...), uint64(f.DstPort), 10)
	}
	if per.Proto {
		text = append(append(text, " proto "...), Proto(f.Proto)...)
	}
	if per.VLAN {
		text = strconv.AppendUint(append(text, " vlan "...), uint64(f.VLAN), 10)
	}
	if per.SrcMAC {
		text = append(text, " src-mac "+f.SrcMAC.String()...)
	}
	if per.DstMAC {
		text = append(text, " dst-mac "+f.DstMAC.String()...)
	}
	if per.TTL {
		text = strconv.AppendUint(append(text, " ttl "...), uint64(f.TTL), 10)
	}
	if per.IPLength {
		text = strconv.AppendUint(append(text, " ip-length "...), uint64(f.IPLength), 10)
	}
	if per.Mark {
		text = strconv.AppendUint(append(text, " mark 0x"...), uint64(f.Mark), 16)
	}
	if len(text) == 0 {
		return "(all)"
	}
	return string(text[1:])
}
