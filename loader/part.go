package loader

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/xdp-policer/policer/loader/internal/directory"
)

// ErrNoRule is matched by the error for a name that a policy does not have.
var ErrNoRule = errors.New("no rule or group")

// OpenRule is [Open] for one rule, or one group and all that is under it, and takes
// as long whatever the other rules are. An empty name opens the whole policy.
func OpenRule(device, name string) (_ *Policer, err error) {
	if name == "" {
		return Open(device)
	}
	s, d, err := openDirectory(byName(device))
	if err != nil {
		return nil, err
	}
	defer s.current.CloseOnError(&err)
	entries, err := s.entriesUnder(d, name)
	if err != nil {
		return nil, err
	}
	memory, err := s.current.Memory()
	if err != nil {
		return nil, err
	}
	return s.viewOfPart(d, entries, memory)
}

// OpenInParts yields views that have a few thousand of one policy's rules and groups
// each, in order, and at least one view. It closes each before the next, so that a
// large policy can be read in little memory.
//
// Deprecated: It serves the metrics exporter. Use [Open] or [OpenRule].
func OpenInParts(device string) iter.Seq2[*Policer, error] {
	const partSize = 4096
	return func(yield func(*Policer, error) bool) {
		s, d, err := openDirectory(byName(device))
		if err != nil {
			yield(nil, err)
			return
		}
		defer s.current.Close()
		memory, err := s.current.Memory()
		for first := 0; err == nil && first < max(d.Entries, 1); first += partSize {
			var p *Policer
			if p, err = s.viewOfPart(d, span(first, min(first+partSize, d.Entries)), memory); err != nil {
				break
			}
			more := yield(p, nil)
			if p.heap.Close(); !more {
				return
			}
		}
		if err != nil {
			yield(nil, err)
		}
	}
}

func span(first, end int) []int {
	numbers := slices.Grow([]int(nil), end-first)
	for n := first; n < end; n++ {
		numbers = append(numbers, n)
	}
	return numbers
}

func openDirectory(find hookFinder) (*site, *directory.Reader, error) {
	s, err := openPoliced(find)
	if err != nil {
		return nil, nil, err
	}
	d, err := s.current.Directory(s.hook.String())
	if err != nil {
		s.current.Close()
		return nil, nil, explain(err)
	}
	return s, d, nil
}

func (s *site) entriesUnder(d *directory.Reader, name string) ([]int, error) {
	entries := d.Under(name)
	if len(entries) == 0 {
		return nil, cmp.Or(d.Err, fmt.Errorf("%[1]s has %[2]w %[3]q: 'policer show %[1]s' lists those that it has", s.hook, ErrNoRule, name))
	}
	return entries, d.Err
}

func (s *site) viewOfPart(d *directory.Reader, entries []int, memory uint64) (*Policer, error) {
	part, err := s.current.Part(d, entries, s.hook.String())
	if err != nil {
		return nil, err
	}
	p := viewOf(part, kernelNow)
	p.Device, p.Memory = s.describe(part.Record), memory
	return p, nil
}
