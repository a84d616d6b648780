package loader

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/loader/internal/instance"
	"github.com/xdp-policer/policer/loader/internal/record"
	"github.com/xdp-policer/policer/policy"
)

// writer holds the locks of all hooks of a policer, and makes the changes to it.
type writer struct {
	*site
	lock *os.File
	// keepsProgram refuses a change that would need a new one.
	keepsProgram bool
	// These tell what the latest change did to the program, and to the device's qdisc.
	reloaded, installedFQ, removedFQ bool
}

// beginWriting is for a command that attaches nothing, unless there is no policer at all.
func beginWriting(find hookFinder) (*writer, error) {
	w, err := lockSite(find)
	if err != nil {
		return nil, err
	}
	if err = w.mend(); err == nil && w.current != nil {
		err = w.checkPoliced()
	}
	if err != nil {
		w.close()
		return nil, err
	}
	return w, nil
}

// lockSite begins anew when it finds further members, since locks are taken in one order.
func lockSite(find hookFinder) (*writer, error) {
	named, err := find()
	if err != nil {
		return nil, err
	}
	if err := needCapabilities("changing a policer", unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN); err != nil {
		return nil, err
	}
	for locked := named; ; {
		lock, err := lockHooks(locked, "lock", lockPatience)
		if err != nil {
			return nil, err
		}
		// Another writer may have been at the devices while this one waited.
		s, err := openSite(again(named...))
		if err != nil {
			lock.Close()
			return nil, err
		}
		w := &writer{site: s, lock: lock}
		if len(s.those(func(m *member) bool { return !slices.Contains(indexesOf(locked), m.hook.Index) })) == 0 {
			return w, nil
		}
		locked = s.hooks()
		w.close()
	}
}

func (w *writer) close() {
	w.current.Close()
	w.lock.Close()
}

// settled returns what is in force, once it is clear that a change may follow.
func (w *writer) settled(o Options) (*record.Record, error) {
	if w.current == nil {
		_, err := w.chooseSlots(o.Mode)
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
	if newcomers := w.newcomers(); len(newcomers) > 0 && o.ConfirmWithin > 0 {
		return nil, fmt.Errorf("%s would stay with the policer on %s even if the change were undone: attach it first, in a command of its own", newcomers[0].hook, w.hook)
	}
	_, err := w.chooseSlots(o.Mode)
	return w.current.Record, err
}

// enforceInSlots puts a record in force where each member's slot says, with fq as the record needs it.
func (w *writer) enforceInSlots(r *record.Record) error {
	setting, err := settingFor(w.hook.Target(w.slot.Mode()))
	if err != nil {
		return err
	}
	setting.KeepsProgram, setting.Host.Devices = w.keepsProgram, map[string]int{}
	for _, m := range w.members {
		setting.Host.Devices[m.hook.Name] = m.hook.Index
	}
	if setting.Members, err = w.roster(); err != nil {
		return err
	}
	return w.underFQ(w.members, r.Policy, func() error {
		next, err := instance.Prepare(w.current, r, setting)
		switch {
		case err != nil:
			return explain(err)
		case next == w.current:
			return w.admit(w.newcomers())
		}
		return w.swap(next)
	})
}

// detach takes the policer off some of its members.
func (w *writer) detach(leaving ...*member) error {
	return w.underFQ(leaving, &policy.Policy{}, func() (err error) {
		for _, m := range leaving {
			if m.program != 0 {
				err = errors.Join(err, m.replaceWith(nil))
			} else {
				err = errors.Join(err, m.checkNoForeignXDP())
			}
		}
		if len(w.newcomers()) == len(w.members) {
			w.current.Close()
			w.current = nil
		}
		return err
	})
}
