package loader

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/loader/internal/hook"
	"github.com/xdp-policer/policer/loader/internal/instance"
	"github.com/xdp-policer/policer/loader/internal/record"
)

// site is a hook, with the policer that is on it.
type site struct {
	hook *hook.Hook
	// current is nil while the hook has no policer, and slot is then at most where one would go.
	current *instance.Instance
	slot    hook.Slot
	// preceded tells that the slot has another program ahead of the policer.
	preceded bool
	// foreignXDP names another tool's XDP program on the hook.
	foreignXDP string
}

// foreignError is for a program that is not a policer.
type foreignError struct{ device, program string }

func (e *foreignError) Error() string {
	return fmt.Sprintf("%s has no policer, but another tool's XDP program, %s, which is left alone", e.device, e.program)
}

// Is holds for ErrNotAttached, since such a device has no policer either.
func (e *foreignError) Is(target error) bool { return target == ErrNotAttached }

// openSite finds a hook, and its policer among other tools' programs.
func openSite(find hookFinder) (s *site, err error) {
	err = instance.UntilStable(func() error {
		h, err := find()
		if err != nil {
			return err
		}
		s = &site{hook: h}
		if h.HasXDP && !h.Egress {
			s.foreignXDP = "offloaded to the hardware"
		}
		for _, slot := range h.Slots() {
			if err := s.search(slot); err != nil || s.current != nil {
				return err
			}
		}
		return nil
	})
	return s, err
}

func (s *site) search(slot hook.Slot) error {
	if err := needCapabilities("reading a policer", unix.CAP_SYS_ADMIN); err != nil {
		return err
	}
	ids, err := slot.Programs()
	if err != nil {
		return explain(err)
	}
	for i, id := range ids {
		if id == 0 {
			continue
		}
		program, err := ebpf.NewProgramFromID(id)
		if err != nil {
			return explain(err)
		}
		var foreign instance.ForeignError
		if s.current, err = instance.Identify(program); !errors.As(err, &foreign) {
			s.slot, s.preceded = slot, i > 0
			return err
		}
		if slot.Mode() != hook.TC {
			s.foreignXDP = string(foreign)
		}
	}
	return nil
}

// checkNoForeignXDP is for a hook that has no policer.
func (s *site) checkNoForeignXDP() error {
	if s.foreignXDP == "" {
		return nil
	}
	return &foreignError{s.hook.Name, s.foreignXDP}
}

func (s *site) read() error { return explain(s.current.Read(s.hook.String())) }

func (s *site) trial() (*record.Trial, error) {
	if s.current == nil {
		return nil, nil
	}
	if err := s.read(); err != nil {
		return nil, err
	}
	return s.current.Record.Trial, nil
}
