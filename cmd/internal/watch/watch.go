// Package watch logs incidents: the spells in which a rule or group drops heavily, and bans.
package watch

import (
	"context"
	"maps"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/cmd/internal/report"
)

const (
	interval = time.Second
	// Readings are so many times their CPU time apart, if that is more than the interval. With
	// the garbage collector's part, that keeps a watch of any size under 1% of a CPU.
	restPerWork = 250
)

// Watcher reads the counters of policers, and takes samples only during an incident.
type Watcher struct {
	// Hooks names those to watch now. They need not have a policer.
	Hooks func() ([]string, error)
	// Log ends the watch if it fails.
	Log func(*Event) error
	// Failed is told of trouble that the watch outlasts, once while it lasts.
	Failed func(error)

	hooks     map[string]*hook
	readAt    time.Time
	complaint report.Complaint
}

// Run watches until ctx is done, and then logs the incidents that are still open. It calls
// ready after the first reading.
func (w *Watcher) Run(ctx context.Context, ready func()) error {
	runtime.LockOSThread() // for its CPU time
	defer runtime.UnlockOSThread()
	w.hooks = map[string]*hook{}
	defer func() {
		for _, h := range w.hooks {
			h.close()
		}
	}()
	w.read()
	ready()
	for work, lastWork := time.Duration(0), time.Duration(0); ctx.Err() == nil; {
		// The lesser of two leaves out work that does not recur, such as reading a new policy.
		select {
		case <-ctx.Done():
		case <-time.After(max(interval, restPerWork*min(work, lastWork))):
		}
		start := threadTime()
		w.read()
		work, lastWork = threadTime()-start, work
		w.sampleOne(ctx)
		if err := w.logNews(false); err != nil {
			return err
		}
	}
	return w.logNews(true)
}

func threadTime() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &t) // fails only for an unknown clock
	return time.Duration(t.Nano())
}

func (w *Watcher) read() {
	names, err := w.Hooks()
	if w.complaint.Tell(w.Failed, err); err != nil {
		names = slices.Collect(maps.Keys(w.hooks))
	}
	gone := maps.Clone(w.hooks)
	for _, name := range names {
		delete(gone, name)
	}
	// A new policer has counted from zero since the last reading, unless it is an old one under a new name.
	newSince := w.readAt
	for _, h := range gone {
		if h.view != nil {
			newSince = time.Time{}
		}
	}
	covered := map[string]bool{}
	for _, name := range names {
		if w.hooks[name] == nil {
			w.hooks[name] = &hook{name: name, readAt: newSince}
		}
		w.readUnlessCovered(w.hooks[name], covered)
	}
	w.readAt = time.Now()
	for name, h := range gone {
		if h.close(); len(h.open) == 0 && h.bans.unlisted == nil {
			delete(w.hooks, name)
		}
	}
}

// readUnlessCovered reads a policer that is on several devices through the first of them only.
func (w *Watcher) readUnlessCovered(h *hook, covered map[string]bool) {
	if covered[h.name] {
		h.close()
		h.readAt = time.Time{}
		return
	}
	// A reading that works does not end a complaint about samples.
	if err := h.read(); err != nil || len(h.open) == 0 {
		h.complaint.Tell(w.Failed, err)
	}
	if h.view != nil {
		for _, member := range h.device.Members() {
			covered[member.Hook()] = true
		}
	}
}

// sampleOne picks the incident that has waited longest.
func (w *Watcher) sampleOne(ctx context.Context) {
	var next *incident
	var on *hook
	for _, h := range w.hooks {
		for _, in := range h.open {
			if h.view != nil && in.isDue(h.readAt) && (next == nil || in.sampleAt.Before(next.sampleAt)) {
				next, on = in, h
			}
		}
	}
	if next != nil && ctx.Err() == nil {
		if err := next.sample(ctx, on.name); err != nil {
			on.complaint.Tell(w.Failed, err)
		}
	}
}

func (w *Watcher) logNews(isLast bool) error {
	for _, name := range slices.Sorted(maps.Keys(w.hooks)) {
		for _, e := range w.hooks[name].news(time.Now(), isLast) {
			if err := w.Log(e); err != nil {
				return err
			}
		}
	}
	return nil
}
