package loader

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/xdp-policer/policer/internal/thread"
	"github.com/xdp-policer/policer/loader/internal/hook"
	"github.com/xdp-policer/policer/loader/internal/instance"
	"github.com/xdp-policer/policer/loader/internal/record"
)

// site is the hooks that a caller named, with their policer and its other hooks.
type site struct {
	// This is the first hook that was named and has the policer, or else the first that was named.
	*member
	// members are all of them, in order of name. Only one that was named can lack the policer.
	members []*member
	// current is the policer's latest program, or nil if there is no policer.
	current *instance.Instance
}

// openSite finds the hooks, and their policer.
func openSite(find hookFinder) (s *site, err error) {
	err = instance.UntilStable(func() (err error) {
		s = &site{}
		if err = s.gather(find); err != nil {
			s.current.Close()
		}
		return err
	})
	return s, err
}

func (s *site) gather(find hookFinder) error {
	named, err := find()
	if err != nil {
		return err
	}
	for _, h := range named {
		m, in, err := inspect(h)
		switch {
		case err != nil:
			return err
		case in != nil && s.current != nil && !s.current.IsSamePolicer(in):
			in.Close()
			return fmt.Errorf("%s and %s each have a policer of their own: name one or, to give them one policer, first detach one", s.hook, h)
		case s.member == nil || in != nil && s.current == nil:
			s.member = m
		}
		s.add(m, in)
	}
	// A later program may list further devices.
	for listed := (*instance.Instance)(nil); listed != s.current; {
		if listed = s.current; s.isAway() {
			break
		}
		for _, index := range listed.Stamp.Members.Indexes() {
			if err := s.addIfMember(index); err != nil {
				return err
			}
		}
	}
	s.sort()
	return nil
}

func (s *site) sort() {
	slices.SortFunc(s.members, func(a, b *member) int { return strings.Compare(a.hook.Name, b.hook.Name) })
}

// add takes over in, which may be nil.
func (s *site) add(m *member, in *instance.Instance) {
	s.members = append(s.members, m)
	if in != nil && (s.current == nil || in.Stamp.Generation > s.current.Stamp.Generation) {
		s.current, in = in, s.current
	}
	in.Close()
}

// addIfMember passes over a device that has gone or been detached, since no program is loaded for that.
func (s *site) addIfMember(index int) error {
	if slices.ContainsFunc(s.members, func(m *member) bool { return m.hook.Index == index }) {
		return nil
	}
	found, err := byIndex(index, s.hook.Egress)()
	if errors.Is(err, ErrNoDevice) {
		return nil
	}
	if err != nil {
		return err
	}
	m, in, err := inspect(found[0])
	if err != nil || in == nil || !s.current.IsSamePolicer(in) {
		in.Close()
		return err
	}
	s.add(m, in)
	return nil
}

// isAway tells that the policer is one of several devices in another network namespace.
func (s *site) isAway() bool {
	if !s.current.Stamp.Members.Several() {
		return false
	}
	here, err := thread.NamespaceCookie()
	return err != nil || here != s.current.Stamp.Members.Namespace
}

// strays have taken their program to another namespace, and perhaps back. The other
// members' writers cannot see them, and would give the same memory to other rules.
func (s *site) strays() []*member {
	if s.current == nil {
		return nil
	}
	listed, all := s.current.Stamp.Members, s.isAway()
	return s.those(func(m *member) bool {
		return m.policed && (all || (listed.Several() || s.lags(m)) && !slices.Contains(listed.Indexes(), m.hook.Index))
	})
}

func (s *site) checkNoStray() error {
	if strays := s.strays(); len(strays) > 0 {
		return fmt.Errorf("%[1]s has left the network namespace in which it shared a policer, so nothing here can read or change that: "+
			"run 'policer detach %[1]s', and apply a policy again", strays[0].hook)
	}
	return nil
}

// lags tells that a swap has not reached the member: it is under way, or was killed.
func (s *site) lags(m *member) bool { return m.policed && m.generation < s.current.Stamp.Generation }

func (s *site) those(wanted func(*member) bool) []*member {
	return slices.DeleteFunc(slices.Clone(s.members), func(m *member) bool { return !wanted(m) })
}

func (s *site) newcomers() []*member { return s.those(func(m *member) bool { return !m.policed }) }

// checkPoliced is for a command that attaches nothing.
func (s *site) checkPoliced() error {
	if lacking := s.newcomers(); len(lacking) > 0 {
		return cmp.Or(lacking[0].checkNoForeignXDP(), fmt.Errorf("%s has %w", lacking[0].hook, ErrNotAttached))
	}
	return nil
}

func (s *site) hooks() []*hook.Hook {
	hooks := make([]*hook.Hook, len(s.members))
	for i, m := range s.members {
		hooks[i] = m.hook
	}
	return hooks
}

// names are the devices', with commas between them.
func (s *site) names() string {
	names := make([]string, len(s.members))
	for i, m := range s.members {
		names[i] = m.hook.Name
	}
	return strings.Join(names, ",")
}

// String is the name that an operator types.
func (s *site) String() string {
	return (&hook.Hook{Device: &hook.Device{Name: s.names()}, Egress: s.hook.Egress}).String()
}

// speed is what the links that know theirs can carry together.
func (s *site) speed() (bits uint64) {
	for _, m := range s.members {
		bits += m.hook.Speed()
	}
	return bits
}

func (s *site) read() error { return explain(s.current.Read(s.hook.String())) }

func (s *site) trial() (*record.Trial, error) {
	if s.current == nil {
		return nil, nil
	}
	if err := s.read(); err != nil {
		return nil, err
	}
	return s.current.Record.Trial, nil
}
