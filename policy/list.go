package policy

import (
	"net/netip"
	"slices"
	"strings"
	"time"
	"unicode"
)

// The limits on the lists of one policy.
const (
	MaxLists = 16
	// ListRoom is the most entries that they hold together.
	ListRoom = 4_000_000
)

// MaxListEntries is what an earlier release held.
//
// Deprecated: The limit is [ListRoom].
const MaxListEntries = 1_000_000

// List is a named set of addresses and prefixes, which can change while the policy stays.
type List struct {
	// Name is apart from the names of rules and groups.
	Name string
	// File is where [Policy.ReadLists] finds the entries, if anywhere.
	File string
	// Entries, unless nil, replace the list's lasting entries when the policy is
	// applied. They are not printed, and are nil in a policy read from a device.
	Entries []netip.Prefix
	// Timed are added together with Entries, each for its time.
	Timed []TimedEntry
	// Overwide are the first entries of its file that had host bits and were wider than /4,
	// or /8 in IPv6, as they were written. A download that is cut off leaves such a line.
	Overwide []netip.Prefix
}

// TimedEntry is a prefix that stays in a list for a time.
type TimedEntry struct {
	Prefix    netip.Prefix
	ExpiresIn time.Duration
}

// ListIndex returns the position of a list in Lists, or an [*Error] if none has that name.
func (p *Policy) ListIndex(name string) (int, error) {
	i, err := p.listIndex(name)
	return i, err.orNil()
}

func (p *Policy) listIndex(name string) (int, *Error) {
	if i := slices.IndexFunc(p.Lists, func(l List) bool { return l.Name == name }); i >= 0 {
		return i, nil
	}
	err := errorf("there is no list %s: declare it under lists", quote(name))
	if len(p.Lists) > 0 {
		var names []string
		for _, l := range p.Lists {
			names = append(names, l.Name)
		}
		err.Message += ", or name another; the nearest is " + nearest(name, names)
	}
	return -1, err
}

func tooManyLists() *Error { return errorf("too many lists: the limit is %d in one policy", MaxLists) }

func tooManyEntries() *Error {
	return errorf("too many entries: the limit is 4,000,000 in all the lists of a policy")
}

func (p *Policy) checkLists() *Error {
	if len(p.Lists) > MaxLists {
		return tooManyLists()
	}
	entries := 0
	for i, l := range p.Lists {
		err := checkName(l.Name)
		switch entries += len(l.Entries) + len(l.Timed); {
		case err != nil:
		case slices.ContainsFunc(p.Lists[:i], func(other List) bool { return other.Name == l.Name }):
			err = errorf("two lists are named %s: give each its own name", l.Name)
		case strings.ContainsFunc(l.File, unicode.IsControl):
			err = errorf("the path %s holds a control character: rename the file", quote(l.File))
		case entries > ListRoom:
			err = tooManyEntries()
		default:
			err = l.checkEntries()
		}
		if err != nil {
			return err.under("lists")
		}
	}
	return nil
}

func (l *List) checkEntries() *Error {
	for _, e := range l.Timed {
		if e.ExpiresIn <= 0 {
			return errorf("the time of %s, %v, is not above zero", e.Prefix, e.ExpiresIn)
		}
		if err := checkPrefix(e.Prefix); err != nil {
			return err
		}
	}
	if len(l.Timed) > 0 && l.Entries == nil {
		return errorf("%s has Timed entries, which go with Entries: set those too, if only to an empty slice", l.Name)
	}
	_, err := familiesOf("", l.Entries)
	return err
}

// checkListsOf refuses a rule that names a list which the policy lacks.
func (p *Policy) checkListsOf(r *Rule) *Error {
	named := [...][]string{r.Match.SrcLists, r.Match.DstLists, nil}
	if r.BanInto != "" {
		named[2] = []string{r.BanInto}
	}
	for i, names := range named {
		for _, name := range names {
			if _, err := p.listIndex(name); err != nil {
				return err.under([...]string{"src", "dst", "ban-into"}[i])
			}
		}
	}
	return nil
}
