// Package status reads what the policers on devices have done, and says what
// undermines them.
package status

import (
	"encoding/json"
	"errors"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

// Status is one device's policer at one moment.
type Status struct {
	loader.Device
	Policy   *policy.Policy
	Memory   uint64
	Counters policy.Counters
	Lists    []loader.ListSize
	// Only, unless empty, is the rule, group or address that Policy and Counters are cut down to.
	Only string
	// Levels is filled in only by [ReadAddress].
	Levels []Level
	// Tables is filled in only by [ReadInParts].
	Tables []loader.Table
}

// Read reads a device's policy and counters: all, or only those of a rule or group and what is under it.
func Read(device, only string) (*Status, error) {
	p, err := loader.OpenRule(device, only)
	if err != nil {
		return nil, err
	}
	defer p.Close()
	s := &Status{Device: p.Device, Policy: p.Policy, Memory: p.Memory, Only: only}
	if s.Counters, err = p.Counters(); err != nil {
		return nil, err
	}
	if only == "" {
		s.Lists, err = p.ListSizes()
	}
	return s, err
}

// ReadInParts hands over a few thousand rules and groups at a time. It also scans their
// flow tables, which takes time in proportion to their size.
func ReadInParts(device string, take func(*Status)) error {
	var lists []loader.ListSize
	for p, err := range loader.OpenInParts(device) {
		if err != nil {
			return err
		}
		if lists == nil {
			if lists, err = p.ListSizes(); err != nil {
				return err
			}
		}
		s := &Status{Device: p.Device, Policy: p.Policy, Memory: p.Memory, Lists: lists}
		if s.Counters, err = p.Counters(); err != nil {
			return err
		}
		if s.Tables, err = p.Tables(); err != nil {
			return err
		}
		take(s)
	}
	return nil
}

// ReadEach reads the policers that the devices have, each once. Its error covers the
// devices that it could not read, which do not keep it from returning the rest.
// A rule or address need be known on one of them.
func ReadEach(devices []string, read func(device string) (*Status, error)) ([]*Status, error) {
	var all []*Status
	var errs, unknown []error
	for _, device := range devices {
		if Covers(all, device) {
			continue
		}
		switch s, err := read(device); {
		case err == nil:
			all = append(all, s)
		case errors.Is(err, loader.ErrNoRule) || errors.Is(err, ErrUnknownAddress):
			unknown = append(unknown, err)
		case !errors.Is(err, loader.ErrNotAttached):
			errs = append(errs, err)
		}
	}
	if len(all) == 0 {
		errs = append(errs, unknown...)
	}
	return all, errors.Join(errs...)
}

// Covers reports whether one of the policers is on a hook.
func Covers(all []*Status, hook string) bool {
	return slices.ContainsFunc(all, func(s *Status) bool {
		return slices.ContainsFunc(s.Members(), func(m loader.Device) bool { return m.Hook() == hook })
	})
}

// Headline names the device and sums up its policer.
func (s *Status) Headline() string {
	parts := []string{string(s.Mode) + " mode", english.Plural(len(s.Policy.Rules), "rule", "")}
	if n := len(s.Policy.Groups); n > 0 {
		parts = append(parts, english.Plural(n, "group", ""))
	}
	if n := len(s.Lists); n > 0 {
		parts = append(parts, english.Plural(n, "list", ""))
	}
	if s.Only != "" {
		parts = []string{parts[0], "showing only " + s.Only}
	}
	if s.Observing {
		parts = append(parts, "only observing")
	}
	parts = append(parts, report.Memory(s.Memory)+" of kernel memory")
	return report.Text(s.Hook()) + ": " + strings.Join(parts, ", ")
}

// WriteText writes each device's headline, counters and hints.
func WriteText(w io.Writer, all []*Status) error {
	separator := ""
	for _, s := range all {
		text := separator + s.Headline() + "\n\n" + s.counterLines() + s.levelLines() + s.listLines()
		if hints := s.Hints(); len(hints) > 0 {
			text += "\n! " + strings.Join(hints, "\n! ") + "\n"
		}
		if _, err := io.WriteString(w, text); err != nil {
			return err
		}
		separator = "\n"
	}
	return nil
}

func (s *Status) counterLines() string {
	if s.Only == "" {
		return report.Counters(s.Policy, s.Counters, report.Ruleless(s.Policy, s.Counters)...)
	}
	var described [][]string
	for _, r := range slices.Concat(s.Policy.Rules, s.Policy.Groups) {
		if r.Description != "" {
			described = append(described, []string{r.Name + ":", report.Text(r.Description)})
		}
	}
	text := report.Counters(s.Policy, s.Counters)
	if described != nil {
		text += "\n" + report.Table("ll", described)
	}
	return text
}

type statusJSON struct {
	Interface      string           `json:"interface"`
	Direction      loader.Direction `json:"direction"`
	Mode           loader.Mode      `json:"mode"`
	Fallback       string           `json:"fallback,omitempty"`
	Memory         uint64           `json:"memory"`
	Observing      bool             `json:"observing,omitempty"`
	ConfirmSeconds *int             `json:"confirm_seconds,omitempty"`
	Shaping        *bool            `json:"shaping,omitempty"`
	report.CountersJSON
	Lists  []loader.ListSize `json:"lists,omitempty"`
	Levels []Level           `json:"levels,omitempty"`
	Hints  []string          `json:"hints"`
}

// WriteJSON writes a list with one object for each device.
func WriteJSON(w io.Writer, all []*Status) error {
	list := []statusJSON{}
	for _, s := range all {
		j := statusJSON{Interface: s.Name, Direction: s.Direction, Mode: s.Mode, Fallback: s.Fallback, Memory: s.Memory}
		j.CountersJSON, j.Hints = report.NewCountersJSON(s.Policy, s.Counters), append([]string{}, s.Hints()...)
		j.Lists, j.Levels = s.Lists, s.Levels
		j.Observing = s.Observing
		if s.Unconfirmed {
			j.ConfirmSeconds = new(s.confirmSeconds())
		}
		if s.Shaping.Wanted {
			j.Shaping = new(s.Shaping.Lacks == "")
		}
		list = append(list, j)
	}
	return json.NewEncoder(w).Encode(list)
}

func (s *Status) confirmSeconds() int { return int(math.Ceil(max(s.ConfirmIn, 0).Seconds())) }
