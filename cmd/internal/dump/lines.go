package dump

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/netip"

	"github.com/xdp-policer/policer/cmd/internal/traits"
	"github.com/xdp-policer/policer/loader"
)

// Lines prints a line for each sample.
type Lines struct {
	*bufio.Writer
	hook *loader.Device
}

// NewLines writes to w at each Flush.
func NewLines(w io.Writer, hook *loader.Device) Lines {
	return Lines{bufio.NewWriterSize(w, 64<<10), hook}
}

// Add prints the time, the rule, the cause, the addresses and the length.
func (l Lines) Add(s *loader.Sample) error {
	p := traits.Read(s)
	ends, segments := "", ""
	switch {
	case p.HasPorts:
		ends = fmt.Sprintf(" %s > %s", netip.AddrPortFrom(p.Src, p.SrcPort), netip.AddrPortFrom(p.Dst, p.DstPort))
	case p.Src.IsValid():
		ends = fmt.Sprintf(" %s > %s", p.Src, p.Dst)
	case s.Ethernet && len(s.Frame) >= ethernetHeader:
		ends = fmt.Sprintf(" %s > %s", net.HardwareAddr(s.Frame[6:12]), net.HardwareAddr(s.Frame[:6]))
	}
	if s.Segments > 1 {
		segments = fmt.Sprintf(" in %d segments", s.Segments)
	}
	_, err := fmt.Fprintf(l, "%s %s %s: %s%s length %d%s\n", s.Time.Format("15:04:05.000000"), ruleOf(s), cause(s, l.hook), protocolOf(p), ends, s.Length, segments)
	return err
}
