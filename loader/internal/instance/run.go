package instance

import (
	"encoding/binary"
	"fmt"

	"github.com/cilium/ebpf"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/policy/model"
)

const ethernetHeader = 14

// padded gives the kernel, which runs no frame shorter than an Ethernet header, one
// that is as malformed: IPv4 with no header.
func padded(frame []byte) []byte {
	if len(frame) >= ethernetHeader {
		return frame
	}
	return []byte{12: 0x08, 13: 0x00}
}

// RunOnXDP gives one frame to an XDP program on a supplied clock. It marks the
// frame in place, and leaves the decision in the probe.
func (in *Instance) RunOnXDP(frame model.Frame, probe *abi.CProbe) (dropped bool, err error) {
	// The longest chain of headers that the parser follows ends well before this.
	const mostRead = 20 << 10
	const drop, pass = 1, 2
	bytes := padded(frame.Data[:min(len(frame.Data), mostRead)])
	before := abi.BytesOf(probe)
	data := append(append(make([]byte, 0, len(before)+len(bytes)), before...), bytes...)
	// This is struct xdp_md. What lies before Data is the frame's metadata.
	context := struct{ Data, DataEnd, _, _, _, _ uint32 }{Data: uint32(len(before)), DataEnd: uint32(len(data))}
	dropped, err = in.run(&ebpf.RunOptions{Data: data, DataOut: data, Context: context}, drop, pass)
	copy(bytes, data[copy(before, data):])
	return dropped, err
}

// socketBuffer is struct __sk_buff.
type socketBuffer struct {
	_           [8]byte
	Mark        uint32
	_           [36]byte
	Control     abi.CProbe
	_           [108]byte
	SegmentSize uint32
	_           [12]byte
}

var leastLength = map[string]int{"\x08\x00": ethernetHeader + 20, "\x86\xdd": ethernetHeader + 40}

// RunOnTC is RunOnXDP for a tc program. A bare frame gets an Ethernet header, from
// which the kernel learns its protocol, and which the program skips as a tunnel's.
func (in *Instance) RunOnTC(frame model.Frame, probe *abi.CProbe) (dropped bool, err error) {
	// The kernel gives a test frame one page, less its own overhead.
	const mostRead = 3400
	const drop, pass = 2, ^uint32(0)
	var link []byte
	bytes := frame.Data[:min(len(frame.Data), mostRead)]
	if frame.EtherType == 0 {
		bytes = padded(bytes)
	} else {
		link = binary.BigEndian.AppendUint16(make([]byte, ethernetHeader-2), frame.EtherType)
		probe.Value += ethernetHeader
	}
	data := append(append(make([]byte, 0, len(link)+len(bytes)), link...), bytes...)
	// Recent kernels run no IP packet that ends within its header. One of version 0 is as malformed.
	if least := leastLength[string(data[ethernetHeader-2:ethernetHeader])]; len(data) < least {
		data, bytes = append(data[:ethernetHeader], make([]byte, least)...), nil
	}
	context := socketBuffer{Mark: frame.Mark, Control: *probe, SegmentSize: uint32(frame.SegmentSize)}
	memory := abi.BytesOf(&context)
	dropped, err = in.run(&ebpf.RunOptions{Data: data, DataOut: data, Context: memory, ContextOut: memory}, drop, pass)
	copy(bytes, data[len(link):])
	*probe = context.Control
	return dropped, err
}

func (in *Instance) run(o *ebpf.RunOptions, drop, pass uint32) (dropped bool, err error) {
	action, err := in.Program.Run(o)
	if err != nil {
		return false, fmt.Errorf("run the program: %w", err)
	}
	if action != drop && action != pass {
		return false, fmt.Errorf("the program returned %d", action)
	}
	return action == drop, nil
}
