package policy

import (
	"net/netip"
	"regexp"
	"strings"
	"time"
	"unicode"

	"github.com/xdp-policer/policer/internal/cidr"
)

// listLine is the latest line of a list's file.
type listLine struct {
	prefixes []netip.Prefix
	// left is 0 for entries that last.
	left time.Duration
	// overwide are those of all lines so far, as in [List].
	overwide []netip.Prefix
}

const seeConversions = `; "Other formats" in the manual's lists.md converts JSON, ipset, DShield and the registries' files`

func (l *listLine) parse(line string) (err *Error) {
	l.prefixes, l.left = l.prefixes[:0], 0
	text, comment := line, ""
	if i := strings.IndexAny(line, "#;"); i >= 0 {
		text, comment = line[:i], line[i:]
	}
	// Files that were joined end to end keep their byte order marks.
	text = strings.TrimFunc(text, func(c rune) bool { return unicode.IsSpace(c) || c == '\ufeff' })
	if strings.Contains(strings.TrimSpace(line), "\r") {
		return errorf("the lines end in CR alone: save the file with LF or CRLF")
	}
	if text == "" {
		return nil
	}
	entry, next := firstColumns(text)
	if l.prefixes, err = appendPrefixes(l.prefixes, entry); err != nil {
		if entry != text || strings.ContainsAny(text, "{[|") {
			err.Message += seeConversions
		}
		return err
	}
	if next != "" && startsWithAddress(next) {
		return errorf("%s has an address in its next column too, which may be a second entry, a mask or the end of a range: "+
			"put one entry on each line%s", quote(text), seeConversions)
	}
	if rest, isField := strings.CutPrefix(comment, ";"); isField && strings.HasPrefix(line, entry+";") && startsWithAddress(strings.Split(rest, ";")[0]) {
		return errorf(`%s: ";" starts a comment, so put each entry on a line of its own`, quote(line))
	}
	l.left = timeLeftIn(comment)
	return l.clearHostBits(&l.prefixes[len(l.prefixes)-1], entry)
}

func (l *listLine) clearHostBits(p *netip.Prefix, entry string) *Error {
	const mostOverwide = 10
	if p.Addr().Is4In6() && p.Bits() < cidr.AllMapped.Bits() {
		return errorf("%s is IPv4-mapped, which no IPv4 packet matches: write it as IPv4", quote(entry))
	}
	isWide := p.Bits() < 4 || p.Addr().Is6() && p.Bits() < 8
	if isWide && *p != p.Masked() && len(l.overwide) < mostOverwide {
		l.overwide = append(l.overwide, *p)
	}
	*p = p.Masked()
	return checkPrefix(*p)
}

func partsColumns(c rune) bool { return c == ',' || unicode.IsSpace(c) }

// column returns the first column of text, and what follows it.
func column(text string) (first, rest string) {
	if end := strings.IndexFunc(text, partsColumns); end >= 0 {
		return text[:end], text[end:]
	}
	return text, ""
}

// spacedJoin is the "/" of a prefix or the "-" of a range, with spaces around it. A dash
// before a word or another dash only parts columns, as it does in a log.
var spacedJoin = regexp.MustCompile(`^[^\s,]+(\s*/\s*[0-9]|\s*-\s*([0-9]|[0-9a-fA-F]*:|$))[^\s,]*`)

// firstColumns returns the entry that a line starts with, and the column after it.
func firstColumns(text string) (entry, next string) {
	entry, rest := column(text)
	if strings.HasSuffix(entry, "-") || strings.HasSuffix(entry, "/") || strings.IndexAny(strings.TrimSpace(rest), "-/") == 0 {
		if joined := spacedJoin.FindString(text); len(joined) > len(entry) {
			entry, rest = joined, text[len(joined):]
		}
	}
	next, _ = column(strings.TrimLeftFunc(rest, partsColumns))
	return strings.Trim(entry, `"`), strings.Trim(next, `"`)
}

func startsWithAddress(text string) bool {
	if end := strings.IndexAny(text, "-/"); end >= 0 {
		text = text[:end]
	}
	_, err := netip.ParseAddr(strings.TrimSpace(text))
	return err == nil
}

// timeLeftIn reads the comment that "list show" gives a timed entry.
func timeLeftIn(comment string) time.Duration {
	text, says := strings.CutSuffix(strings.TrimSpace(comment), " left")
	if !says {
		return 0
	}
	left, _ := time.ParseDuration(strings.TrimSpace(text[1:])) // any other comment gives 0
	return max(left, 0)
}
