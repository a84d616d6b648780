package loader

import (
	"cmp"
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
	// keepsProgram refuses a change that would need a new one.
	keepsProgram bool
	// These tell what the latest change did to the program, and to the device's qdisc.
	reloaded, installedFQ, removedFQ bool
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
	if w.current.Record.Trial != nil && !o.DryRun {
		if left, err := w.revertIfOverdue(); err != nil || left > 0 {
			return nil, cmp.Or(err, fmt.Errorf("the last change to %s awaits confirmation: confirm it, or wait %v for it to be undone",
				w.hook, left.Round(time.Second)))
		}
		return w.settled(o)
	}
	if o.Mode.isChosen() && o.Mode != Mode(w.slot.Mode()) {
		return nil, fmt.Errorf("the policer on %s runs in %s mode, and Linux cannot change that in one step: detach it first",
			w.hook, w.slot.Mode())
	}
	return w.current.Record, nil
}

// enforceIn puts a record in force in a slot, with fq as the record needs it.
func (w *writer) enforceIn(slot hook.Slot, r *record.Record) error {
	setting, err := settingFor(w.hook.Target(slot.Mode()))
	if err != nil {
		return err
	}
	setting.KeepsProgram = w.keepsProgram
	return w.underFQ(r.Policy, func() error {
		next, err := instance.Prepare(w.current, r, setting)
		if err != nil || next == w.current {
			return explain(err)
		}
		return w.swap(slot, next)
	})
}

// swap takes next over. Either instance may be nil.
func (w *writer) swap(slot hook.Slot, next *instance.Instance) error {
	if err := slot.Replace(w.current.ProgramOrNil(), next.ProgramOrNil()); err != nil {
		next.Close()
		return err
	}
	w.current.Close()
	w.current, w.slot, w.reloaded = next, slot, true
	return nil
}

func (w *writer) detach() error {
	return w.underFQ(&policy.Policy{}, func() error {
		if w.current == nil {
			return w.checkNoForeignXDP()
		}
		return w.swap(w.slot, nil)
	})
}
