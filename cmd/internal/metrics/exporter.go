// Package metrics serves the policers' counters and settings to Prometheus.
package metrics

import (
	"bufio"
	"encoding/hex"
	"errors"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/xdp-policer/policer/cmd/internal/status"
	"github.com/xdp-policer/policer/loader"
)

// Rules chooses the rules that get series. Groups always do.
type Rules string

// The choices. The zero value is AllRules.
const (
	AllRules Rules = "all"
	// ActiveRules are those that have seen a packet.
	ActiveRules Rules = "active"
	NoRules     Rules = "none"
)

// Exporter reads the kernel afresh for each scrape, so no swap can leave it stale.
type Exporter struct {
	// Expected hooks are reported even without a policer.
	Expected []string
	// Files, if not nil, names more at each scrape.
	Files func() []File
	// OnlyExpected leaves the other hooks out.
	OnlyExpected bool
	Rules        Rules
	// Failed is told of each hook that cannot be read.
	Failed func(error)

	devices func() ([]string, error)
	read    func(hook string, take func(*status.Status)) error
}

func (e *Exporter) gather(files []File) ([]*hook, error) {
	policed, err := e.devices()
	if err != nil {
		return nil, err
	}
	var expected []string
	for _, name := range e.Expected {
		device, direction := loader.SplitHook(name)
		expected = append(expected, loader.Device{Name: device, Direction: direction}.Hook())
	}
	for _, f := range files {
		if !f.Vacant {
			expected = append(expected, f.Hook)
		}
	}
	// A policer on several devices is reported once, whichever of them are expected.
	for _, name := range policed {
		if members := membersOf(name); len(members) > 1 {
			for i := range expected {
				if !slices.ContainsFunc(membersOf(expected[i]), func(m string) bool { return !slices.Contains(members, m) }) {
					expected[i] = name
				}
			}
		}
	}
	if e.OnlyExpected {
		policed = slices.DeleteFunc(policed, func(name string) bool { return !slices.Contains(expected, name) })
	}
	var hooks []*hook
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(policed, expected)))) {
		h := &hook{labels: labelsOf(name), rules: e.Rules, attached: slices.Contains(policed, name)}
		if h.attached {
			e.readInto(h, name)
		}
		if h.attached || slices.Contains(expected, name) {
			hooks = append(hooks, h)
		}
	}
	return hooks, nil
}

// membersOf lists the hooks in a name such as "eth0,eth1:egress".
func membersOf(hook string) (members []string) {
	if !strings.Contains(hook, ",") {
		return []string{hook}
	}
	found, err := loader.Lookup(hook)
	if err != nil {
		return []string{hook}
	}
	for _, m := range found.Members() {
		members = append(members, m.Hook())
	}
	return members
}

func (e *Exporter) readInto(h *hook, name string) {
	switch err := e.read(name, h.add); {
	case errors.Is(err, loader.ErrNotAttached):
		h.attached = false
	case err != nil:
		e.Failed(err)
	default:
		h.isRead = true
	}
}

// labelsOf gives a device's name in hex digits if it is not UTF-8, as labels must
// be. No device's name has a colon, so the two forms cannot collide.
func labelsOf(hook string) []label {
	device, direction := loader.SplitHook(hook)
	if !utf8.ValidString(device) {
		device = "hex:" + hex.EncodeToString([]byte(device))
	}
	return []label{{"direction", string(direction)}, {"interface", device}}
}

// write keeps each family's samples together, as the format demands.
func write(w io.Writer, hooks []*hook, files []File) error {
	s := &sink{out: bufio.NewWriterSize(w, 64<<10)}
	each := func(families []family, wanted func(*hook) bool) {
		for _, f := range families {
			s.begin(f)
			for _, h := range hooks {
				if s.common = h.labels; wanted(h) {
					f.samples(s, h)
				}
			}
		}
	}
	each(presenceFamilies, func(*hook) bool { return true })
	each(slices.Concat(policerFamilies, ruleFamilies(), groupFamilies()), func(h *hook) bool { return h.isRead })
	putFiles(s, files)
	return s.out.Flush()
}
