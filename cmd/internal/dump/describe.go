package dump

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"github.com/gopacket/gopacket/layers"

	"github.com/xdp-policer/policer/cmd/internal/capture"
	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
	"github.com/xdp-policer/policer/policy/model"
)

const ethernetHeader = 14

func ruleOf(s *loader.Sample) string {
	switch {
	case s.Malformed:
		return "(malformed)"
	case s.Rule == "":
		return "(no rule)"
	}
	return s.Rule
}

// cause is the outcome, the level that refused the packet if one did, and its fate.
func cause(s *loader.Sample) string {
	fate := "pass"
	if s.Dropped {
		fate = "drop"
	} else if s.Delayed {
		fate = "delay"
	}
	switch {
	case s.Rule == "":
		return fate
	case s.RefusedBy == "":
		return s.Outcome.String() + " " + fate
	case s.RefusedBy == s.Rule:
		return fmt.Sprintf("%s %s by rule", s.Outcome, fate)
	}
	return fmt.Sprintf("%s %s by group %s", s.Outcome, fate, s.RefusedBy)
}

// headers is what a sample's frame says. Src is not valid unless it is sound IP.
type headers struct {
	src, dst netip.AddrPort
	protocol string
}

func (h headers) hasPorts() bool { return h.src.Port() != 0 || h.dst.Port() != 0 }

func headersOf(s *loader.Sample) headers {
	frame, length := s.Frame, s.Length
	if !s.Ethernet {
		header := binary.BigEndian.AppendUint16(make([]byte, ethernetHeader-2), s.EtherType)
		frame, length = slices.Concat(header, frame), length+ethernetHeader
	}
	flow, _ := model.Classify(&policy.Match{}, capture.FiveTuple, frame, length)
	if flow.Src.IsValid() {
		return headers{netip.AddrPortFrom(flow.Src.Addr(), flow.SrcPort), netip.AddrPortFrom(flow.Dst.Addr(), flow.DstPort), report.Proto(flow.Proto)}
	}
	if len(frame) < ethernetHeader {
		return headers{protocol: "runt"}
	}
	etherType := layers.EthernetType(binary.BigEndian.Uint16(frame[ethernetHeader-2:]))
	if etherType == layers.EthernetTypeARP {
		return headers{protocol: "arp"}
	}
	return headers{protocol: fmt.Sprintf("ethertype 0x%04x", uint16(etherType))}
}
