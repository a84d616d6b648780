package saved

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"
)

const (
	format  = "policer-state"
	version = 1

	itemsInLine = 1024
	longestLine = 1 << 20
	mostItems   = 10_000_000
	mostBytes   = 1 << 30
)

var errTooLarge = errors.New("a saved state has room for 10,000,000 items, in 1 GiB of text, and this one is larger")

// head is the first line.
type head struct {
	Format  string    `json:"format"`
	Version int       `json:"version"`
	Time    time.Time `json:"time"`
}

// line is any other, and has one of these.
type line struct {
	List     *List     `json:"list,omitempty"`
	Counters *Counters `json:"counters,omitempty"`
	Flows    *Flows    `json:"flows,omitempty"`
	Regulars *Regulars `json:"regulars,omitempty"`
}

// size is how much of a file has been written or read.
type size struct{ items, bytes int }

func (s *size) add(p part, text []byte) error {
	if s.items, s.bytes = s.items+max(p.items(), 1), s.bytes+len(text); s.items > mostItems || s.bytes > mostBytes {
		return errTooLarge
	}
	return nil
}

// Write splits long parts over several lines.
func Write(w io.Writer, s *State) error {
	zipped, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // fails only for an unknown level
	err := json.NewEncoder(zipped).Encode(head{format, version, s.Time.UTC()})
	var written size
	put := func(l line, p part) {
		if err != nil {
			return
		}
		var text []byte
		if text, err = json.Marshal(l); err == nil {
			_, err = zipped.Write(append(text, '\n'))
		}
		err = cmp.Or(err, written.add(p, text))
	}
	for _, l := range s.Lists {
		for some := range slices.Chunk(l.Lasting, itemsInLine) {
			p := &List{Name: l.Name, Lasting: some}
			put(line{List: p}, p)
		}
		for some := range slices.Chunk(l.Timed, itemsInLine) {
			p := &List{Name: l.Name, Timed: some}
			put(line{List: p}, p)
		}
	}
	for _, c := range s.Counters {
		put(line{Counters: &c}, &c)
	}
	for _, f := range s.Flows {
		for f.Flows = range slices.Chunk(f.Flows, itemsInLine) {
			put(line{Flows: &f}, &f)
		}
	}
	for _, r := range s.Regulars {
		sources := r.Sources
		if r.Sources = nil; len(r.Usual) > 0 {
			put(line{Regulars: &r}, &r)
		}
		r.Usual = nil
		for r.Sources = range slices.Chunk(sources, itemsInLine) {
			put(line{Regulars: &r}, &r)
		}
	}
	return cmp.Or(err, zipped.Close())
}

// Read returns a state only if the whole file is sound.
func Read(r io.Reader) (*State, error) {
	const foreign = "this is not a saved state: give a file as policer save wrote it"
	unzipped, err := gzip.NewReader(r)
	switch {
	case errors.Is(err, io.EOF):
		return nil, errors.New("the saved state is empty")
	case errors.Is(err, gzip.ErrHeader):
		return nil, errors.New(foreign)
	case err != nil:
		return nil, damaged(err)
	}
	lines := bufio.NewScanner(unzipped)
	lines.Buffer(nil, longestLine)
	var h head
	switch isJSON := lines.Scan() && json.Unmarshal(lines.Bytes(), &h) == nil; {
	case lines.Err() != nil:
		return nil, damaged(lines.Err())
	case !isJSON || h.Format != format || h.Version < 1:
		return nil, errors.New(foreign)
	case h.Version > version:
		return nil, fmt.Errorf("the saved state has version %d, from a later release, and this one reads version %d: use that release", h.Version, version)
	}
	s, read := &State{Time: h.Time}, size{}
	for number := 2; lines.Scan(); number++ {
		p, err := s.add(lines.Bytes())
		if err != nil {
			// The last line of a file that is cut off comes before the news of that.
			return nil, damaged(cmp.Or(lines.Err(), fmt.Errorf("line %d: %w", number, err)))
		}
		if err := read.add(p, lines.Bytes()); err != nil {
			return nil, err
		}
	}
	if err := lines.Err(); err != nil {
		return nil, damaged(err)
	}
	return s, nil
}

func damaged(cause error) error {
	return fmt.Errorf("the saved state is cut off or damaged: %w", cause)
}

func (s *State) add(text []byte) (p part, err error) {
	var l line
	switch err := json.Unmarshal(text, &l); {
	case err != nil:
		return nil, err
	case l.List != nil:
		p, s.Lists = l.List, append(s.Lists, *l.List)
	case l.Counters != nil:
		p, s.Counters = l.Counters, append(s.Counters, *l.Counters)
	case l.Flows != nil:
		p, s.Flows = l.Flows, append(s.Flows, *l.Flows)
	case l.Regulars != nil:
		p = l.Regulars
		s.addRegulars(l.Regulars)
	default:
		return nil, errors.New("it is of no known kind")
	}
	return p, p.check()
}

// addRegulars joins the lines of one level, which is restored as a whole.
func (s *State) addRegulars(r *Regulars) {
	if n := len(s.Regulars); n > 0 && len(r.Usual) == 0 {
		if last := &s.Regulars[n-1]; last.Name == r.Name && last.Bits == r.Bits && last.Seed == r.Seed {
			last.Sources = append(last.Sources, r.Sources...)
			return
		}
	}
	s.Regulars = append(s.Regulars, *r)
}
