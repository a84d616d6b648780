package loader

import (
	"errors"
	"fmt"

	"github.com/xdp-policer/policer/loader/internal/hook"
	"github.com/xdp-policer/policer/loader/internal/record"
)

// whyNotNative is empty unless Auto takes tc mode on this ingress hook.
func (m *member) whyNotNative() string {
	if m.foreignXDP != "" {
		return "it has another tool's XDP program, " + m.foreignXDP
	}
	return m.hook.WhyNotNative()
}

// about names the device that a reason is about, where there are several.
func (s *site) about(device, reason string) string {
	if len(s.members) == 1 {
		return reason
	}
	return "as for " + device + ", " + reason
}

// bestMode is for all members, since they run one program. fallback tells why that is not native XDP, on ingress.
func (s *site) bestMode() (mode Mode, fallback string) {
	if s.hook.Egress {
		return TC, ""
	}
	for _, m := range s.newcomers() {
		if why := m.whyNotNative(); why != "" {
			return TC, s.about(m.hook.Name, why)
		}
	}
	return Native, ""
}

// chooseSlots finds a place on each hook that has no policer yet. The fallback is that of a new policer.
func (s *site) chooseSlots(asked Mode) (fallback string, err error) {
	if len(s.newcomers()) == 0 {
		return "", nil
	}
	if err := checkPreemption(); err != nil {
		return "", err
	}
	mode := asked
	if !asked.isChosen() {
		mode, fallback = s.bestMode()
	}
	if s.current != nil {
		if mode = Mode(s.slot.Mode()); fallback != "" && mode != TC {
			return "", fmt.Errorf("the policer on %[1]s runs in %[2]s mode, which all its devices must have, and %[3]s: detach it, and name them all with --mode tc",
				s.hook, mode, fallback)
		}
	}
	for _, m := range s.newcomers() {
		if err := m.checkNoForeignXDP(); err != nil && mode != TC {
			return "", fmt.Errorf("%w: use tc mode, which runs beside it", err)
		}
		if m.slot, err = m.hook.Slot(hook.Mode(mode)); err != nil {
			return "", err
		}
	}
	return fallback, s.checkAlike()
}

// checkAlike makes sure that one program suits all members.
func (s *site) checkAlike() error {
	mode := s.slot.Mode()
	for _, m := range s.members {
		if m.hook.Target(mode) != s.hook.Target(mode) {
			return fmt.Errorf("%s and %s cannot share a policer: %[1]s carries %[3]s, and %[2]s %[4]s", s.hook, m.hook, s.hook.Carries(), m.hook.Carries())
		}
	}
	_, err := s.roster()
	return err
}

// enforce puts a record in force on all members. The mode is for a new policer.
func (w *writer) enforce(r *record.Record, mode Mode) (err error) {
	if w.current != nil {
		// A newcomer may be refused, and the new record cannot be taken back from the others by then.
		if len(w.newcomers()) > 0 {
			if err := w.enforceInSlots(w.current.Record); err != nil {
				return err
			}
		}
		return w.enforceInSlots(r)
	}
	if r.Fallback, err = w.chooseSlots(mode); err != nil {
		return err
	}
	err = w.enforceInSlots(r)
	var refusal *hook.RefusalError
	if mode.isChosen() || w.slot.Mode() != hook.Native || !errors.As(err, &refusal) || !refusal.IsAboutMode() {
		return err
	}
	if _, err := w.chooseSlots(TC); err != nil {
		return err
	}
	r.Fallback = w.about(refusal.Device(), fmt.Sprintf("%.200s%s", refusal.Reason(), refusal.Remedy))
	return w.enforceInSlots(r)
}
