package policy

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/xdp-policer/policer/internal/parallel"
)

// key joins a Key to its field of a Rule.
type key struct {
	Key
	set   func(*Rule, string) *Error
	unset func(*Rule)
	get   func(*Rule) string

	// Only match keys have the rest, and only those whose field is a slice have more than same.
	same func(a, b *Match) bool
	// unshare gives the match its own copy of the value.
	unshare func(*Match)
	// count adds the items to a tally, and refuses those that Set would have.
	count func(*Match, *tally) *Error
}

type place uint8

const (
	inMatch place = iota
	inRule
	inRuleOrGroup
)

func keyFor[T any](name string, where place, s syntax[T], load func(*Rule) T, store func(*Rule, T), help string) *key {
	return &key{
		Key: Key{
			Name: name, Help: help, Words: s.words, List: s.list, Match: where == inMatch, Group: where == inRuleOrGroup,
			Pattern: s.pattern, Least: s.least, Most: s.most,
		},
		set: func(r *Rule, text string) *Error {
			if text = strings.TrimSpace(text); text == "" {
				return keyErrorf(name, "the value is empty: give one, or leave the key out")
			}
			v, err := s.parse(text)
			switch {
			case err == nil:
				store(r, v)
				return nil
			case where == inMatch && name != "tcp-flags" && negates(text):
				return keyErrorf(name, "%s is refused, since %s", quote(text), useException)
			}
			return err.under(name)
		},
		unset: func(r *Rule) { store(r, *new(T)) },
		get:   func(r *Rule) string { return s.format(load(r)) },
	}
}

func newKey[T any](name string, where place, s syntax[T], field func(*Rule) *T, help string) *key {
	return keyFor(name, where, s, func(r *Rule) T { return *field(r) }, func(r *Rule, v T) { *field(r) = v }, help)
}

func matchKey[T comparable](name string, s syntax[T], field func(*Match) *T, help string) *key {
	k := newKey(name, inMatch, s, func(r *Rule) *T { return field(&r.Match) }, help)
	k.same = func(a, b *Match) bool { return *field(a) == *field(b) }
	return k
}

// listKey checks each item, which may also have a limit of its own.
func listKey[T comparable](name string, s syntax[[]T], field func(*Match) *[]T, help string, check func(T, *tally) *Error) *key {
	k := newKey(name, inMatch, s, func(r *Rule) *[]T { return field(&r.Match) }, help)
	k.same = func(a, b *Match) bool { return slices.Equal(*field(a), *field(b)) }
	k.unshare = func(m *Match) { *field(m) = slices.Clone(*field(m)) }
	k.count = func(m *Match, t *tally) *Error {
		for _, item := range *field(m) {
			t.ranges++
			if err := check(item, t); err != nil {
				return err.under(name)
			}
		}
		return nil
	}
	return k
}

func numberKey(name string, n numbers, field func(*Match) *[]Range, help string) *key {
	return listKey(name, n.syntax(), field, help, func(r Range, _ *tally) *Error {
		if r.First > r.Last || r.Last > n.most {
			return errorf("%d-%d is not a range within 0 to %d: correct it", r.First, r.Last, n.most)
		}
		return nil
	})
}

func macKey(name string, field func(*Match) *[]MAC, help string) *key {
	return listKey(name, macSyntax, field, help, func(MAC, *tally) *Error { return nil })
}

func addressKey(name string, fields func(*Match) (*[]netip.Prefix, *[]string), help string) *key {
	of := func(m *Match) addresses {
		prefixes, lists := fields(m)
		return addresses{*prefixes, *lists}
	}
	store := func(m *Match, a addresses) {
		prefixes, lists := fields(m)
		*prefixes, *lists = a.prefixes, a.lists
	}
	k := keyFor(name, inMatch, addressSyntax, func(r *Rule) addresses { return of(&r.Match) }, func(r *Rule, a addresses) { store(&r.Match, a) }, help)
	k.same = func(m, other *Match) bool {
		a, b := of(m), of(other)
		return slices.Equal(a.prefixes, b.prefixes) && slices.Equal(a.lists, b.lists)
	}
	k.unshare = func(m *Match) { store(m, addresses{slices.Clone(of(m).prefixes), slices.Clone(of(m).lists)}) }
	k.count = func(m *Match, t *tally) *Error {
		t.prefixes += len(of(m).prefixes)
		return nil
	}
	return k
}

// Equal reports whether two matches have the same keys, with the same values in the same order.
func (m *Match) Equal(other *Match) bool {
	return !slices.ContainsFunc(matchKeys, func(k *key) bool { return !k.same(m, other) })
}

// Clone returns a copy that shares nothing with p but the Entries of its lists.
func (p *Policy) Clone() *Policy {
	c := *p
	// Room for one more spares the commonest edit a second copy.
	c.Rules = make([]Rule, len(p.Rules), len(p.Rules)+1)
	c.Groups, c.Lists = slices.Clone(p.Groups), slices.Clone(p.Lists)
	parallel.Each(len(c.Rules), func(i int) {
		c.Rules[i] = p.Rules[i]
		for _, k := range matchKeys {
			if k.unshare != nil {
				k.unshare(&c.Rules[i].Match)
			}
		}
	})
	return &c
}
