package loader

import (
	"slices"

	"github.com/xdp-policer/policer/loader/internal/instance"
	"github.com/xdp-policer/policer/loader/internal/record"
	"github.com/xdp-policer/policer/policy"
)

// Retune is [Update] for one rule or group. If the name is new, or the edit takes more than a
// map update, nothing changes and the error matches [errors.ErrUnsupported].
//
// Deprecated: Use [Update], which is as fast.
func Retune(device, name string, edit func(*policy.Rule) error) (*Change, error) {
	w, err := beginWriting(byName(device))
	if err != nil {
		return nil, err
	}
	defer w.close()
	w.keepsProgram = true
	return w.update(Options{}, func(before *policy.Policy) (*policy.Policy, error) {
		after := before.Clone()
		entries := record.Entries(after)
		if i := slices.IndexFunc(entries, func(r *policy.Rule) bool { return r.Name == name }); i >= 0 {
			return after, edit(entries[i])
		}
		return nil, instance.ErrNeedsProgram
	})
}
