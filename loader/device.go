package loader

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/xdp-policer/policer/loader/internal/hook"
	"github.com/xdp-policer/policer/loader/internal/record"
	"github.com/xdp-policer/policer/policy"
)

// Direction tells a device's two hooks apart. Each has a policy of its own.
type Direction string

// The directions.
const (
	// Ingress is what a device receives.
	Ingress Direction = "ingress"
	// Egress is what a device sends.
	Egress Direction = "egress"
)

// SplitHook takes "eth0", "eth0:ingress" or "eth0:egress" apart.
func SplitHook(name string) (device string, direction Direction) {
	if at := strings.LastIndexByte(name, ':'); at >= 0 {
		if direction = Direction(strings.ToLower(name[at+1:])); direction == Ingress || direction == Egress {
			return name[:at], direction
		}
	}
	return name, Ingress
}

// Device describes a hook of a network device, and how its policer is attached.
type Device struct {
	Name  string
	Index int
	// Mode is empty for a device with no policer.
	Mode Mode
	// Fallback is the reason why Auto did not take native mode on ingress, if it did not.
	Fallback string
	// MaxFlows is the room of each rule that does not set its own.
	MaxFlows uint32
	// LargestFrame is the MTU plus the Ethernet header, if there is one.
	LargestFrame int
	// VLANOffload tells that the device strips VLAN tags before the policer sees them.
	VLANOffload bool
	// Observing tells that the policy is metered and counted, but not enforced.
	Observing bool
	// Unconfirmed tells that the last change is to be undone in ConfirmIn.
	Unconfirmed bool
	ConfirmIn   time.Duration

	Direction Direction
	// Kind is as in "ip link add type", with "tuntap" for a tun or tap, and "device" for hardware.
	Kind string
	// Ethernet tells that packets have an Ethernet header.
	Ethernet bool
	// Ports names a bridge's ports, with spaces between them.
	Ports string
	// Preceded tells that another tool's tc program or filter runs before the policer.
	Preceded bool
	// SkipsStackedTags tells that pcp leaves a frame with two VLAN tags unmarked.
	SkipsStackedTags bool
	Shaping          Shaping
	// ChainedBy names a device with rx-gro-list on, of whose merged frames dscp and ecn mark only
	// the first segment. It is set for a policy that marks, and only a [Change] looks beyond this device.
	ChainedBy string
}

// Hook is the name that this package's functions take: "eth0", or "eth0:egress".
func (d Device) Hook() string {
	if d.Direction == Egress {
		return d.Name + ":" + string(Egress)
	}
	return d.Name
}

// Lookup describes a hook as it is without a policer. It needs no privileges.
func Lookup(device string) (Device, error) {
	h, err := byName(device)()
	if err != nil {
		return Device{}, err
	}
	return (&site{hook: h}).describe(&record.Record{}), nil
}

// ErrNoDevice is matched by the error for a device that does not exist.
var ErrNoDevice = hook.ErrNoDevice

type hookFinder func() (*hook.Hook, error)

func byName(name string) hookFinder {
	return func() (*hook.Hook, error) {
		device, direction := SplitHook(name)
		found, err := hook.ByName(device)
		if errors.Is(err, hook.ErrNoDevice) && strings.Contains(device, ":") {
			err = fmt.Errorf("%w; after a colon comes ingress or egress", err)
		}
		return &hook.Hook{Device: found, Egress: direction == Egress}, err
	}
}

func byIndex(index int, egress bool) hookFinder {
	return func() (*hook.Hook, error) {
		found, err := hook.ByIndex(index)
		return &hook.Hook{Device: found, Egress: egress}, err
	}
}

func (s *site) describe(r *record.Record) Device {
	h := s.hook
	d := Device{
		Name: h.Name, Index: h.Index, Direction: Ingress, Kind: h.Kind, Ethernet: h.Ethernet,
		Fallback: r.Fallback, MaxFlows: r.MaxFlows, LargestFrame: h.MTU, Preceded: s.preceded,
	}
	if h.Egress {
		d.Direction = Egress
	}
	if h.Ethernet {
		const ethernetHeader = 14
		d.LargestFrame += ethernetHeader
	}
	if s.current != nil {
		d.Mode = Mode(s.slot.Mode())
	}
	d.VLANOffload = s.slot != nil && s.slot.Mode() != hook.TC && h.StripsVLANTags()
	d.SkipsStackedTags = s.slot != nil && h.Target(s.slot.Mode()).OldVLANPush
	if d.Mode == TC && !h.Egress && marksIP(r.Policy) && h.ChainsSegments() {
		d.ChainedBy = h.Name
	}
	if h.Kind == "bridge" {
		ports, _ := h.Ports() // only for advice, and a change may already be in force
		d.Ports = strings.Join(ports, " ")
	}
	d.Shaping = s.describeShaping(r.Policy)
	d.Observing = r.Policy != nil && r.Policy.Observe
	if r.Trial != nil {
		d.Unconfirmed, d.ConfirmIn = true, max(timeLeft(r.Trial), 0)
	}
	return d
}

// describe also asks the devices that may forward to the hook, which is too slow for a reader of many.
func (w *writer) describe(r *record.Record) Device {
	d := w.site.describe(r)
	isFromTheWire := !w.hook.Egress && d.Kind == "device"
	if d.Mode != TC || d.ChainedBy != "" || isFromTheWire || !marksIP(r.Policy) {
		return d
	}
	others, _ := hook.Devices() // only for advice, and a change may already be in force
	if at := slices.IndexFunc(others, (*hook.Device).ChainsSegments); at >= 0 {
		d.ChainedBy = others[at].Name
	}
	return d
}

func marksIP(p *policy.Policy) bool {
	return p != nil && slices.ContainsFunc(p.Rules, func(r policy.Rule) bool {
		return (r.Conform.Do|r.Exceed.Do|r.Violate.Do)&(policy.MarkDSCP|policy.MarkECN) != 0
	})
}
