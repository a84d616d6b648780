package loader

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/cilium/ebpf"
	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// A driver's reason for refusing a program comes only in an extended acknowledgement.
func init() { nl.EnableErrorMessageReporting = true }

// Device describes a network device and how its policer is attached.
type Device struct {
	Name  string
	Index int
	// Mode is empty for a device with no policer.
	Mode Mode
	// Fallback is the kernel's reason for refusing native mode, if it did.
	Fallback string
	// MaxFlows is the room of each rule that does not set its own.
	MaxFlows uint32
	// LargestFrame is the MTU plus the Ethernet header.
	LargestFrame int
	// VLANOffload tells that the device strips VLAN tags before XDP sees them.
	VLANOffload bool
	// Unconfirmed tells that the last change is to be undone in ConfirmIn.
	Unconfirmed bool
	ConfirmIn   time.Duration
}

// link is a network device as netlink reports it.
type link struct {
	name      string
	index     int
	mtu       int
	framing   string
	hasXDP    bool
	programID ebpf.ProgramID
	// mode is empty unless the device has exactly one program, run by the CPU.
	mode Mode
}

type linkFinder func() (*link, error)

func byName(name string) linkFinder {
	return func() (*link, error) {
		found, err := netlink.LinkByName(name)
		// The kernel calls a name that is empty or far too long invalid, not unknown.
		if errors.As(err, new(netlink.LinkNotFoundError)) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ERANGE) {
			return nil, fmt.Errorf("there is no device %q in this network namespace: \"ip link\" lists them", name)
		}
		if err != nil {
			return nil, fmt.Errorf("look up device %q: %w", name, err)
		}
		return newLink(found), nil
	}
}

func byIndex(index int) linkFinder {
	return func() (*link, error) {
		found, err := netlink.LinkByIndex(index)
		if err != nil {
			return nil, fmt.Errorf("look up device number %d: %w", index, err)
		}
		return newLink(found), nil
	}
}

func newLink(found netlink.Link) *link {
	a := found.Attrs()
	l := &link{name: a.Name, index: a.Index, mtu: a.MTU, framing: a.EncapType}
	if a.Xdp != nil && a.Xdp.Attached {
		l.hasXDP, l.programID = true, ebpf.ProgramID(a.Xdp.ProgId)
		l.mode = map[uint32]Mode{nl.XDP_ATTACHED_DRV: Native, nl.XDP_ATTACHED_SKB: Generic}[a.Xdp.AttachMode]
	}
	return l
}

func (l *link) checkEthernet() error {
	if l.framing == "ether" || l.framing == "loopback" {
		return nil
	}
	return fmt.Errorf("%s carries no Ethernet frames (its link type is %s): police the Ethernet device beneath it",
		l.name, l.framing)
}

func (l *link) describe(r *record) Device {
	const ethernetHeader = 14
	d := Device{
		Name: l.name, Index: l.index, Mode: l.mode, Fallback: r.fallback, MaxFlows: r.maxFlows,
		LargestFrame: l.mtu + ethernetHeader,
	}
	if tool, err := ethtool.NewEthtool(); err == nil {
		defer tool.Close()
		// A driver that cannot list its features has no offload to warn of.
		features, _ := tool.Features(l.name)
		d.VLANOffload = features["rx-vlan-hw-parse"] || features["rx-vlan-stag-hw-parse"]
	}
	if r.trial != nil {
		d.Unconfirmed, d.ConfirmIn = true, max(r.trial.left(), 0)
	}
	return d
}

// speed is in bits a second, or 0 where it is unknown.
func (l *link) speed() uint64 {
	megabits, err := new(ethtool.EthtoolCmd).CmdGet(l.name)
	if err != nil || megabits == math.MaxUint32 || megabits == math.MaxUint16 {
		return 0
	}
	return uint64(megabits) * 1_000_000
}

// replace swaps programs in one step; nil stands for none. The kernel refuses
// if the device has any program but old, so another tool's is never lost.
func (l *link) replace(old, next *ebpf.Program, mode Mode) error {
	descriptor := func(p *ebpf.Program) []byte {
		if p == nil {
			return nl.Uint32Attr(math.MaxUint32)
		}
		return nl.Uint32Attr(uint32(p.FD()))
	}
	flags := map[Mode]uint32{Native: unix.XDP_FLAGS_DRV_MODE, Generic: unix.XDP_FLAGS_SKB_MODE}[mode]
	xdp := nl.NewRtAttr(unix.IFLA_XDP|unix.NLA_F_NESTED, nil)
	xdp.AddRtAttr(unix.IFLA_XDP_FD, descriptor(next))
	xdp.AddRtAttr(unix.IFLA_XDP_EXPECTED_FD, descriptor(old))
	xdp.AddRtAttr(unix.IFLA_XDP_FLAGS, nl.Uint32Attr(flags|unix.XDP_FLAGS_REPLACE))

	device := nl.NewIfInfomsg(unix.AF_UNSPEC)
	device.Index = int32(l.index)
	request := nl.NewNetlinkRequest(unix.RTM_SETLINK, unix.NLM_F_ACK)
	request.AddData(device)
	request.AddData(xdp)
	if _, err := request.Execute(unix.NETLINK_ROUTE, 0); err != nil {
		return &attachError{device: l.name, mode: mode, cause: err}
	}
	l.mode = mode
	return nil
}

type attachError struct {
	device string
	mode   Mode
	cause  error
}

func (e *attachError) Error() string {
	message := fmt.Sprintf("the kernel refused the change to %s in %s mode: %s", e.device, e.mode, e.reason())
	// The kernel says "cannot attach" of a swap and of a detach as well.
	if strings.Contains(e.reason(), "upper device") {
		message += "; first detach the XDP program of the bridge, bond or VLAN device above it"
	}
	return message
}

func (e *attachError) Unwrap() error { return e.cause }

// reason prefers the kernel's own words to the error number's.
func (e *attachError) reason() string {
	number, words, found := strings.Cut(e.cause.Error(), ": ")
	if found {
		return words
	}
	return number
}

// isAboutMode tells a driver's refusal from those that generic mode would meet as well.
func (e *attachError) isAboutMode() bool {
	var number unix.Errno
	return errors.As(e.cause, &number) &&
		number != unix.EEXIST && number != unix.EBUSY && number != unix.EPERM && number != unix.ENODEV
}
