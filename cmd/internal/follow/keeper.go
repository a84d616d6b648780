package follow

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

// A refusal may pass by itself, as when a link gets its speed.
const firstRetry, slowestRetry = time.Second, 30 * time.Second

// order tells a keeper which device is to have which policy.
type order struct {
	device
	version
}

// keeper looks after one hook.
type keeper struct {
	follower *Follower
	pair     *pair
	stop     context.CancelFunc
	state    atomic.Pointer[State]
	// orders holds the latest one, and given is the follower's note of it.
	orders chan order
	given  order

	// settled is the policy that the keeper last left in force, on whichever device.
	settled *policy.Policy
	// restored is the device whose policer has been given its saved state.
	restored device
}

func (f *Follower) startKeeper(ctx context.Context, p *pair, d device, queue *semaphore.Weighted) *keeper {
	k := &keeper{follower: f, pair: p, orders: make(chan order, 1)}
	k.publish(d, false)
	ctx, k.stop = context.WithCancel(ctx)
	f.running.Go(func() { k.run(ctx, queue) })
	return k
}

// give never waits, and replaces an order that the keeper has not come to.
func (k *keeper) give(o order) {
	if o == k.given {
		return
	}
	select {
	case <-k.orders:
	default:
	}
	k.given = o
	k.orders <- o
}

func (k *keeper) publish(d device, applied bool) {
	k.state.Store(&State{Hook: k.pair.hookOn(d.name), Applied: applied, mayGo: k.pair.kind == byPattern})
}

func (k *keeper) run(ctx context.Context, queue *semaphore.Weighted) {
	var (
		o       order
		failure error
		retry   <-chan time.Time
		wait    time.Duration
	)
	saves := time.Tick(saveInterval)
	defer k.save()
	for told := report.Complaint(""); ; {
		last := o
		select {
		case <-ctx.Done():
			return
		case <-saves:
			k.save()
			continue
		case <-retry:
			wait = min(2*wait, slowestRetry)
		case o = <-k.orders:
			if o.device == last.device && o.policy == last.policy {
				k.publish(o.device, o.current && failure == nil)
				continue
			}
			if wait = firstRetry; o.policy != last.policy {
				told = ""
			}
			if last.device != (device{}) && o.device != last.device {
				// The state follows the default route.
				k.save()
				queue = k.follower.arrivals
			}
		}
		if queue.Acquire(ctx, 1) != nil {
			return
		}
		failure = k.enforce(o)
		k.restore(o.device)
		queue.Release(1)
		if queue, retry = k.follower.edits, nil; failure != nil && o.missing == "" {
			retry = time.After(wait)
		}
		if failure == nil && o.absent != "" {
			failure = errors.New(o.absent)
		}
		told.Tell(k.follower.fail, k.describe(o.device, failure))
		k.publish(o.device, o.current && failure == nil)
	}
}

// describe is a failure as the log is to have it.
func (k *keeper) describe(d device, failure error) error {
	switch {
	case failure == nil || k.pair.kind == byPattern && errors.Is(failure, loader.ErrNoDevice):
		return nil
	case k.follower.Several():
		return fmt.Errorf("%s: %w", k.pair.hookOn(d.name), failure)
	}
	return failure
}

// enforce leaves the device with the policy of the order or, failing that, with the last good one.
func (k *keeper) enforce(o order) error {
	if o.missing != "" {
		return errors.New(o.missing)
	}
	var refusal error
	if o.policy != nil {
		refusal = k.apply(o.device, o.policy)
	}
	if o.policy == nil || refusal != nil {
		if policed, err := k.keepLastGood(o); !policed {
			return errors.Join(refusal, err)
		}
	}
	inForce := k.pair.lastGood.Load()
	if k.pair.kind == byRoute {
		if err := k.moveTo(o.device, inForce == k.settled); err != nil {
			return errors.Join(refusal, err)
		}
	}
	k.settled = inForce
	return refusal
}

func (k *keeper) apply(d device, p *policy.Policy) error {
	options := k.follower.Options
	options.Index = d.index
	change, err := loader.Apply(k.pair.hookOn(d.name), p, options)
	if err == nil {
		if change.Attached {
			k.restored = device{}
		}
		k.pair.lastGood.Store(p)
		k.follower.announce(change)
	}
	return err
}

// keepLastGood leaves a policer as it is, and gives a device that has none the last good policy.
func (k *keeper) keepLastGood(o order) (policed bool, err error) {
	hook := k.pair.hookOn(o.name)
	// What one device of a pattern has may be meant for it alone.
	if k.pair.lastGood.Load() == nil && k.pair.kind != byPattern {
		k.adopt(hook)
	}
	if err := checkAttached(hook); !errors.Is(err, loader.ErrNotAttached) {
		return err == nil, nil
	}
	lastGood := k.pair.lastGood.Load()
	if lastGood == nil || lastGood == o.policy {
		return false, nil
	}
	err = k.apply(o.device, lastGood)
	return err == nil, err
}

// adopt takes the policy that an earlier run has left, which may have been the last to see it in the file.
func (k *keeper) adopt(hook string) {
	hooks := []string{hook}
	if k.pair.kind == byRoute {
		noted, _ := notedDevices(k.pair.direction) // moveTo tells of a failure
		for _, d := range noted {
			hooks = append(hooks, k.pair.hookOn(d.name))
		}
	}
	for _, hook := range hooks {
		if p, err := policyOn(hook); err == nil {
			k.pair.lastGood.Store(p)
			return
		}
	}
}

// policyOn comes with the lasting entries of each list that has a file, so that applying it reads none.
func policyOn(hook string) (*policy.Policy, error) {
	found, err := loader.Open(hook)
	if err != nil {
		return nil, err
	}
	defer found.Close()
	p := found.Policy.Clone()
	for i, l := range p.Lists {
		if l.File == "" {
			continue
		}
		entries, err := found.ListEntries(l.Name)
		if err != nil {
			return nil, err
		}
		p.Lists[i].Entries = []netip.Prefix{}
		for _, e := range entries {
			if e.ExpiresIn == 0 {
				p.Lists[i].Entries = append(p.Lists[i].Entries, e.Prefix)
			}
		}
	}
	return p, nil
}
