package loader

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/xdp-policer/policer/loader/internal/hook"
	"github.com/xdp-policer/policer/loader/internal/record"
)

func timeLeft(t *record.Trial) time.Duration { return time.Duration(t.Deadline - kernelNow()) }

// enforceOnTrial is enforce for a provisional change.
func (w *writer) enforceOnTrial(r *record.Record, o Options) error {
	r.Trial = &record.Trial{Deadline: kernelNow() + uint64(o.ConfirmWithin)}
	if w.current != nil {
		r.Trial.Previous = w.current.Record
	}
	if err := w.enforce(r, o.Mode); err != nil {
		return err
	}
	// That deadline was set before the program was loaded, which can take seconds. So
	// start the clock again; should that fail, the change is only undone sooner.
	restarted := *r
	restarted.Trial = &record.Trial{Deadline: kernelNow() + uint64(o.ConfirmWithin), Previous: r.Trial.Previous}
	if w.enforce(&restarted, Auto) == nil {
		*r = restarted
	}
	// The operator needs the device's present name, to confirm by.
	if now, err := byIndex(w.hook.Index, w.hook.Egress)(); err == nil {
		w.hook.Name = now[0].Name
	}
	return nil
}

// Confirm keeps a provisional change. It fails if there is none, or if its time
// has run out.
func Confirm(device string) error {
	w, err := beginWriting(byName(device))
	if err != nil {
		return err
	}
	defer w.close()
	t, err := w.trial()
	switch {
	case err != nil:
		return err
	case t == nil:
		return fmt.Errorf("no change to %s awaits confirmation; one that was not confirmed in time has been undone", w.hook)
	case timeLeft(t) <= 0:
		return errors.Join(fmt.Errorf("too late: the change to %s is being undone", w.hook), w.revert())
	}
	confirmed := *w.current.Record
	confirmed.Trial = nil
	return w.enforce(&confirmed, Auto)
}

// AwaitConfirm waits until the change made with [Options.ConfirmWithin] is
// confirmed, or undoes it at its deadline. Run it in a process that outlives
// the operator's connection. Without it, only the next writer undoes an overdue
// change. The device goes by its index, which a rename leaves alone, and both
// its hooks are watched, with the devices that share their policers.
func AwaitConfirm(ctx context.Context, ifindex int) error {
	// Each look decodes the policy, which takes a while for a large one.
	const lookEvery = 2 * time.Second
	for watched := [][]*hook.Hook{{hookAt(ifindex, false)}, {hookAt(ifindex, true)}}; ; {
		wait, pending := lookEvery, false
		var failure error
		for i := range watched {
			switch left, err := watchAny(&watched[i]); {
			case errors.Is(err, errLockBusy):
				wait, pending = 0, true
			case err != nil:
				failure = err
			case left > 0:
				wait, pending = min(wait, left), true
			}
		}
		if !pending {
			return failure
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(wait):
		}
	}
}

// watchAny watches a policer by the first of its hooks that still has the trial, and keeps those up to date.
func watchAny(hooks *[]*hook.Hook) (left time.Duration, err error) {
	for _, h := range *hooks {
		if left, err = watch(again(h), hooks); left > 0 || err != nil && !errors.Is(err, ErrNoDevice) {
			break
		}
	}
	return left, err
}

// watch returns the time that a hook's trial has left. It takes the lock only to
// end one, so that a writer of one hook does not delay the other's deadline.
func watch(find hookFinder, members *[]*hook.Hook) (time.Duration, error) {
	s, err := openSite(find)
	if err != nil {
		return 0, err
	}
	t, err := s.trial()
	s.current.Close()
	if err != nil || t == nil {
		return 0, err
	}
	*members = s.hooks()
	if left := timeLeft(t); left > 0 {
		return left, nil
	}
	w, err := beginWriting(find)
	if err != nil {
		return 0, err
	}
	defer w.close()
	return w.revertIfOverdue()
}

// revertIfOverdue returns the time that a trial has left, if it is not.
func (w *writer) revertIfOverdue() (time.Duration, error) {
	t, err := w.trial()
	if err != nil || t == nil {
		return 0, err
	}
	if left := timeLeft(t); left > 0 {
		return left, nil
	}
	return 0, w.revert()
}

func (w *writer) revert() error {
	previous := w.current.Record.Trial.Previous
	if previous == nil {
		return w.detach(w.members...)
	}
	return w.enforce(previous, Auto)
}
