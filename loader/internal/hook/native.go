package hook

import "github.com/safchain/ethtool"

// WhyNotNative is empty unless the kind of device rules native XDP out, or makes it
// a poor choice. Its driver may still refuse.
func (d *Device) WhyNotNative() string {
	switch {
	case !d.Ethernet:
		return "its packets have no Ethernet header"
	case d.Kind == "tuntap":
		return "XDP on a tap would count a merged frame of up to 64 KB as one packet"
	case d.Kind == "bridge":
		return "a bridge has no native XDP"
	case d.Kind == "bond":
		return "with XDP on a bond, Linux never frees a program that is replaced"
	}
	return ""
}

// nativeNeeds is what drivers ask of a device before they take an XDP program, as of
// Linux 6.12 with 4 KiB pages. Some say so only in the kernel's log.
var nativeNeeds = map[string]string{
	"ena":        "an MTU of at most 3498, and at most half of its channels (ethtool -L DEV combined N)",
	"gve":        "the GQI-QPL queue format, an MTU of at most 2032, LRO off (ethtool -K DEV lro off), and at most half of its queues (ethtool -L DEV rx N tx N)",
	"hv_netvsc":  "LRO off (ethtool -K DEV lro off), and an MTU of at most 3506",
	"mlx5_core":  "LRO and hardware GRO off (ethtool -K DEV lro off rx-gro-hw off)",
	"virtio_net": "a host that lets its receive offloads be turned off, and before Linux 6.3 a smaller MTU, such as 1500",
}

// nativeRemedy is empty for a driver whose needs are not known.
func (d *Device) nativeRemedy() string {
	driver, _ := ethtool.DriverName(d.Name) // empty for a device that does not say
	if needs, known := nativeNeeds[driver]; known {
		return "; for native mode, " + driver + " needs " + needs
	}
	return ""
}
