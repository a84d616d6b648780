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
	"strings"
	"unicode"
)

// The limits on the lists of one policy.
const (
	MaxLists       = 16
	MaxListEntries = 1_000_000
)

// List is a named set of addresses and prefixes, which can change while the policy stays.
type List struct {
	// Name is apart from the names of rules and groups.
	Name string
	// File is where [Policy.ReadLists] finds the entries, if anywhere.
	File string
	// Entries, unless nil, replace the list's lasting entries when the policy is
	// applied. They are not printed, and are nil in a policy read from a device.
	Entries []netip.Prefix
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
	return errorf("too many entries: the limit is 1,000,000 in all the lists of a policy")
}

func (p *Policy) checkLists() *Error {
	if len(p.Lists) > MaxLists {
		return tooManyLists()
	}
	entries := 0
	for i, l := range p.Lists {
		err := checkName(l.Name)
		switch entries += len(l.Entries); {
		case err != nil:
		case slices.ContainsFunc(p.Lists[:i], func(other List) bool { return other.Name == l.Name }):
			err = errorf("two lists are named %s: give each its own name", l.Name)
		case strings.ContainsFunc(l.File, unicode.IsControl):
			err = errorf("the path %s holds a control character: rename the file", quote(l.File))
		case entries > MaxListEntries:
			err = tooManyEntries()
		default:
			_, err = familiesOf("", l.Entries)
		}
		if err != nil {
			err.Key = "lists"
			return err
		}
	}
	return nil
}

// checkListsOf refuses a match that names a list which the policy lacks.
func (p *Policy) checkListsOf(m *Match) *Error {
	for i, names := range [...][]string{m.SrcLists, m.DstLists} {
		for _, name := range names {
			if _, err := p.listIndex(name); err != nil {
				err.Key = [...]string{"src", "dst"}[i]
				return err
			}
		}
	}
	return nil
}

// ReadLists gives each list that has a File, and no Entries yet, those of its file.
// A relative path starts at dir, and is made absolute.
func (p *Policy) ReadLists(dir string) error {
	read := false
	for i := range p.Lists {
		l := &p.Lists[i]
		if l.File == "" || l.Entries != nil {
			continue
		}
		if err := l.read(dir); err != nil {
			return err
		}
		read = true
	}
	if !read {
		return nil
	}
	return p.checkLists().orNil()
}

func (l *List) read(dir string) (err error) {
	if !filepath.IsAbs(l.File) {
		if l.File, err = filepath.Abs(filepath.Join(dir, l.File)); err != nil {
			return err
		}
	}
	file, err := os.Open(l.File)
	if errors.Is(err, fs.ErrNotExist) {
		return keyErrorf("lists", "%s has no file %q: a relative path starts at the policy file's folder", l.Name, l.File)
	}
	if err != nil {
		return err
	}
	defer file.Close()
	l.Entries, err = ParseList(l.File, file)
	return err
}

// ParseList reads the entries of a list: an address, prefix or range on each line, with
// comments from "#" or ";" on. It clears host bits, and returns the prefixes in order,
// each once and never nil. A bad line gives an [*Error] with name as its File.
func ParseList(name string, r io.Reader) ([]netip.Prefix, error) {
	const longestFile = 256 << 20
	limited := &io.LimitedReader{R: r, N: longestFile + 1}
	lines := bufio.NewScanner(asUTF8(limited))
	entries, number := []netip.Prefix{}, 0
	var invalid *Error
	for invalid == nil && lines.Scan() && limited.N > 0 {
		number++
		if entries, invalid = appendEntries(entries, lines.Text()); len(entries) > 2*MaxListEntries {
			if entries = distinct(entries); len(entries) > MaxListEntries {
				break
			}
		}
	}
	switch err := lines.Err(); {
	case invalid != nil:
		invalid.Line = number
	case limited.N <= 0:
		invalid = errorf("the file is too large: the limit is 256 MiB")
	case errors.Is(err, bufio.ErrTooLong):
		invalid = &Error{Line: number + 1, Message: "the line is too long: a list is plain text, with one entry on each line"}
	case err != nil:
		return nil, err
	default:
		if entries = distinct(entries); len(entries) <= MaxListEntries {
			return entries, nil
		}
		invalid = tooManyEntries()
	}
	invalid.File = name
	return nil, invalid
}

func appendEntries(to []netip.Prefix, line string) ([]netip.Prefix, *Error) {
	entry := line
	if i := strings.IndexAny(line, "#;"); i >= 0 {
		entry = line[:i]
	}
	// Files that were joined end to end keep their byte order marks.
	entry = strings.TrimFunc(entry, func(c rune) bool { return unicode.IsSpace(c) || c == '\ufeff' })
	if strings.Contains(strings.TrimSpace(line), "\r") {
		return to, errorf("the lines end in CR alone: save the file with LF or CRLF")
	}
	if entry == "" {
		return to, nil
	}
	if _, rest, _ := strings.Cut(line, ";"); strings.HasPrefix(line, entry+";") {
		if _, err := appendPrefixes(nil, strings.Split(rest, ";")[0]); err == nil {
			return to, errorf(`%s: ";" starts a comment, so put each entry on a line of its own`, quote(line))
		}
	}
	to, err := appendPrefixes(to, entry)
	if err != nil {
		if strings.ContainsAny(entry, ", \t") {
			err.Message += `; a line holds one entry, and other text goes after "#"`
		}
		return to, err
	}
	last := &to[len(to)-1]
	if last.Addr().Is4In6() && last.Bits() < allMapped.Bits() {
		return to, errorf("%s is IPv4-mapped, which no IPv4 packet matches: write it as IPv4", quote(entry))
	}
	*last = last.Masked()
	return to, checkPrefix(*last)
}

func distinct(prefixes []netip.Prefix) []netip.Prefix {
	slices.SortFunc(prefixes, netip.Prefix.Compare)
	return slices.Compact(prefixes)
}
