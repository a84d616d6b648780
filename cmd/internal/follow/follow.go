// Package follow keeps a hook's policy the same as a file's.
package follow

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

const (
	// Polling sees every way of replacing a file, such as a kubelet's swap of a link above it.
	pollInterval = 500 * time.Millisecond
	// A refusal may pass by itself, as when a link gets its speed.
	firstRetry, slowestRetry = time.Second, 30 * time.Second
)

// State is how far a hook is in step with its file.
type State struct {
	// Hook has the device's own name, once the default route has given one.
	Hook string
	// Applied tells that the file, as it is now, has been applied to the device that is there now.
	Applied bool
}

// Follower applies a file whenever it or the device changes.
type Follower struct {
	// Hook is as the loader takes it, or has "default" for the device's name.
	Hook, Path string
	Options    loader.Options
	// Changed and Failed are told what happens. A failure that lasts is told once.
	Changed func(*loader.Change)
	Failed  func(error)

	state atomic.Pointer[State]
	// files are the policy and the lists that it loads, as they were when last read.
	files fileStates
	// wanted is nil while the file cannot be used, for the reason in unreadable.
	wanted, lastGood *policy.Policy
	unreadable       error
	// device is the one that was last tried, and policed the last that took a policy.
	device, policed loader.Device
	retryAt         time.Time
	retryWait       time.Duration
	complaint       string
}

// State may be called from any goroutine, once [Follower.Reload] has been.
func (f *Follower) State() State { return *f.state.Load() }

// Reload applies the file now, changed or not.
func (f *Follower) Reload() {
	f.files, f.complaint = fileStates{}, ""
	f.wanted, f.unreadable = f.files.readPolicy(f.Path)
	f.enforce(true)
}

// Run follows the file until ctx is done, and reloads at each signal.
func (f *Follower) Run(ctx context.Context, reload <-chan os.Signal) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for previous := f.files; ; {
		select {
		case <-ctx.Done():
			return
		case <-reload:
			f.Reload()
		case <-ticker.C:
			// A file must hold still for one interval, since half a policy is often a valid one.
			now := f.files.again()
			if !now.equal(f.files) && now.equal(previous) {
				f.Reload()
			} else {
				f.enforce(false)
			}
			previous = now
		}
	}
}

// enforce acts if the file is fresh, the device is another, or a retry is due.
func (f *Follower) enforce(fresh bool) {
	device, err := findDevice(f.Hook)
	if err != nil {
		f.device = loader.Device{}
		name, direction := loader.SplitHook(f.Hook)
		f.publish(loader.Device{Name: name, Direction: direction}.Hook(), errors.Join(f.unreadable, err))
		return
	}
	if fresh || device.Index != f.device.Index || device.Name != f.device.Name {
		f.device, f.retryWait = device, firstRetry
	} else if f.retryAt.IsZero() || time.Now().Before(f.retryAt) {
		return
	}
	f.retryAt = time.Time{}
	err = f.unreadable
	if err == nil {
		err = f.apply(f.wanted)
	}
	if err != nil {
		err = errors.Join(err, f.keepLastGood())
	}
	f.publish(device.Hook(), err)
}

func (f *Follower) apply(p *policy.Policy) error {
	options := f.Options
	options.Index = f.device.Index
	change, err := loader.Apply(f.device.Hook(), p, options)
	if err != nil {
		f.retryAt, f.retryWait = time.Now().Add(f.retryWait), min(2*f.retryWait, slowestRetry)
		return err
	}
	f.Changed(change)
	f.leave(f.policed)
	f.lastGood, f.policed = p, f.device
	return nil
}

// keepLastGood leaves a policer as it is, and gives a device that has none the last good policy.
func (f *Follower) keepLastGood() error {
	p, err := loader.Open(f.device.Hook())
	switch {
	case err == nil:
		// An earlier run has left this policy, and may have been the last to see it in the file.
		if f.lastGood == nil {
			f.lastGood, f.policed = p.Policy, f.device
		}
		return p.Close()
	case errors.Is(err, loader.ErrNotAttached) && f.lastGood != nil && f.lastGood != f.wanted:
		return f.apply(f.lastGood)
	}
	return nil
}

// leave detaches from a device that has lost the default route, where no edit would reach the policy.
func (f *Follower) leave(old loader.Device) {
	if !isDefault(f.Hook) || old.Index == 0 || old.Index == f.device.Index {
		return
	}
	if still, err := loader.Lookup(old.Hook()); err == nil && still.Index == old.Index {
		if err := loader.Detach(old.Hook()); err != nil {
			f.Failed(fmt.Errorf("the default route has left %s: %w", old.Name, err))
		}
	}
}

func (f *Follower) publish(hook string, err error) {
	f.state.Store(&State{Hook: hook, Applied: err == nil})
	switch {
	case err == nil:
		f.complaint = ""
	case err.Error() != f.complaint:
		f.complaint = err.Error()
		f.Failed(err)
	}
}
