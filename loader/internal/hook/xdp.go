package hook

import (
	"math"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// xdp holds one program.
type xdp struct {
	hook *Hook
	mode Mode
}

func (s xdp) Mode() Mode { return s.mode }

func (s xdp) Programs() ([]ebpf.ProgramID, error) {
	if s.hook.xdpMode != s.mode {
		return nil, nil
	}
	return []ebpf.ProgramID{s.hook.xdpProgram}, nil
}

// Replace is refused if the device has any program but old, so another tool's is never lost.
func (s xdp) Replace(old, next *ebpf.Program) error {
	descriptor := func(p *ebpf.Program) []byte {
		if p == nil {
			return nl.Uint32Attr(math.MaxUint32)
		}
		return nl.Uint32Attr(uint32(p.FD()))
	}
	flags := map[Mode]uint32{Native: unix.XDP_FLAGS_DRV_MODE, Generic: unix.XDP_FLAGS_SKB_MODE}[s.mode]
	change := nl.NewRtAttr(unix.IFLA_XDP|unix.NLA_F_NESTED, nil)
	change.AddRtAttr(unix.IFLA_XDP_FD, descriptor(next))
	change.AddRtAttr(unix.IFLA_XDP_EXPECTED_FD, descriptor(old))
	change.AddRtAttr(unix.IFLA_XDP_FLAGS, nl.Uint32Attr(flags|unix.XDP_FLAGS_REPLACE))
	_, err := request(unix.RTM_SETLINK, unix.NLM_F_ACK, linkMessage(s.hook.Index), change)
	if err != nil && old == nil && s.mode == Native {
		return &RefusalError{hook: s.hook, mode: s.mode, cause: err, Remedy: s.hook.nativeRemedy()}
	}
	return refused(s.hook, s.mode, err)
}
