package loader

import (
	"fmt"

	"github.com/xdp-policer/policer/policy"
)

// Retune is [Retune] on a simulator, at a time.
func (s *Simulator) Retune(now uint64, name string, edit func(*policy.Rule) error) error {
	in := s.instance
	if _, _, err := in.retune(name, edit, 0, func() uint64 { return now }); err != nil {
		return err
	}
	var err error
	in.record, err = parseRecord(string(in.text()))
	return err
}

// Published describes the rules map in force.
func (s *Simulator) Published() string {
	text := string(s.instance.text())
	for _, c := range s.instance.rules {
		// Only an edited rule uses this, but every Update fills it in for all.
		if c.Edit == 0 {
			c.LongestRefill = 0
		}
		text += fmt.Sprintf("%+v\n", c)
	}
	return text
}
