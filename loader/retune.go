package loader

import (
	"github.com/xdp-policer/policer/loader/internal/instance"
	"github.com/xdp-policer/policer/policy"
)

// Retune edits the limits of one rule or group, with the result that [Update]
// gives, but without decoding the rest of a large policy. So the change's
// policies are excerpts: that rule, the groups, and the rules with a guarantee.
//
// If the name is new, or the edit takes more than a map update, nothing changes
// and the error matches [errors.ErrUnsupported]: use Update then.
func Retune(device, name string, edit func(*policy.Rule) error) (*Change, error) {
	w, err := beginWriting(byName(device))
	if err != nil {
		return nil, err
	}
	defer w.close()
	if w.current == nil {
		return nil, instance.ErrNeedsUpdate
	}
	setting, err := settingFor(w.hook.Target(w.slot.Mode()))
	if err != nil {
		return nil, err
	}
	before, after, err := w.current.Retune(name, edit, w.hook.Speed(), setting)
	if err != nil {
		return nil, explain(err)
	}
	return &Change{Before: before.Policy, After: after.Policy, Device: w.describe(after)}, nil
}
