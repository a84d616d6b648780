package follow

import (
	"errors"
	"fmt"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/loader"
)

// Linux lets no device have this name.
const defaultDevice = "default"

func isDefault(hook string) bool {
	name, _ := loader.SplitHook(hook)
	return name == defaultDevice
}

func findDevice(hook string) (loader.Device, error) {
	name, direction := loader.SplitHook(hook)
	if name == defaultDevice {
		var err error
		if name, err = deviceOfDefaultRoute(); err != nil {
			return loader.Device{}, err
		}
	}
	return loader.Lookup(name + ":" + string(direction))
}

// deviceOfDefaultRoute goes by the main table's lowest metric, and by IPv6 only if IPv4 has no such route.
func deviceOfDefaultRoute() (string, error) {
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		// A filter on the destination that names none selects the default routes.
		routes, err := netlink.RouteListFiltered(family, &netlink.Route{Type: unix.RTN_UNICAST}, netlink.RT_FILTER_DST|netlink.RT_FILTER_TYPE)
		if err != nil {
			return "", fmt.Errorf("list the routes: %w", err)
		}
		if len(routes) == 0 {
			continue
		}
		best := routes[0]
		for _, route := range routes {
			if route.Priority < best.Priority {
				best = route
			}
		}
		return deviceOf(best)
	}
	return "", errors.New("there is no default route: wait for one, or name the device")
}

func deviceOf(route netlink.Route) (string, error) {
	index := route.LinkIndex
	for _, hop := range route.MultiPath {
		if index != 0 && hop.LinkIndex != index {
			return "", errors.New("the default route leads over several devices: run one policer for each, by name")
		}
		index = hop.LinkIndex
	}
	link, err := netlink.LinkByIndex(index)
	if err != nil {
		return "", fmt.Errorf("look up the device of the default route: %w", err)
	}
	return link.Attrs().Name, nil
}
