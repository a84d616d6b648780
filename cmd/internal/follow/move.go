package follow

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/xdp-policer/policer/internal/thread"
	"github.com/xdp-policer/policer/loader"
)

// moveTo makes a device the only one that is policed for having the default route, since
// no edit would reach the others. samePolicy tells that they have the policy that it has.
func (k *keeper) moveTo(to device, samePolicy bool) error {
	direction := k.pair.direction
	prefix, err := notePrefix(direction)
	if err == nil {
		err = os.WriteFile(prefix+strconv.Itoa(to.index), nil, 0o600)
	}
	var noted []device
	if err == nil {
		noted, err = notedDevices(direction)
	}
	if err != nil {
		return fmt.Errorf("note which device has the default route: %w", err)
	}
	for _, from := range noted {
		owner := k.follower.roster.Load().owners[hookID{from.index, direction}]
		// The route may be back there already.
		if from.index == to.index || owner == k.pair {
			continue
		}
		hook := k.pair.hookOn(from.name)
		err := copyEntries(hook, k.pair.hookOn(to.name), samePolicy)
		if err == nil && owner == nil {
			err = loader.Detach(hook)
		}
		if err == nil || errors.Is(err, loader.ErrNotAttached) {
			err = os.Remove(prefix + strconv.Itoa(from.index))
		}
		if err != nil {
			return fmt.Errorf("the default route has left %s: %w", from.name, err)
		}
	}
	return nil
}

// copyEntries adds the entries of one hook's lists to the other's of the same names. Where a
// list has a file, a change of policy replaces its lasting entries, here as on any device.
func copyEntries(from, to string, samePolicy bool) error {
	old, err := loader.Open(from)
	if err != nil {
		return err
	}
	defer old.Close()
	next, err := loader.Open(to)
	if err != nil {
		return errors.New(err.Error()) // the caller takes ErrNotAttached to be about the old hook
	}
	defer next.Close()
	for _, l := range next.Policy.Lists {
		if _, unknown := old.Policy.ListIndex(l.Name); unknown != nil {
			continue
		}
		entries, err := old.ListEntries(l.Name)
		if err != nil {
			return err
		}
		if l.File != "" && !samePolicy {
			entries = slices.DeleteFunc(entries, func(e loader.ListEntry) bool { return e.ExpiresIn == 0 })
		}
		if err := loader.AddEntries(to, l.Name, entries, true); err != nil {
			return err
		}
	}
	return nil
}

// notePrefix and a device's index are the path of an empty file, by which a later run knows
// that the device was policed for having the default route. A reboot ends both note and policer.
func notePrefix(direction loader.Direction) (string, error) {
	const folder = "/run/policer/default"
	namespace, err := thread.NamespaceCookie()
	return fmt.Sprintf("%s/%d-%s-", folder, namespace, direction), errors.Join(err, os.MkdirAll(folder, 0o700))
}

// notedDevices forgets those that have gone.
func notedDevices(direction loader.Direction) (noted []device, err error) {
	prefix, err := notePrefix(direction)
	if err != nil {
		return nil, err
	}
	notes, _ := filepath.Glob(prefix + "*") // fails only for a bad pattern
	all, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	present := map[string]device{}
	for _, d := range all {
		present[strconv.Itoa(d.Index)] = device{name: d.Name, index: d.Index}
	}
	for _, note := range notes {
		if d, ok := present[strings.TrimPrefix(note, prefix)]; ok {
			noted = append(noted, d)
		} else if err := os.Remove(note); err != nil {
			return nil, err
		}
	}
	return noted, nil
}
