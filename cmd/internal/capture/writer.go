package capture

import (
	"io"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"
)

// snapLength is the most of an Ethernet frame that libpcap and Wireshark will read.
const snapLength = 262144

// Writer writes packets as an Ethernet pcap file.
type Writer struct{ pcap *pcapgo.Writer }

// NewWriter begins a file whose clock is fine enough for the packets of source, and
// counts nanoseconds if they are to be given other times.
func NewWriter(w io.Writer, source *Reader, retimed bool) (*Writer, error) {
	pcap := pcapgo.NewWriterNanos(w)
	if source.microseconds && !retimed {
		pcap = pcapgo.NewWriter(w)
	}
	return &Writer{pcap}, pcap.WriteFileHeader(snapLength, layers.LinkTypeEthernet)
}

// Write adds a packet, with its recorded time and its whole length.
func (w *Writer) Write(p *Packet) error {
	frame := p.Frame[:min(len(p.Frame), snapLength)]
	return w.pcap.WritePacket(gopacket.CaptureInfo{Timestamp: p.Time, CaptureLength: len(frame), Length: p.Length}, frame)
}
