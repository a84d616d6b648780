package loader

import (
	"errors"
	"fmt"

	"github.com/xdp-policer/policer/loader/internal/hook"
	"github.com/xdp-policer/policer/loader/internal/record"
)

// chooseSlot finds a place for a new policer, and tells why that is not native XDP
// if Auto might have taken it.
func (s *site) chooseSlot(mode Mode) (slot hook.Slot, fallback string, err error) {
	if err := checkPreemption(); err != nil {
		return nil, "", err
	}
	switch {
	case mode.isChosen():
		if err := s.checkNoForeignXDP(); err != nil && mode != TC {
			return nil, "", fmt.Errorf("%w: use tc mode, which runs beside it", err)
		}
	case s.hook.Egress:
		mode = TC
	case s.foreignXDP != "":
		mode, fallback = TC, "it has another tool's XDP program, "+s.foreignXDP
	case s.hook.WhyNotNative() != "":
		mode, fallback = TC, s.hook.WhyNotNative()
	default:
		mode = Native
	}
	slot, err = s.hook.Slot(hook.Mode(mode))
	return slot, fallback, err
}

// enforce puts a record in force. The mode is for a hook that has no policer yet.
func (w *writer) enforce(r *record.Record, mode Mode) (err error) {
	if w.current != nil {
		return w.enforceIn(w.slot, r)
	}
	var slot hook.Slot
	if slot, r.Fallback, err = w.chooseSlot(mode); err != nil {
		return err
	}
	err = w.enforceIn(slot, r)
	var refusal *hook.RefusalError
	if mode.isChosen() || slot.Mode() != hook.Native || !errors.As(err, &refusal) || !refusal.IsAboutMode() {
		return err
	}
	if slot, err = w.hook.Slot(hook.TC); err != nil {
		return err
	}
	r.Fallback = fmt.Sprintf("%.200s%s", refusal.Reason(), refusal.Remedy)
	return w.enforceIn(slot, r)
}
