package loader

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/xdp-policer/policer/internal/thread"
	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/instance"
)

// roster is what a program's stamp says of the members, so that each leads to the others.
func (s *site) roster() (abi.Members, error) {
	switch {
	case len(s.members) == 1:
		return abi.Members{}, nil
	case len(s.members) > abi.MostMembers:
		return abi.Members{}, invalidf("a policer can be on %d devices, and this one would be on %d", abi.MostMembers, len(s.members))
	}
	namespace, err := thread.NamespaceCookie()
	roster := abi.Members{Namespace: namespace}
	for i, m := range s.members {
		roster.Index[i] = uint32(m.hook.Index)
	}
	slices.Sort(roster.Index[:len(s.members)])
	return roster, err
}

// swap takes next over, and gives it to one member after another. Newcomers are last: were
// one first, a kill could leave it with a program that no earlier member leads to.
func (w *writer) swap(next *instance.Instance) error {
	policed := w.those(func(m *member) bool { return m.policed })
	if len(policed) > 1 {
		if err := w.current.StayBeside(next); err != nil {
			next.Close()
			return explain(err)
		}
	}
	old := w.current
	w.current = next
	swapped, err := w.moveOn(policed)
	if swapped == 0 && old != nil {
		w.current = old
		next.Close()
		return err
	}
	defer old.Close()
	w.reloaded = true
	if err != nil {
		return fmt.Errorf("%w; other devices have the change already, and the next command tries again", err)
	}
	if old != nil && swapped < len(old.Stamp.Members.Indexes()) {
		// The change is in force. This fails only for want of descriptors.
		_ = old.Retire()
	}
	if err = w.admit(w.newcomers()); err != nil && old == nil {
		w.current, w.reloaded = nil, false
		next.Close()
	}
	return err
}

// moveOn gives the current program to members that have an earlier one. It forgets
// those that have gone meanwhile, as long as another remains.
func (w *writer) moveOn(members []*member) (moved int, err error) {
	for _, m := range members {
		if err = m.replaceWith(w.current); err == nil {
			moved++
			continue
		}
		if len(w.those(func(m *member) bool { return m.policed })) == 1 || !m.isGone() {
			return moved, err
		}
		w.members = w.those(func(other *member) bool { return other != m })
		if w.member == m {
			w.member = w.those(func(m *member) bool { return m.policed })[0]
		}
	}
	return moved, nil
}

// mend finishes a swap that was killed, and clears away retired programs.
func (w *writer) mend() error {
	if err := w.checkNoStray(); err != nil {
		return err
	}
	for _, m := range w.those(func(m *member) bool { return m.retired }) {
		if err := m.replaceWith(nil); err != nil {
			return err
		}
	}
	_, err := w.moveOn(w.those(w.lags))
	return err
}

// admit attaches all of the newcomers, or none.
func (w *writer) admit(newcomers []*member) error {
	for i, m := range newcomers {
		if err := m.replaceWith(w.current); err != nil {
			for _, admitted := range newcomers[:i] {
				err = errors.Join(err, admitted.replaceWith(nil))
			}
			return err
		}
	}
	return nil
}

// replaceWith detaches the policer if next is nil.
func (m *member) replaceWith(next *instance.Instance) (err error) {
	var old *ebpf.Program
	if m.program != 0 {
		if old, err = ebpf.NewProgramFromID(m.program); err != nil {
			return fmt.Errorf("find the program on %s: %w", m.hook, explain(err))
		}
		defer old.Close()
	}
	var id ebpf.ProgramID
	if next != nil {
		info, err := next.Program.Info()
		if err != nil {
			return explain(err)
		}
		id, _ = info.ID()
	}
	if err := m.slot.Replace(old, next.ProgramOrNil()); err != nil {
		return err
	}
	if m.policed, m.program = next != nil, id; m.policed {
		m.generation = next.Stamp.Generation
	}
	return nil
}
