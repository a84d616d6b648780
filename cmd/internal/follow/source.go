package follow

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/xdp-policer/policer/policy"
)

// version is what a source has to offer.
type version struct {
	// policy joins the last good content of each file, and is nil until each has had one.
	policy *policy.Policy
	// current tells that this is what the files hold now.
	current bool
}

// source is a policy file and the files of its lists. Each is read on its own, so
// that one which is busy or bad holds back no change to the others.
type source struct {
	main  file[*policy.Policy]
	lists map[string]*file[[]netip.Prefix]
	// reload asks for a new version, whether or not a file has changed.
	reload chan struct{}
	// latest is nil until the first reading has ended.
	latest atomic.Pointer[version]
}

func newSource(path string) *source {
	return &source{main: file[*policy.Policy]{path: path, parse: policy.Parse}, reload: make(chan struct{}, 1)}
}

// follow nudges news for each new version, until ctx is done.
func (s *source) follow(ctx context.Context, news chan<- struct{}, failed func(error)) {
	ticks, told := time.Tick(pollInterval), complaint{failed: failed}
	for force := true; ; {
		next, err := s.refresh(time.Now(), force)
		told.tell(err)
		if last := s.latest.Swap(&next); last == nil || *last != next {
			nudge(news)
		}
		select {
		case <-ctx.Done():
			return
		case <-s.reload:
			force, told.last = true, ""
		case <-ticks:
			force = false
		}
	}
}

func (s *source) refresh(now time.Time, force bool) (next version, err error) {
	if last := s.latest.Load(); last != nil {
		next.policy = last.policy
	}
	fresh := s.main.refresh(now, force) || force
	if s.main.content == nil {
		return next, s.main.fault
	}
	joined, whole, faults := *s.main.content, true, []error{s.main.fault}
	joined.Lists = slices.Clone(joined.Lists)
	files := map[string]*file[[]netip.Prefix]{}
	for i := range joined.Lists {
		l := &joined.Lists[i]
		if l.File == "" {
			continue
		}
		if !filepath.IsAbs(l.File) {
			if l.File, err = filepath.Abs(filepath.Join(filepath.Dir(s.main.path), l.File)); err != nil {
				return next, err
			}
		}
		f := files[l.File]
		if f == nil {
			isNew := s.lists[l.File] == nil
			if f = s.lists[l.File]; isNew {
				f = &file[[]netip.Prefix]{path: l.File, parse: policy.ParseList}
			}
			fresh = f.refresh(now, force || isNew) || fresh
			files[l.File] = f
		}
		if f.fault != nil {
			faults = append(faults, fmt.Errorf("list %s: %w", l.Name, f.fault))
		}
		l.Entries, whole = f.content, whole && f.content != nil
	}
	if s.lists = files; fresh && whole {
		next.policy = &joined
	}
	err = errors.Join(faults...)
	next.current = err == nil
	return next, err
}

// nudge leaves a signal in a channel that has room for one.
func nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// complaint tells of a failure once, however long it lasts.
type complaint struct {
	failed func(error)
	last   string
}

func (c *complaint) tell(err error) {
	switch {
	case err == nil:
		c.last = ""
	case err.Error() != c.last:
		c.last = err.Error()
		c.failed(err)
	}
}
