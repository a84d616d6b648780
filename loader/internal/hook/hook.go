// Package hook puts a program where a device's packets pass, and finds it there
// again: at XDP, at tcx, or in a clsact qdisc. It acts in the network namespace of
// the calling thread, and knows nothing of what the program does.
package hook

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/features"
	"golang.org/x/sys/unix"
)

// Mode is the kind of place in which a program runs.
type Mode string

// The modes. Native and Generic take an XDP program, and are for ingress only.
const (
	Native  Mode = "native"
	Generic Mode = "generic"
	TC      Mode = "tc"
)

// Hook is one direction of a device.
type Hook struct {
	*Device
	Egress bool
}

// String is the name that an operator types.
func (h *Hook) String() string {
	if h.Egress {
		return h.Name + ":egress"
	}
	return h.Name
}

// Target is what a program must know of its place when it is built. The zero value is XDP.
type Target struct {
	TC, Egress bool
	// BareIP tells that packets start with their IP header.
	BareIP bool
	// Mixed tells that some have an Ethernet header all the same.
	Mixed bool
	// OldVLANPush tells that the outer of two tags cannot be rewritten without harm.
	OldVLANPush bool
}

// Target describes the hook to a program that is to run in a mode.
func (h *Hook) Target(mode Mode) Target {
	// An IFB sends on the frames of other devices, as those made them.
	mixed := h.Kind == "ifb" && h.Egress
	return Target{TC: mode == TC, Egress: h.Egress, BareIP: h.bareIP || mixed, Mixed: mixed, OldVLANPush: mode == TC && !h.Egress && hasOldVLANPush()}
}

// Carries says in words how the targets of two hooks can differ.
func (h *Hook) Carries() string {
	switch t := h.Target(TC); {
	case t.Mixed:
		return "the packets of other devices"
	case t.BareIP:
		return "bare IP packets"
	}
	return "Ethernet frames"
}

func hasOldVLANPush() bool {
	const mended = 6<<16 | 12<<8
	version, _ := features.LinuxVersionCode() // 0, and so old, where it is unknown
	return version < mended
}

// Slot is a place for programs on a hook. No process need stay to keep one there.
type Slot interface {
	Mode() Mode
	// Programs lists them in the order in which they run, with 0 for one that cannot
	// be the caller's. Its error matches [os.ErrNotExist] if they changed meanwhile.
	Programs() ([]ebpf.ProgramID, error)
	// Replace swaps programs in one step; nil stands for none. Other tools'
	// programs stay as they are. The kernel's refusal is a [*RefusalError].
	Replace(old, next *ebpf.Program) error
}

// Slot returns the place for a mode, or says why the hook has none.
func (h *Hook) Slot(mode Mode) (Slot, error) {
	switch {
	case !h.Ethernet && !h.bareIP:
		return nil, fmt.Errorf("%s carries neither Ethernet frames nor bare IP packets (its link type is %s), so it cannot be policed",
			h.Name, h.linkType)
	case mode == TC:
		return h.tc(), nil
	case h.Egress:
		return nil, fmt.Errorf("%s mode is XDP, which never sees what a device sends: %s needs tc mode", mode, h)
	case !h.Ethernet:
		return nil, fmt.Errorf("%s carries no Ethernet frames (its link type is %s), which %s mode needs: use tc mode",
			h.Name, h.linkType, mode)
	}
	return xdp{h, mode}, nil
}

// Slots lists the places in which a program of the caller's may be.
func (h *Hook) Slots() []Slot {
	if h.Egress || h.xdpMode == "" {
		return []Slot{h.tc()}
	}
	return []Slot{xdp{h, h.xdpMode}, h.tc()}
}

// tc prefers tcx, whose programs run before clsact's and can end a packet's way there.
func (h *Hook) tc() Slot {
	if slot := (tcx{h}); slot.exists() {
		return slot
	}
	return clsact{h}
}

// RefusalError is the kernel's answer to a change that it did not make.
type RefusalError struct {
	hook  *Hook
	mode  Mode
	cause error
	// Remedy is empty, or a clause to follow the reason.
	Remedy string
}

func refused(h *Hook, mode Mode, cause error) error {
	if cause == nil {
		return nil
	}
	return &RefusalError{hook: h, mode: mode, cause: cause}
}

func (r *RefusalError) Error() string {
	message := fmt.Sprintf("the kernel refused the change to %s in %s mode: %s", r.hook, r.mode, r.Reason())
	// The kernel says "cannot attach" of a swap and of a detach as well.
	if strings.Contains(r.Reason(), "upper device") {
		return message + "; first detach the XDP program of the bridge, bond or VLAN device above it"
	}
	return message + r.Remedy
}

func (r *RefusalError) Unwrap() error { return r.cause }

// Device is the name of the one that refused.
func (r *RefusalError) Device() string { return r.hook.Name }

// Reason prefers the kernel's own words to the error number's.
func (r *RefusalError) Reason() string {
	number, words, found := strings.Cut(r.cause.Error(), ": ")
	if found {
		return words
	}
	return number
}

// IsAboutMode tells a refusal of XDP from those that tc would meet as well.
func (r *RefusalError) IsAboutMode() bool {
	var number unix.Errno
	return errors.As(r.cause, &number) && number != unix.EPERM && number != unix.ENODEV
}
