package loader

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// trial marks a provisional change. It is stored with the policy, so that any
// process can undo the change.
type trial struct {
	// length becomes deadline, on the kernel's clock, when the change is published.
	length   time.Duration
	deadline uint64
	// previous is nil if the device had no policer.
	previous *record
}

func (t *trial) left() time.Duration {
	return time.Duration(t.deadline - kernelNow())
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
		return fmt.Errorf("no change to %s awaits confirmation; one that was not confirmed in time has been undone", w.link.name)
	case t.left() <= 0:
		return errors.Join(fmt.Errorf("too late: the change to %s is being undone", w.link.name), w.revert())
	}
	confirmed := *w.current.record
	confirmed.trial = nil
	_, err = w.enforce(&confirmed, Auto)
	return err
}

// AwaitConfirm waits until the change made with [Options.ConfirmWithin] is
// confirmed, or undoes it at its deadline. Run it in a process that outlives
// the operator's connection. Without it, only the next writer undoes an overdue
// change. The device goes by its index, which a rename leaves alone.
func AwaitConfirm(ctx context.Context, ifindex int) error {
	// Each look decodes the policy, which takes a while for a large one.
	const lookEvery = 2 * time.Second
	for {
		left, err := revertIfOverdue(ifindex)
		if errors.Is(err, errLockBusy) {
			continue
		}
		if err != nil || left <= 0 {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(min(left, lookEvery)):
		}
	}
}

func revertIfOverdue(ifindex int) (time.Duration, error) {
	w, err := beginWriting(byIndex(ifindex))
	if err != nil {
		return 0, err
	}
	defer w.close()
	t, err := w.trial()
	if err != nil || t == nil {
		return 0, err
	}
	if left := t.left(); left > 0 {
		return left, nil
	}
	return 0, w.revert()
}

func (w *writer) trial() (*trial, error) {
	if w.current == nil {
		return nil, nil
	}
	if err := w.current.read(w.link.name); err != nil {
		return nil, err
	}
	return w.current.record.trial, nil
}

func (w *writer) revert() error {
	previous := w.current.record.trial.previous
	if previous == nil {
		return w.detach()
	}
	_, err := w.enforce(previous, Auto)
	return err
}
