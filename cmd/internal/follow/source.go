package follow

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/report"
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
	lists map[string]*file[policy.List]
	// reload asks for a new version, whether or not a file has changed.
	reload chan struct{}
	// latest is nil until the first reading has ended.
	latest atomic.Pointer[version]
}

func newSource(path string) *source {
	return &source{main: file[*policy.Policy]{path: path, parse: parsePolicy}, reload: make(chan struct{}, 1)}
}

// follow nudges news for each new version, until ctx is done.
func (s *source) follow(ctx context.Context, news chan<- struct{}, failed func(error)) {
	ticks, told := time.Tick(pollInterval), report.Complaint("")
	for force := true; ; {
		next, err := s.refresh(time.Now(), force)
		told.Tell(failed, err)
		if last := s.latest.Swap(&next); last == nil || *last != next {
			nudge(news)
		}
		select {
		case <-ctx.Done():
			return
		case <-s.reload:
			force, told = true, ""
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
	known, whole, entries, faults := s.lists, true, 0, []error{s.main.fault}
	s.lists = map[string]*file[policy.List]{}
	for _, l := range s.main.content.Lists {
		if l.File == "" {
			continue
		}
		f := s.lists[l.File]
		if f == nil {
			if f = known[l.File]; f == nil {
				f = &file[policy.List]{path: l.File, parse: parseList}
			}
			fresh = f.refresh(now, force || known[l.File] == nil) || fresh
			s.lists[l.File] = f
		}
		if f.fault != nil {
			faults = append(faults, fmt.Errorf("list %s: %w", l.Name, f.fault))
		}
		if entries += len(f.content.Entries) + len(f.content.Timed); entries > policy.ListRoom {
			return next, fmt.Errorf("list %s: too many entries: the limit is %d in all the lists of a policy", l.Name, policy.ListRoom)
		}
		whole = whole && !f.readAt.IsZero()
	}
	if fresh && whole {
		next.policy = s.join(now)
	}
	err = errors.Join(faults...)
	next.current = err == nil
	return next, err
}

func (s *source) join(now time.Time) *policy.Policy {
	p := *s.main.content
	p.Lists = slices.Clone(p.Lists)
	for i, l := range p.Lists {
		f := s.lists[l.File]
		if f == nil {
			continue
		}
		p.Lists[i].Entries, p.Lists[i].Overwide = f.content.Entries, f.content.Overwide
		// Else every change to another file would start these times anew.
		for _, e := range f.content.Timed {
			if e.ExpiresIn -= now.Sub(f.readAt); e.ExpiresIn > 0 {
				p.Lists[i].Timed = append(p.Lists[i].Timed, e)
			}
		}
	}
	return &p
}

// parsePolicy makes the paths of its lists' files absolute.
func parsePolicy(path string, r io.Reader) (*policy.Policy, error) {
	p, err := policy.Parse(path, r)
	for i := 0; err == nil && i < len(p.Lists); i++ {
		if l := &p.Lists[i]; l.File != "" && !filepath.IsAbs(l.File) {
			l.File, err = filepath.Abs(filepath.Join(filepath.Dir(path), l.File))
		}
	}
	return p, err
}

func parseList(path string, r io.Reader) (l policy.List, err error) {
	err = l.Read(path, r)
	return l, err
}

// nudge leaves a signal in a channel that has room for one.
func nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
