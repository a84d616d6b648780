// Package follow keeps the policies of hooks the same as those of files.
//
// A source reads each file and a keeper serves each hook, all in goroutines of their
// own. The [Follower] finds the devices, and passes the sources' versions to the keepers.
package follow

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/loader"
)

const (
	// Polling sees every way of replacing a file, such as a kubelet's swap of a link above it.
	pollInterval = 200 * time.Millisecond
	// Not every change of the network comes with a message, and a lookup can fail.
	searchInterval = 5 * time.Second
	// appliesAtOnce bounds the memory that loading programs takes.
	appliesAtOnce = 4
)

// State is how far a hook is in step with its file.
type State struct {
	// Hook has the device's own name, once there is a device.
	Hook string
	// Applied tells that the file, as it is now, has been applied to the device that is there now.
	Applied bool
	// Vacant marks a pattern that has no device. Applied then tells that its file can be used.
	Vacant bool

	// mayGo is set where a pattern has matched the device.
	mayGo bool
}

// Follower applies files whenever they or the devices change.
type Follower struct {
	Options loader.Options
	// Changed and Failed are told what happens, one call at a time. A failure that lasts is told once.
	Changed func(*loader.Change)
	Failed  func(error)
	// StateFolder, unless empty, keeps each hook's saved state. Restored and StateFailed are told of that.
	StateFolder string
	Restored    func(hook string, r *loader.Restored)
	StateFailed func(error)

	pairs   []*pair
	sources map[string]*source
	roster  atomic.Pointer[roster]
	running sync.WaitGroup
	telling sync.Mutex
	health  singleflight.Group
	// A device that has just come does not queue behind an edit of hundreds of others.
	arrivals, edits *semaphore.Weighted
}

// post is a keeper's job: a pair's one device, or the device with an index among those of a pattern.
type post struct {
	pair  *pair
	index int
}

type hookID struct {
	index     int
	direction loader.Direction
}

// roster is who looks after which device. It is replaced whole.
type roster struct {
	keepers map[post]*keeper
	devices map[post]device
	owners  map[hookID]*pair
	vacant  []*pair
}

// claim gives a device to a pair, unless an earlier pair has it. Of several, one must be free.
func (r *roster) claim(p *pair, d device) (claimed bool) {
	for _, index := range d.allIndexes() {
		if id := (hookID{index, p.direction}); r.owners[id] == nil {
			r.owners[id], claimed = p, true
		}
	}
	return claimed || d.missing != ""
}

// New checks the pairs, and touches nothing yet.
func New(pairs []Pair) (*Follower, error) {
	f := &Follower{sources: map[string]*source{}, arrivals: semaphore.NewWeighted(appliesAtOnce), edits: semaphore.NewWeighted(appliesAtOnce)}
	for _, given := range pairs {
		if f.sources[given.Path] == nil {
			f.sources[given.Path] = newSource(given.Path)
		}
		p, err := newPair(given.Hook, f.sources[given.Path])
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(f.pairs, p.overlaps) {
			return nil, fmt.Errorf("%s is given twice, and can follow only one file", given.Hook)
		}
		f.pairs = append(f.pairs, p)
	}
	slices.SortStableFunc(f.pairs, func(a, b *pair) int { return cmp.Compare(a.kind, b.kind) })
	return f, nil
}

// Several tells that there can be more than one hook.
func (f *Follower) Several() bool { return len(f.pairs) > 1 || f.pairs[0].kind == byPattern }

// Start follows the files until ctx is done, and applies them anew at each signal.
func (f *Follower) Start(ctx context.Context, reload <-chan os.Signal) error {
	network, err := watchNetwork(f.pairs[0].kind == byRoute)
	if err != nil {
		return err
	}
	f.roster.Store(&roster{})
	if err := f.search(ctx, f.edits); err != nil {
		network.Close()
		return err
	}
	news := make(chan struct{}, 1)
	for _, s := range f.sources {
		f.running.Go(func() { s.follow(ctx, news, f.fail) })
	}
	f.running.Go(func() {
		defer network.Close()
		f.dispatch(ctx, network, news, reload)
	})
	return nil
}

// Wait lets the changes that are under way end, once the context of [Follower.Start] is done.
// It gives up on one that hangs, since a process may exit at any step of a change.
func (f *Follower) Wait() {
	patience := 5 * time.Second
	if f.StateFolder != "" {
		// Kubernetes allows 30 s.
		patience = 25 * time.Second
	}
	ended := make(chan struct{})
	go func() { f.running.Wait(); close(ended) }()
	select {
	case <-ended:
	case <-time.After(patience):
	}
}

// States may be called from any goroutine, after [Follower.Start].
func (f *Follower) States() (all []State) {
	r := f.roster.Load()
	for _, k := range r.keepers {
		all = append(all, *k.state.Load())
	}
	for _, p := range r.vacant {
		v := p.source.latest.Load()
		all = append(all, State{Hook: p.hookOn(p.name), Applied: v != nil && v.current, Vacant: true})
	}
	slices.SortFunc(all, func(a, b State) int { return cmp.Compare(a.Hook, b.Hook) })
	return all
}

func (f *Follower) dispatch(ctx context.Context, network netWatch, news <-chan struct{}, reload <-chan os.Signal) {
	ticks, searched, told := time.Tick(pollInterval), time.Now(), report.Complaint("")
	for {
		select {
		case <-ctx.Done():
			return
		case <-reload:
			for _, s := range f.sources {
				nudge(s.reload)
			}
		case <-news:
		case <-ticks:
			if !network.changed() && time.Since(searched) < searchInterval {
				continue
			}
			searched = time.Now()
			told.Tell(f.fail, f.search(ctx, f.arrivals))
		}
		r := f.roster.Load()
		for at, k := range r.keepers {
			if v := at.pair.source.latest.Load(); v != nil {
				k.give(order{r.devices[at], *v})
			}
		}
	}
}

// search makes a roster of the devices that are there now. New keepers take their first turn in a queue.
func (f *Follower) search(ctx context.Context, queue *semaphore.Weighted) (err error) {
	var all []net.Interface
	if f.pairs[len(f.pairs)-1].kind == byPattern {
		if all, err = net.Interfaces(); err != nil {
			return fmt.Errorf("list the devices: %w", err)
		}
	}
	last := f.roster.Load()
	r := &roster{keepers: map[post]*keeper{}, devices: map[post]device{}, owners: map[hookID]*pair{}}
	for _, p := range f.pairs {
		before := len(r.keepers)
		for _, d := range p.devices(all) {
			at := post{pair: p}
			if !r.claim(p, d) {
				continue
			}
			if p.kind == byPattern {
				at.index = d.index
			}
			r.devices[at], r.keepers[at] = d, last.keepers[at]
			if r.keepers[at] == nil {
				r.keepers[at] = f.startKeeper(ctx, p, d, queue)
			}
		}
		if p.kind == byPattern && len(r.keepers) == before {
			r.vacant = append(r.vacant, p)
		}
	}
	for at, k := range last.keepers {
		if r.keepers[at] == nil {
			k.stop()
		}
	}
	f.roster.Store(r)
	return nil
}

func (f *Follower) fail(err error) {
	f.telling.Lock()
	defer f.telling.Unlock()
	f.Failed(err)
}

func (f *Follower) announce(c *loader.Change) {
	f.telling.Lock()
	defer f.telling.Unlock()
	f.Changed(c)
}
