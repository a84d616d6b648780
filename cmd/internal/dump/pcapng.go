package dump

import (
	"fmt"
	"io"
	"strings"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/xdp-policer/policer/loader"
)

// Pcapng saves samples, each with a comment that gives its rule and its cause.
type Pcapng struct {
	*pcapgo.NgWriter
	hook  *loader.Device
	flags *pcapgo.NgEpbFlags
	// bareInterface is the file's interface for the packets that have no Ethernet header.
	bareInterface int
}

// NewPcapng begins a file of the packets on a hook.
func NewPcapng(w io.Writer, hook *loader.Device) (Pcapng, error) {
	device := pcapgo.NgInterface{Name: strings.ToValidUTF8(hook.Name, "?"), LinkType: layers.LinkTypeRaw, TimestampResolution: 9}
	if hook.Ethernet {
		device.LinkType = layers.LinkTypeEthernet
	}
	flags := &pcapgo.NgEpbFlags{Direction: pcapgo.NgEpbFlagDirectionInbound}
	if hook.Direction == loader.Egress {
		flags.Direction = pcapgo.NgEpbFlagDirectionOutbound
	}
	ng, err := pcapgo.NewNgWriterInterface(w, device, pcapgo.NgWriterOptions{SectionInfo: pcapgo.NgSectionInfo{Application: "policer dump"}})
	p := Pcapng{NgWriter: ng, hook: hook, flags: flags}
	// An IFB carries both kinds.
	if err == nil && hook.Kind == "ifb" {
		device.LinkType = layers.LinkTypeRaw
		p.bareInterface, err = ng.AddInterface(device)
	}
	return p, err
}

// Add saves as much of the frame as was taken.
func (p Pcapng) Add(s *loader.Sample) error {
	comment := ruleOf(s) + " " + cause(s, p.hook)
	if s.OneIn > 1 {
		comment += fmt.Sprintf(", sampled 1 in %d", s.OneIn)
	}
	info := gopacket.CaptureInfo{Timestamp: s.Time, CaptureLength: len(s.Frame), Length: s.Length}
	if !s.Ethernet {
		info.InterfaceIndex = p.bareInterface
	}
	return p.WritePacketWithOptions(info, s.Frame, pcapgo.NgPacketOptions{Comments: []string{comment}, Flags: p.flags})
}
