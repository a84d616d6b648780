// Package heavy finds the most frequent keys of a stream in bounded memory.
package heavy

import (
	"cmp"
	"maps"
	"slices"
)

// Summary counts keys. It is exact until it has seen more keys than it
// has room for. From then on it forgets the rarer half whenever it is full,
// and keeps every key that makes up more than 2/room of the stream.
type Summary[K comparable] struct {
	room    int
	entries map[K]*Entry[K]
	// forgotten is the most often that a key outside entries can have been seen.
	forgotten uint64
	arrivals  uint64
}

// Entry is a key whose true count is from Count to Count + Doubt.
type Entry[K comparable] struct {
	Key          K
	Count, Doubt uint64
	arrival      uint64
}

// New returns a summary that holds at most room keys.
func New[K comparable](room int) *Summary[K] {
	return &Summary[K]{room: room, entries: map[K]*Entry[K]{}}
}

// Add counts a key once.
func (s *Summary[K]) Add(key K) { s.AddTimes(key, 1) }

// AddTimes counts a key several times.
func (s *Summary[K]) AddTimes(key K, times uint64) {
	e := s.entries[key]
	if e == nil {
		if len(s.entries) >= s.room {
			s.forgetRarerHalf()
		}
		s.arrivals++
		e = &Entry[K]{Key: key, Doubt: s.forgotten, arrival: s.arrivals}
		s.entries[key] = e
	}
	e.Count += times
}

// Distinct returns the number of keys, and whether that is all there were.
func (s *Summary[K]) Distinct() (keys int, isAll bool) { return len(s.entries), s.forgotten == 0 }

func (s *Summary[K]) forgetRarerHalf() {
	bounds := make([]uint64, 0, len(s.entries))
	for _, e := range s.entries {
		bounds = append(bounds, e.Count+e.Doubt)
	}
	slices.Sort(bounds)
	s.forgotten = bounds[len(bounds)/2]
	maps.DeleteFunc(s.entries, func(_ K, e *Entry[K]) bool { return e.Count+e.Doubt <= s.forgotten })
}

// Top returns the n most frequent keys, and of equal ones the earliest.
func (s *Summary[K]) Top(n int) []*Entry[K] {
	entries := slices.SortedFunc(maps.Values(s.entries), func(a, b *Entry[K]) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.arrival, b.arrival))
	})
	return entries[:min(n, len(entries))]
}
