package loader

import (
	"errors"
	"slices"

	"github.com/xdp-policer/policer/loader/internal/instance"
	"github.com/xdp-policer/policer/loader/internal/record"
	"github.com/xdp-policer/policer/policy"
)

// Retune is [Update] for one rule or group, which it may ask edit to change twice. To give a
// rule of a large policy new rates or bursts, it decodes only that rule and the groups above
// it, and the change's policies then hold only those.
//
// If the name is new, or the edit takes more than a map update, nothing changes
// and the error matches [errors.ErrUnsupported]: use Update then.
func Retune(device, name string, edit func(*policy.Rule) error) (*Change, error) {
	w, err := beginWriting(byName(device))
	if errors.Is(err, ErrNotAttached) {
		return nil, instance.ErrNeedsProgram // one of several devices has yet to join
	}
	if err != nil {
		return nil, err
	}
	defer w.close()
	next := func(before *policy.Policy) (*policy.Policy, error) {
		after := before.Clone()
		entries := record.Entries(after)
		if i := slices.IndexFunc(entries, func(r *policy.Rule) bool { return r.Name == name }); i >= 0 {
			return after, edit(entries[i])
		}
		return nil, instance.ErrNeedsProgram
	}
	if w.keepsProgram = true; w.current.Narrow(name) {
		if change, err := w.update(Options{}, next); !errors.Is(err, instance.ErrNeedsProgram) {
			return change, err
		}
		w.current.Widen()
	}
	return w.update(Options{}, next)
}
