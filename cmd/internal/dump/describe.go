package dump

import (
	"encoding/binary"
	"fmt"

	"github.com/gopacket/gopacket/layers"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/cmd/internal/traits"
	"github.com/xdp-policer/policer/loader"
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
func cause(s *loader.Sample, on *loader.Device) string {
	fate := "pass"
	if s.Dropped {
		fate = "drop"
	} else if s.Delayed {
		fate = "delay"
	}
	if on.Observing && fate != "pass" {
		fate = "would-" + fate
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

// protocolOf names an IP packet's protocol, or else the kind of frame.
func protocolOf(p *traits.Packet) string {
	if p.Src.IsValid() {
		return report.Proto(p.Proto)
	}
	if len(p.Frame) < ethernetHeader {
		return "runt"
	}
	etherType := layers.EthernetType(binary.BigEndian.Uint16(p.Frame[ethernetHeader-2:]))
	if etherType == layers.EthernetTypeARP {
		return "arp"
	}
	return fmt.Sprintf("ethertype 0x%04x", uint16(etherType))
}
