package hook

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Device is a network device as netlink reported it.
type Device struct {
	Name       string
	Index, MTU int
	// Kind is as in "ip link add type", with "tuntap" for a tun or tap, and "device" for hardware.
	Kind string
	// Ethernet tells that packets start with an Ethernet header.
	Ethernet bool
	// HasXDP tells that the device has an XDP program, whoever's and wherever it runs.
	HasXDP bool

	bareIP   bool
	linkType string
	// txQueues counts those that are not in use too.
	txQueues int
	// xdpMode is empty unless the device has exactly one XDP program, run by the CPU.
	xdpMode    Mode
	xdpProgram ebpf.ProgramID
}

// ErrNoDevice is matched by the error for a device that does not exist.
var ErrNoDevice = errors.New("no device")

// ByName looks a device up by its name, or by an alternative one.
func ByName(name string) (*Device, error) {
	attribute := unix.IFLA_IFNAME
	if len(name) >= unix.IFNAMSIZ {
		attribute = unix.IFLA_ALT_IFNAME
	}
	found, err := getLinks(0, linkMessage(0), nl.NewRtAttr(attribute, nl.ZeroTerminated(name)))
	// The kernel calls a name that is empty or far too long invalid, not unknown.
	if errors.Is(err, unix.ENODEV) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ERANGE) {
		return nil, fmt.Errorf("there is %w %q in this network namespace: \"ip link\" lists them", ErrNoDevice, name)
	}
	if err != nil {
		return nil, fmt.Errorf("look up device %q: %w", name, err)
	}
	return found[0], nil
}

// ByNames looks up a device or, if none has that name, each of several with commas between them.
func ByNames(names string) (found []*Device, err error) {
	whole, err := ByName(names)
	if !errors.Is(err, ErrNoDevice) || !strings.Contains(names, ",") {
		return []*Device{whole}, err
	}
	for pieces := strings.Split(names, ","); len(pieces) > 0; {
		d, taken, err := byLongestName(pieces)
		if err != nil {
			return nil, err
		}
		if pieces = pieces[taken:]; !slices.ContainsFunc(found, func(earlier *Device) bool { return earlier.Index == d.Index }) {
			found = append(found, d)
		}
	}
	return found, nil
}

// byLongestName allows for commas in a device's own name.
func byLongestName(pieces []string) (d *Device, taken int, err error) {
	for taken = min(len(pieces), unix.IFNAMSIZ); ; taken-- {
		name := strings.TrimSpace(strings.Join(pieces[:taken], ","))
		if taken > 1 && len(name) >= unix.IFNAMSIZ {
			continue
		}
		if d, err = ByName(name); taken == 1 || !errors.Is(err, ErrNoDevice) {
			return d, taken, err
		}
	}
}

// ByIndex looks a device up by its number, which a rename leaves alone.
func ByIndex(index int) (*Device, error) {
	found, err := getLinks(0, linkMessage(index))
	if errors.Is(err, unix.ENODEV) {
		return nil, fmt.Errorf("there is %w number %d any more: it was removed, or moved to another network namespace", ErrNoDevice, index)
	}
	if err != nil {
		return nil, fmt.Errorf("look up device number %d: %w", index, err)
	}
	return found[0], nil
}

// Devices lists all devices.
func Devices() ([]*Device, error) {
	found, err := getLinks(unix.NLM_F_DUMP, linkMessage(0))
	if err != nil {
		return nil, fmt.Errorf("list devices: %w", err)
	}
	return found, nil
}

// getLinks does not ask for virtual functions, as the library's lookups do: with
// some 220 of them, their details outgrow the 64 KiB that an attribute can hold.
func getLinks(flags int, parts ...nl.NetlinkRequestData) ([]*Device, error) {
	const skipStatistics = 1 << 3 // RTEXT_FILTER_SKIP_STATS; with any mask, the kernel sizes a dump for its largest device
	messages, err := request(unix.RTM_GETLINK, flags, append(parts, nl.NewRtAttr(unix.IFLA_EXT_MASK, nl.Uint32Attr(skipStatistics)))...)
	// A device came or went during the listing, which is otherwise whole.
	if err != nil && !errors.Is(err, nl.ErrDumpInterrupted) {
		return nil, err
	}
	devices := make([]*Device, len(messages))
	for i, message := range messages {
		link, err := netlink.LinkDeserialize(nil, message)
		if err != nil {
			return nil, err
		}
		devices[i] = newDevice(link, nl.DeserializeIfInfomsg(message).Type)
	}
	return devices, nil
}

var bareIPTypes = []uint16{
	unix.ARPHRD_NONE, unix.ARPHRD_PPP, unix.ARPHRD_RAWIP,
	unix.ARPHRD_TUNNEL, unix.ARPHRD_TUNNEL6, unix.ARPHRD_SIT, unix.ARPHRD_IPGRE, unix.ARPHRD_IP6GRE,
}

func newDevice(link netlink.Link, hardware uint16) *Device {
	a := link.Attrs()
	d := &Device{
		Name: a.Name, Index: a.Index, MTU: a.MTU, Kind: link.Type(), linkType: a.EncapType, txQueues: a.NumTxQueues,
		Ethernet: hardware == unix.ARPHRD_ETHER || hardware == unix.ARPHRD_LOOPBACK,
		bareIP:   slices.Contains(bareIPTypes, hardware),
	}
	if a.Xdp != nil && a.Xdp.Attached {
		d.HasXDP, d.xdpProgram = true, ebpf.ProgramID(a.Xdp.ProgId)
		d.xdpMode = map[uint32]Mode{nl.XDP_ATTACHED_DRV: Native, nl.XDP_ATTACHED_SKB: Generic}[a.Xdp.AttachMode]
	}
	return d
}

// Speed is in bits a second, or 0 where it is unknown.
func (d *Device) Speed() uint64 {
	megabits, err := new(ethtool.EthtoolCmd).CmdGet(d.Name)
	if err != nil || megabits == math.MaxUint32 || megabits == math.MaxUint16 {
		return 0
	}
	return uint64(megabits) * 1_000_000
}

// Ports names the devices that have this one as their master.
func (d *Device) Ports() ([]string, error) {
	found, err := getLinks(unix.NLM_F_DUMP, linkMessage(0), nl.NewRtAttr(unix.IFLA_MASTER, nl.Uint32Attr(uint32(d.Index))))
	names := make([]string, len(found))
	for i, port := range found {
		names[i] = port.Name
	}
	slices.Sort(names)
	return names, err
}
