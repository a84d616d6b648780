package loader

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/policy"
)

// writer holds a device's lock, and makes the changes to it.
type writer struct {
	lock *os.File
	link *link
	// current is nil while the device has no policer.
	current *instance
}

func beginWriting(find linkFinder) (*writer, error) {
	l, err := find()
	if err != nil {
		return nil, err
	}
	if err := needCapabilities("changing a policer", unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN); err != nil {
		return nil, err
	}
	lock, err := lockDevice(l)
	if err != nil {
		return nil, err
	}
	// Another writer may have been at the device while this one waited.
	l, current, err := openAttached(byIndex(l.index))
	if err != nil {
		lock.Close()
		return nil, err
	}
	return &writer{lock: lock, link: l, current: current}, nil
}

func (w *writer) close() {
	w.current.close()
	w.lock.Close()
}

// settled returns what is in force, once it is clear that a change may follow.
func (w *writer) settled(o Options) (*record, error) {
	if w.current == nil {
		return &record{policy: &policy.Policy{}, maxFlows: policy.DefaultMaxFlows}, w.link.checkEthernet()
	}
	if err := w.current.read(w.link.name); err != nil {
		return nil, err
	}
	if t := w.current.record.trial; t != nil && !o.DryRun {
		if left := t.left(); left > 0 {
			return nil, fmt.Errorf("the last change to %s awaits confirmation: confirm it, or wait %v for it to be undone",
				w.link.name, left.Round(time.Second))
		}
		if err := w.revert(); err != nil {
			return nil, err
		}
		return w.settled(o)
	}
	if (o.Mode == Native || o.Mode == Generic) && o.Mode != w.link.mode {
		return nil, fmt.Errorf("the policer on %s runs in %s mode, and Linux cannot change that in one step: detach it first",
			w.link.name, w.link.mode)
	}
	return w.current.record, nil
}

// enforce puts a record in force, and reports whether that took a new program.
func (w *writer) enforce(r *record, mode Mode) (bool, error) {
	next, err := prepare(w.current, r, platformFeatures(), kernelNow)
	if err != nil {
		return false, explain(err)
	}
	if next == w.current {
		return false, nil
	}
	if err := w.install(next, mode); err != nil {
		next.close()
		return false, err
	}
	w.current.close()
	w.current = next
	return true, nil
}

func (w *writer) install(next *instance, mode Mode) error {
	// cilium/ebpf names nothing once its probe for names has failed, as it may for want
	// of memory. Later commands would take such a program for another tool's.
	stamp, err := next.maps[stampMap].Info()
	switch {
	case err != nil:
		return explain(err)
	case stamp.Name != stampMap:
		return errors.New("the kernel refused a BPF map with a name, perhaps for want of memory: try again in a new process")
	case w.current == nil:
		return w.attach(next, mode)
	}
	return w.link.replace(w.current.program, next.program, w.link.mode)
}

func (w *writer) attach(next *instance, mode Mode) error {
	if mode != Generic {
		err := w.link.replace(nil, next.program, Native)
		var refusal *attachError
		if mode == Native || !errors.As(err, &refusal) || !refusal.isAboutMode() {
			return err
		}
		next.record.fallback = fmt.Sprintf("%.200s", refusal.reason())
		if err := next.publish(next.record, next.record.appendText(nil), next.rules, kernelNow); err != nil {
			return explain(err)
		}
	}
	return w.link.replace(nil, next.program, Generic)
}

func (w *writer) detach() error {
	if w.current == nil {
		return nil
	}
	if err := w.link.replace(w.current.program, nil, w.link.mode); err != nil {
		return err
	}
	w.current.close()
	w.current = nil
	return nil
}
