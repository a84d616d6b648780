package follow

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/loader"
)

// Linux lets no device have this name.
const defaultDevice = "default"

// device is one that a pair stands for, or else the reason why there is none.
type device struct {
	name    string
	index   int
	missing string
	// For several devices, index is 0 and indexes has theirs, in a form that can be compared.
	// Those that are there are policed, and absent is about one that is not.
	indexes, absent string
}

func (d device) allIndexes() (all []int) {
	if d.indexes == "" {
		return []int{d.index}
	}
	for text := range strings.FieldsSeq(d.indexes) {
		index, _ := strconv.Atoi(text) // findDevice wrote it
		all = append(all, index)
	}
	return all
}

// findDevice takes a name, several with commas between them, or defaultDevice.
func findDevice(name string) device {
	if name == defaultDevice {
		routed, err := deviceOfDefaultRoute()
		if err != nil {
			return device{name: name, missing: err.Error()}
		}
		name = routed
	}
	found, err := loader.Lookup(name)
	var d device
	if errors.Is(err, loader.ErrNoDevice) && strings.Contains(name, ",") {
		present := slices.DeleteFunc(namesIn(name), func(one string) bool { return !exists(one) })
		if d.absent = err.Error(); len(present) > 0 {
			found, err = loader.Lookup(strings.Join(present, ","))
		}
	}
	if err != nil {
		return device{name: name, missing: err.Error()}
	}
	if d.name = found.Name; len(found.Members()) == 1 {
		d.index = found.Index
		return d
	}
	for _, m := range found.Members() {
		d.indexes += strconv.Itoa(m.Index) + " "
	}
	return d
}

func exists(name string) bool {
	_, err := loader.Lookup(name)
	return err == nil
}

// namesIn takes "eth0,eth1" apart, whether the devices are there or not.
func namesIn(name string) (names []string) {
	found, err := loader.Lookup(name)
	if err != nil || !strings.Contains(name, ",") {
		return strings.Split(strings.ReplaceAll(name, " ", ""), ",")
	}
	for _, m := range found.Members() {
		names = append(names, m.Name)
	}
	return names
}

// netWatch is a socket on which the kernel tells of changes. Listing hundreds of
// devices several times a second would keep a CPU busy.
type netWatch struct{ *nl.NetlinkSocket }

func watchNetwork(routesToo bool) (netWatch, error) {
	groups := []uint{unix.RTNLGRP_LINK}
	if routesToo {
		// IPv4 routes go with their address, and without a message of their own.
		groups = append(groups, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV6_ROUTE, unix.RTNLGRP_IPV4_IFADDR)
	}
	socket, err := nl.Subscribe(unix.NETLINK_ROUTE, groups...)
	if err != nil {
		return netWatch{}, fmt.Errorf("watch the network devices: %w", err)
	}
	return netWatch{socket}, nil
}

// changed tells whether a message has come, or been lost for want of room, since the last call.
func (w netWatch) changed() (changed bool) {
	const mostAtOnce = 10_000
	for range mostAtOnce {
		if _, err := unix.Read(w.GetFd(), make([]byte, 1)); errors.Is(err, unix.EAGAIN) {
			break
		}
		changed = true
	}
	return changed
}

// deviceOfDefaultRoute goes by the main table's lowest metric, and by IPv6 only if IPv4 has no such route.
func deviceOfDefaultRoute() (string, error) {
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		// A filter on the destination that names none selects the default routes.
		routes, err := netlink.RouteListFiltered(family, &netlink.Route{Type: unix.RTN_UNICAST}, netlink.RT_FILTER_DST|netlink.RT_FILTER_TYPE)
		if err != nil {
			return "", fmt.Errorf("list the routes: %w", err)
		}
		if len(routes) > 0 {
			return deviceOf(slices.MinFunc(routes, func(a, b netlink.Route) int { return a.Priority - b.Priority }))
		}
	}
	return "", errors.New("there is no default route: wait for one, or name the device")
}

func deviceOf(route netlink.Route) (string, error) {
	index := route.LinkIndex
	for _, hop := range route.MultiPath {
		if index != 0 && hop.LinkIndex != index {
			return "", errors.New("the default route leads over several devices: give each by its name")
		}
		index = hop.LinkIndex
	}
	link, err := netlink.LinkByIndex(index)
	if err != nil {
		return "", fmt.Errorf("look up the device of the default route: %w", err)
	}
	return link.Attrs().Name, nil
}
