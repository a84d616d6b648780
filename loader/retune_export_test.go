package loader

import (
	"fmt"

	"github.com/xdp-policer/policer/loader/internal/record"
	"github.com/xdp-policer/policer/policy"
)

// Retune is [Retune] on a simulator, at a time.
func (s *Simulator) Retune(now uint64, name string, edit func(*policy.Rule) error) error {
	in := s.instance
	s.setting.Now = func() uint64 { return now }
	if _, _, err := in.Retune(name, edit, 0, *s.setting); err != nil {
		return err
	}
	var err error
	in.Record, err = record.Parse(string(in.Text()))
	return err
}

// Published describes the rules map in force.
func (s *Simulator) Published() string {
	return fmt.Sprintf("%s%+v", s.instance.Text(), s.instance.Rules)
}
