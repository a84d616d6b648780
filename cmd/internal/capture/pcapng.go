package capture

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/gopacket/gopacket/pcapgo"
)

const sectionMagic = "\x0a\x0d\x0d\x0a"

func (r *Reader) startPcapng() error {
	ng, err := pcapgo.NewNgReader(&versionMender{stream: bufio.NewReader(r.budget)}, pcapgo.NgReaderOptions{WantMixedLinkType: true})
	if err != nil {
		return err
	}
	r.mixesLinks = true
	r.read = func() (record, error) {
		data, info, options, err := ng.ZeroCopyReadPacketDataWithOptions()
		if err != nil {
			return record{}, err
		}
		device, err := ng.Interface(info.InterfaceIndex)
		if err == nil && device.TimestampResolution.Binary() {
			info.Timestamp, err = mendBinaryTime(info.Timestamp, device.TimestampResolution.Exponent())
		}
		outgoing := options.Flags != nil && options.Flags.Direction == pcapgo.NgEpbFlagDirectionOutbound
		return record{CaptureInfo: info, data: data, link: device.LinkType, outgoing: outgoing, from: origin{device.Name, info.InterfaceIndex}}, err
	}
	return nil
}

// mendBinaryTime undoes pcapgo's rounding of a tick of 2^-exponent s down to whole nanoseconds.
func mendBinaryTime(t time.Time, exponent uint8) (time.Time, error) {
	roundedTick := int64(time.Second) >> exponent
	if roundedTick == 0 {
		return t, unsupportedError(fmt.Sprintf("its clock ticks every 2^-%d s; convert the file with `editcap -F nsecpcap`", exponent))
	}
	ticks := int64(t.Nanosecond()) / roundedTick
	return time.Unix(t.Unix(), ticks*int64(time.Second)>>exponent), nil
}

// versionMender turns version 1.2 into 1.0 in each section's header. The
// specification says that they are the same, and pcapgo reads only the latter.
type versionMender struct {
	stream *bufio.Reader
	order  binary.ByteOrder
	// left is what remains of the current block.
	left uint32
}

func (m *versionMender) Read(p []byte) (int, error) {
	if m.left == 0 {
		m.beginBlock()
	}
	n, err := m.stream.Read(p[:min(uint64(len(p)), uint64(m.left))])
	m.left -= uint32(n)
	return n, err
}

// beginBlock leaves a block that is cut off or corrupt for pcapgo to find.
func (m *versionMender) beginBlock() {
	const length, byteOrder, major, minor, end = 4, 8, 12, 14, 16
	m.left = end
	head, err := m.stream.Peek(end)
	if err != nil {
		return
	}
	if string(head[:length]) == sectionMagic {
		if m.order = binary.LittleEndian; head[byteOrder] == 0x1a {
			m.order = binary.BigEndian
		}
		if m.order.Uint16(head[major:]) == 1 && m.order.Uint16(head[minor:]) == 2 {
			m.order.PutUint16(head[minor:], 0)
		}
	}
	m.left = max(m.order.Uint32(head[length:]), 1)
}
