// Package placement says what a policer misses, or costs, because of its device and its mode.
package placement

import (
	"fmt"
	"slices"
	"strings"

	"github.com/xdp-policer/policer/loader"
)

// Notes are worth saying once, when the policer is attached.
func Notes(d loader.Device) []string {
	switch {
	case d.Mode == loader.TC && d.Fallback != "" && !lostNative(d):
		return []string{fmt.Sprintf("%s takes tc mode, not native: %s", d.Hook(), d.Fallback)}
	case d.Mode == loader.Native && d.Kind == "veth":
		return []string{"native mode on a veth turns its peer's segmentation offload off, which slows TCP; --mode tc does not"}
	}
	return nil
}

// Warnings hold for as long as the policer stays where it is.
func Warnings(d loader.Device) []string {
	var all, distinct []string
	for _, m := range d.Members() {
		all = append(all, lagWarning(m), precededWarning(m), bridgeWarning(m), modeWarning(m))
	}
	for _, warning := range append(all, modeWarning(d)) {
		if warning != "" && !slices.Contains(distinct, warning) {
			distinct = append(distinct, warning)
		}
	}
	return distinct
}

func lagWarning(d loader.Device) string {
	if !d.Lags {
		return ""
	}
	return fmt.Sprintf("the devices differ: %[1]s still has the previous policy, as a change is under way or was killed; 'policer attach %[1]s' finishes it", d.Hook())
}

// lostNative tells a fallback that the operator may be able to undo from one that the kind of device dictates.
func lostNative(d loader.Device) bool {
	return d.Fallback != "" && slices.ContainsFunc(d.Members(), func(m loader.Device) bool {
		return m.Ethernet && m.Name != "lo" && (m.Kind == "device" || m.Kind == "veth")
	})
}

func modeWarning(d loader.Device) string {
	switch {
	case d.Mode == loader.Generic:
		warning := "generic mode is slower than native, turns GRO off, and counts a frame that comes merged as one packet; --mode tc counts its segments"
		if d.Fallback != "" {
			warning += "; native mode was refused: " + d.Fallback
		}
		return warning
	case d.Mode == loader.TC && lostNative(d):
		return fmt.Sprintf("%s fell back to tc mode, which drops later than native and so at more cost: %s", d.Hook(), d.Fallback)
	case d.Mode == loader.Native && d.Kind == "tuntap":
		return "native mode on a tap counts a merged frame of up to 64 KB as one packet; --mode tc counts its segments"
	case d.Mode == loader.Native && d.Kind == "bond":
		return "in native mode on a bond, Linux never frees the program that a change replaces, nor its tables; use --mode tc, or police the bond's members"
	}
	return ""
}

func bridgeWarning(d loader.Device) string {
	if d.Kind != "bridge" {
		return ""
	}
	const few = 8
	ports, named := strings.Fields(d.Ports), ""
	if len(ports) > few+1 {
		ports = append(ports[:few], fmt.Sprintf("and %d more", len(ports)-few))
	}
	if len(ports) > 0 {
		named = ": " + strings.Join(ports, ", ")
	}
	return fmt.Sprintf("%s is a bridge, and its hooks miss what it forwards from port to port; for that, police its ports%s", d.Name, named)
}

func precededWarning(d loader.Device) string {
	if !d.Preceded {
		return ""
	}
	return fmt.Sprintf("another tool's tc program or filter runs first on %s, and what it accepts or redirects is not policed; "+
		"attaching the policer after that tool puts the policer first", d.Hook())
}
