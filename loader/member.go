package loader

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/loader/internal/hook"
	"github.com/xdp-policer/policer/loader/internal/instance"
)

// member is one hook of a policer, or a hook that may become one.
type member struct {
	hook *hook.Hook
	// slot is where the policer is or, unless policed, at most where one would go.
	slot    hook.Slot
	policed bool
	// program and generation are those that the hook had when it was inspected.
	program    ebpf.ProgramID
	generation uint64
	// retired tells that the program, which counts as no policer, came along from another network namespace.
	retired bool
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

// inspect finds a hook's policer among other tools' programs. The instance is nil if it has none.
func inspect(h *hook.Hook) (*member, *instance.Instance, error) {
	if err := needCapabilities("reading a policer", unix.CAP_SYS_ADMIN); err != nil {
		return nil, nil, err
	}
	m := &member{hook: h}
	if h.HasXDP && !h.Egress {
		m.foreignXDP = "offloaded to the hardware"
	}
	for _, slot := range h.Slots() {
		if in, err := m.search(slot); err != nil || m.slot != nil {
			return m, in, err
		}
	}
	return m, nil, nil
}

func (m *member) search(slot hook.Slot) (*instance.Instance, error) {
	ids, err := slot.Programs()
	if err != nil {
		return nil, explain(err)
	}
	for i, id := range ids {
		if id == 0 {
			continue
		}
		program, err := ebpf.NewProgramFromID(id)
		if err != nil {
			return nil, explain(err)
		}
		in, err := instance.Identify(program)
		var foreign instance.ForeignError
		switch {
		case err == nil:
			if m.slot, m.program = slot, id; slot.Mode() != hook.TC {
				m.foreignXDP = ""
			}
			if m.retired = in.IsRetired(); m.retired {
				in.Close()
				return nil, nil
			}
			m.policed, m.preceded, m.generation = true, i > 0, in.Stamp.Generation
			return in, nil
		case !errors.As(err, &foreign):
			return nil, err
		case slot.Mode() != hook.TC:
			m.foreignXDP = string(foreign)
		}
	}
	return nil, nil
}

// checkNoForeignXDP is for a hook that has no policer.
func (m *member) checkNoForeignXDP() error {
	if m.foreignXDP == "" {
		return nil
	}
	return &foreignError{m.hook.Name, m.foreignXDP}
}

func (m *member) isGone() bool {
	_, err := hook.ByIndex(m.hook.Index)
	return errors.Is(err, hook.ErrNoDevice)
}
