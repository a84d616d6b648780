// Package status reads what the policers on devices have done, and says what
// undermines them.
package status

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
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
	// Tables is filled in only by [ReadWithTables].
	Tables []loader.Table
}

// Read reads a device's policy and counters.
func Read(device string) (*Status, error) {
	return read(device, func(*loader.Policer) ([]loader.Table, error) { return nil, nil })
}

// ReadWithTables also scans the flow tables, which takes time in proportion to their size.
func ReadWithTables(device string) (*Status, error) { return read(device, (*loader.Policer).Tables) }

func read(device string, tables func(*loader.Policer) ([]loader.Table, error)) (*Status, error) {
	p, err := loader.Open(device)
	if err != nil {
		return nil, err
	}
	defer p.Close()
	s := &Status{Device: p.Device, Policy: p.Policy, Memory: p.Memory}
	if s.Counters, err = p.Counters(); err != nil {
		return nil, err
	}
	if s.Tables, err = tables(p); err != nil {
		return nil, err
	}
	return s, nil
}

// ReadEach reads those of the devices that have a policer. Its error covers the
// devices that it could not read, which do not keep it from returning the rest.
func ReadEach(devices []string) ([]*Status, error) {
	var all []*Status
	var errs []error
	for _, device := range devices {
		if s, err := Read(device); err == nil {
			all = append(all, s)
		} else if !errors.Is(err, loader.ErrNotAttached) {
			errs = append(errs, err)
		}
	}
	return all, errors.Join(errs...)
}

// Headline names the device and sums up its policer.
func (s *Status) Headline() string {
	parts := []string{string(s.Mode) + " mode", english.Plural(len(s.Policy.Rules), "rule", "")}
	if n := len(s.Policy.Groups); n > 0 {
		parts = append(parts, english.Plural(n, "group", ""))
	}
	parts = append(parts, report.Memory(s.Memory)+" of kernel memory")
	return report.Text(s.Hook()) + ": " + strings.Join(parts, ", ")
}

// WriteText writes each device's headline, counters and hints.
func WriteText(w io.Writer, all []*Status) error {
	separator := ""
	for _, s := range all {
		if _, err := fmt.Fprintf(w, "%s%s\n\n", separator, s.Headline()); err != nil {
			return err
		}
		if err := report.WriteCounters(w, s.Policy, s.Counters); err != nil {
			return err
		}
		if hints := s.Hints(); len(hints) > 0 {
			if _, err := fmt.Fprintf(w, "\n! %s\n", strings.Join(hints, "\n! ")); err != nil {
				return err
			}
		}
		separator = "\n"
	}
	return nil
}

type statusJSON struct {
	Interface      string           `json:"interface"`
	Direction      loader.Direction `json:"direction"`
	Mode           loader.Mode      `json:"mode"`
	Fallback       string           `json:"fallback,omitempty"`
	Memory         uint64           `json:"memory"`
	ConfirmSeconds *int             `json:"confirm_seconds,omitempty"`
	Shaping        *bool            `json:"shaping,omitempty"`
	policy.Counters
	Hints []string `json:"hints"`
}

// WriteJSON writes a list with one object for each device.
func WriteJSON(w io.Writer, all []*Status) error {
	list := []statusJSON{}
	for _, s := range all {
		j := statusJSON{Interface: s.Name, Direction: s.Direction, Mode: s.Mode, Fallback: s.Fallback, Memory: s.Memory, Counters: s.Counters}
		j.Rules, j.Groups, j.Hints = orEmpty(j.Rules), orEmpty(j.Groups), orEmpty(s.Hints())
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

// orEmpty keeps a list from becoming null in JSON.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
