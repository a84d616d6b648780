package loader

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/loader/internal/hook"
	"github.com/xdp-policer/policer/loader/internal/instance"
	"github.com/xdp-policer/policer/loader/internal/record"
	"github.com/xdp-policer/policer/policy"
)

// writer holds a hook's lock, and makes the changes to it.
type writer struct {
	*site
	lock *os.File
	// These tell what the latest change did to the device's qdisc.
	installedFQ, removedFQ bool
}

func beginWriting(find hookFinder) (*writer, error) {
	h, err := find()
	if err != nil {
		return nil, err
	}
	if err := needCapabilities("changing a policer", unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN); err != nil {
		return nil, err
	}
	lock, err := lockHook(h)
	if err != nil {
		return nil, err
	}
	// Another writer may have been at the device while this one waited.
	s, err := openSite(byIndex(h.Index, h.Egress))
	if err != nil {
		lock.Close()
		return nil, err
	}
	return &writer{site: s, lock: lock}, nil
}

func (w *writer) close() {
	w.current.Close()
	w.lock.Close()
}

// settled returns what is in force, once it is clear that a change may follow.
func (w *writer) settled(o Options) (*record.Record, error) {
	if w.current == nil {
		var err error
		w.slot, _, err = w.chooseSlot(o.Mode)
		return &record.Record{Policy: &policy.Policy{}, MaxFlows: policy.DefaultMaxFlows}, err
	}
	if err := w.read(); err != nil {
		return nil, err
	}
	if t := w.current.Record.Trial; t != nil && !o.DryRun {
		if left := timeLeft(t); left > 0 {
			return nil, fmt.Errorf("the last change to %s awaits confirmation: confirm it, or wait %v for it to be undone",
				w.hook, left.Round(time.Second))
		}
		if err := w.revert(); err != nil {
			return nil, err
		}
		return w.settled(o)
	}
	if o.Mode.isChosen() && o.Mode != Mode(w.slot.Mode()) {
		return nil, fmt.Errorf("the policer on %s runs in %s mode, and Linux cannot change that in one step: detach it first",
			w.hook, w.slot.Mode())
	}
	return w.current.Record, nil
}

func (w *writer) enforceIn(slot hook.Slot, r *record.Record) (reloaded bool, err error) {
	err = w.underFQ(r.Policy, func() (err error) {
		reloaded, err = w.swapIn(slot, r)
		return err
	})
	return reloaded, err
}

func (w *writer) swapIn(slot hook.Slot, r *record.Record) (bool, error) {
	setting, err := settingFor(w.hook.Target(slot.Mode()))
	if err != nil {
		return false, err
	}
	next, err := instance.Prepare(w.current, r, setting)
	if err != nil {
		return false, explain(err)
	}
	if next == w.current {
		return false, nil
	}
	if err := w.install(slot, next); err != nil {
		next.Close()
		return false, err
	}
	w.current.Close()
	w.current, w.slot = next, slot
	return true, nil
}

func (w *writer) install(slot hook.Slot, next *instance.Instance) error {
	if w.current == nil {
		return slot.Replace(nil, next.Program)
	}
	return slot.Replace(w.current.Program, next.Program)
}

func (w *writer) detach() error { return w.underFQ(&policy.Policy{}, w.removeProgram) }

func (w *writer) removeProgram() error {
	if w.current == nil {
		return w.checkNoForeignXDP()
	}
	if err := w.slot.Replace(w.current.Program, nil); err != nil {
		return err
	}
	w.current.Close()
	w.current = nil
	return nil
}
