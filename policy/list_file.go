package policy

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// The bounds on all the files of a policy's lists together, which keep a refusal quick.
const (
	mostListBytes = 256 << 20
	// A line is one step, or one for each of its prefixes, repeated or not.
	mostListSteps = 2 * ListRoom
)

// ReadLists gives each list that has a File, and no Entries yet, those of its file.
// A relative path starts at dir, and is made absolute.
func (p *Policy) ReadLists(dir string) error {
	var reader listReader
	// The policy gets none of them unless all are good.
	read := slices.Clone(p.Lists)
	isUnread := func(l List) bool { return l.File != "" && l.Entries == nil }
	if !slices.ContainsFunc(read, isUnread) {
		return nil
	}
	for i := range read {
		if isUnread(read[i]) {
			if err := reader.readFile(&read[i], dir); err != nil {
				return err
			}
		}
	}
	for i := range read {
		if isUnread(p.Lists[i]) {
			slices.SortFunc(read[i].Entries, netip.Prefix.Compare)
			p.Lists[i] = read[i]
		}
	}
	return p.checkLists().orNil()
}

// Read sets Entries, Timed and Overwide from text with an address, prefix or range on each
// line. Further columns are ignored, and so are comments from "#" or ";" on, except that
// "# 1h30m0s left" makes an entry timed. It clears host bits, and keeps each prefix once,
// in no order. A bad line gives an [*Error] with name as its File.
func (l *List) Read(name string, r io.Reader) error { return new(listReader).read(l, name, r) }

// ParseList returns in order, and never nil, the prefixes that [List.Read] finds, without their times.
func ParseList(name string, r io.Reader) ([]netip.Prefix, error) {
	var l List
	if err := l.Read(name, r); err != nil {
		return nil, err
	}
	for _, e := range l.Timed {
		l.Entries = append(l.Entries, e.Prefix)
	}
	slices.SortFunc(l.Entries, netip.Prefix.Compare)
	return l.Entries, nil
}

// listReader counts what all of its files have taken so far.
type listReader struct {
	bytes          int64
	steps, entries int
}

func (r *listReader) readFile(l *List, dir string) (err error) {
	if !filepath.IsAbs(l.File) {
		if l.File, err = filepath.Abs(filepath.Join(dir, l.File)); err != nil {
			return err
		}
	}
	// Opening a pipe would otherwise wait for a writer.
	file, err := os.OpenFile(l.File, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return keyErrorf("lists", "%s has no file %q: a relative path starts at the policy file's folder", l.Name, l.File)
	}
	if err != nil {
		return err
	}
	defer file.Close()
	before := r.bytes
	if err := r.read(l, l.File, file); err != nil || r.bytes > before {
		return err
	}
	// A pipe without a writer reads as an empty file, which would empty the list.
	info, err := file.Stat()
	if err == nil && info.Mode().Type() == fs.ModeNamedPipe {
		return keyErrorf("lists", "the file %q of %s is a pipe that nothing writes to: name a regular file, or pipe the entries into 'policer list load'", l.File, l.Name)
	}
	return err
}

func (r *listReader) read(l *List, name string, text io.Reader) error {
	limited := &io.LimitedReader{R: text, N: mostListBytes - r.bytes + 1}
	lines := bufio.NewScanner(asUTF8(limited))
	var (
		found   = entrySet{}
		line    listLine
		number  int
		invalid *Error
	)
	for invalid == nil && lines.Scan() && limited.N > 0 {
		number++
		if invalid = line.parse(lines.Text()); invalid == nil {
			invalid = r.take(&line, found)
		}
	}
	r.bytes = mostListBytes + 1 - limited.N
	switch err := lines.Err(); {
	case invalid != nil:
		invalid.Line = number
	case limited.N <= 0:
		invalid = errorf("the file is too large: the limit is 256 MiB for all the lists of a policy")
	case errors.Is(err, bufio.ErrTooLong):
		invalid = &Error{Line: number + 1, Message: "the line is too long: a list is plain text, with one entry on each line" + seeConversions}
	case err != nil:
		return err
	default:
		l.Entries, l.Timed = found.split()
		l.Overwide = line.overwide
		return nil
	}
	invalid.File = name
	return invalid
}

func (r *listReader) take(line *listLine, found entrySet) *Error {
	r.entries -= len(found)
	for _, p := range line.prefixes {
		found.add(p, line.left)
	}
	r.entries += len(found)
	switch r.steps += max(len(line.prefixes), 1); {
	case r.entries > ListRoom:
		return tooManyEntries()
	case r.steps > mostListSteps:
		return errorf("too many lines or repeated entries: the limit is 8,000,000 for all the lists of a policy, so remove the repeats")
	}
	return nil
}

// entrySet has the time left of each prefix, or 0 for one that lasts.
type entrySet map[plainPrefix]time.Duration

// plainPrefix holds no pointer, so the collector need not read millions of them.
type plainPrefix struct {
	address [16]byte
	bits    uint8
	is4     bool
}

// add keeps the longer time of a prefix that comes twice.
func (s entrySet) add(p netip.Prefix, left time.Duration) {
	key := plainPrefix{p.Addr().As16(), uint8(p.Bits()), p.Addr().Is4()}
	if left != 0 {
		if was, known := s[key]; known && (was == 0 || was > left) {
			return
		}
	}
	s[key] = left
}

func (s entrySet) split() (lasting []netip.Prefix, timed []TimedEntry) {
	lasting = make([]netip.Prefix, 0, len(s))
	for key, left := range s {
		address := netip.AddrFrom16(key.address)
		if key.is4 {
			address = address.Unmap()
		}
		if p := netip.PrefixFrom(address, int(key.bits)); left == 0 {
			lasting = append(lasting, p)
		} else {
			timed = append(timed, TimedEntry{p, left})
		}
	}
	return lasting, timed
}
