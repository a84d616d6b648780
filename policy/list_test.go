package policy

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode/utf16"
)

func TestListFilesAsTheyCome(t *testing.T) {
	const clean = "; a feed\n\n2001:DB8::1/32\n198.51.100.7 ; SBL1\n  192.0.2.77/24\t# host bits\n198.51.100.7\n203.0.113.1 - 203.0.113.3;spam"
	const want = "[192.0.2.0/24 198.51.100.7/32 203.0.113.1/32 203.0.113.2/31 2001:db8::/32]"
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(clean)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for name, text := range map[string]string{
		"clean": clean, "CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "UTF-16": string(wide),
		"joined": "\ufeff" + clean + "\n\ufeff" + clean, "Latin-1 comment": "# caf\xe9\n" + clean,
	} {
		if got, err := ParseList("f", strings.NewReader(text)); err != nil || fmt.Sprint(got) != want {
			t.Errorf("%s gave %v, %v", name, got, err)
		}
	}
	if got, err := ParseList("f", strings.NewReader("")); got == nil || len(got) > 0 || err != nil {
		t.Errorf("an empty file gave %#v, %v", got, err)
	}
}

func TestBadLineOfAListIsNamed(t *testing.T) {
	for line, want := range map[string]string{
		"<html>": "not an IP address", "192.0.2.1/33": "0 to 32", "192.0.2.1 192.0.2.2": "one entry", "192.0.2.1, 2001:db8::/32": "one entry",
		"192.0.2.0 255.255.255.0": "a mask", "192.0.2.0\t192.0.2.255\t24\t7": "Other formats", `{"cidr":"192.0.2.0/24"}`: "Other formats", "[": "Other formats",
		"add bad 192.0.2.1": "Other formats", "apnic|NZ|ipv4|192.0.2.0|256": "Other formats", "192.0.2.1 - 192.0.2.256": "not an IP", "192.0.2.1 -": "not an IP",
		"192.0.2.0/ spam": "prefix length", "192.0.2.1 - 192.0.2.9 192.0.2.10": "one entry", ",192.0.2.1": "not an IP",
		"192.0.2.1;192.0.2.2": "line of its own", "192.000.002.001": "leading zeros", "::ffff:192.0.2.1": "write 192.0.2.1",
		"::ffff:192.0.2.0/24": "IPv4-mapped", "# feed\r192.0.2.1": "CR alone", strings.Repeat("1", 1<<17): "too long", "@other": "not an IP",
	} {
		_, err := ParseList("f", strings.NewReader("# feed\n192.0.2.1\n"+line+"\n192.0.2.2\n"))
		wantError(t, line, err, "f:3: ", want)
	}
}

func TestColumnsAfterAnEntryAreIgnored(t *testing.T) {
	for line, want := range map[string]string{
		"192.0.2.1\t7": "192.0.2.1/32", "192.0.2.1,spam,192.0.2.9": "192.0.2.1/32", `"2001:db8::1","scan"`: "2001:db8::1/128",
		"192.0.2.0 /24 x": "192.0.2.0/24", "192.0.2.0/ 24": "192.0.2.0/24", "192.0.2.0 / 24,x": "192.0.2.0/24", "192.0.2.1 /login": "192.0.2.1/32",
		"192.0.2.0 - 192.0.2.3 spam": "192.0.2.0/30", "192.0.2.0- 192.0.2.3": "192.0.2.0/30", "fd00:: -fd00::3,x": "fd00::/126",
		"192.0.2.1 - - [29/Dec/2026]": "192.0.2.1/32", "192.0.2.1 - bad host": "192.0.2.1/32", "192.0.2.1 2026-12-29 05:00:00": "192.0.2.1/32",
	} {
		if got, err := ParseList("f", strings.NewReader(line)); err != nil || fmt.Sprint(got) != "["+want+"]" {
			t.Errorf("%s gave %v, %v", line, got, err)
		}
	}
}

func TestListFileGivesTimesAndLinesThatLookCutOff(t *testing.T) {
	var l List
	err := l.Read("f", strings.NewReader("192.0.2.1  # 5s left\r\n192.0.2.1 # 1h0m1s left\n192.0.2.1 # 9s left\n"+
		"224.0.0.0/3 # 5s left\n224.0.0.0/3\n224.0.0.0/3 # 5s left\n224.0.0.9/3 # none left\n"))
	if got := fmt.Sprint(l.Entries, l.Timed, l.Overwide); err != nil || got != "[224.0.0.0/3] [{192.0.2.1/32 1h0m1s}] [224.0.0.9/3]" {
		t.Errorf("got %s, %v", got, err)
	}
	if err := l.Read("f", strings.NewReader("10.0.0.1/4\n2001:db8::/8\n2001:db8::/7")); err != nil || fmt.Sprint(l.Overwide) != "[2001:db8::/7]" {
		t.Errorf("got %v, %v", l.Overwide, err)
	}
}

// The line in the error shows where the reading stopped.
func TestListFilesAreRefusedAsSoonAsTheirTotalIsPassed(t *testing.T) {
	if testing.Short() {
		t.Skip("it reads millions of entries")
	}
	t.Parallel()
	// Each range is 100 prefixes, and the file a little more than a sixteenth of the room.
	path := filepath.Join(t.TempDir(), "f")
	var text []byte
	for i := range ListRoom/100/MaxLists + 1 {
		text = fmt.Appendf(text, "%x::1-%[1]x:f:ffff:ffff:ffff:ffff:ffff:ffff\n", i+1)
	}
	if err := os.WriteFile(path, text, 0o600); err != nil {
		t.Fatal(err)
	}
	p := &Policy{}
	for i := range MaxLists {
		p.Lists = append(p.Lists, List{Name: fmt.Sprint("l", i), File: path})
	}
	wantError(t, "16 lists", p.ReadLists(""), "f:2486: ", "4,000,000")

	_, err := ParseList("f", strings.NewReader(strings.Repeat("\n", mostListSteps-1000)+strings.Repeat("1::1-1:f:ffff:ffff:ffff:ffff:ffff:ffff\n", 50)+"bad"))
	wantError(t, "repeats", err, "f:7999011: ", "repeats")
}

func TestBanTakesSecondsDaysAndWeeks(t *testing.T) {
	for text, want := range map[string]time.Duration{"600": 10 * time.Minute, "2d": 2 * day, "1.5W": 252 * time.Hour, "5ms": 5 * time.Millisecond, "0": 0, "-1": 0, "1.000": 0, "w": 0} {
		var r Rule
		if err := r.Set("ban", text); r.Ban != want || (err == nil) != (want != 0) {
			t.Errorf("%s gave %v, %v", text, r.Ban, err)
		}
	}
}

func TestRefusedLists(t *testing.T) {
	for text, want := range map[string]string{
		"lists: [{name: a}]\nrules: [{name: a, rate: 1pps, per: src, ban-into: '@a'}]":            "ban-into: needs ban",
		"lists: [{name: a}]\nrules: [{name: a, rate: 1pps, per: flow, ban: 1s, ban-into: '@a'}]":  "one address",
		"lists: [{name: a}]\nrules: [{name: a, rate: 1pps, per: dport, ban: 1s, ban-into: '@a'}]": "one address",
		"lists: [a]": "f:1: lists: a list is declared", "lists: {a: b}": "must be a list", "lists: [{file: a}]": "not a name",
		"lists:\n- name: a\n- name: a": "f:3: lists: two lists", "lists: [{name: a, entries: [192.0.2.1]}]": "name and file",
		"lists: [{name: a, file: ''}]": "empty", "lists:\n" + numbered(MaxLists+1, "- name: l%d-%d\n"): "f:18: lists: too many",
		"lists: [{name: blocked}]\nrules: [{name: a, match: {dst: '@bloked'}}]":                 "f:2: a: dst: there is no list \"bloked\"",
		"lists: [{name: blocked}]\nrules: [{name: a, match: {src: '@blocked', family: other}}]": "no other packet",
	} {
		_, err := Parse("f", strings.NewReader(text))
		wantError(t, text, err, want)
	}
}

func TestReadListsStartsAtThePolicysFolder(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "a.txt")
	if err := os.WriteFile(path, []byte("192.0.2.1\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	p := &Policy{Lists: []List{{Name: "a", File: "a.txt"}, {Name: "b"}}}
	if err := p.ReadLists(dir); err != nil || p.Lists[0].File != path || len(p.Lists[0].Entries) != 1 || p.Lists[1].Entries != nil {
		t.Errorf("got %+v, %v", p.Lists, err)
	}
	p.Lists[1].File = "b.txt"
	wantError(t, "a missing file", p.ReadLists(dir), "b has no file")
}

func TestReadListsTakesAPipeOnlyWithAWriter(t *testing.T) {
	path := filepath.Join(t.TempDir(), "feed")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	p := &Policy{Lists: []List{{Name: "a", File: path}}}
	wantError(t, "no writer", p.ReadLists("."), "a pipe that nothing writes to")

	writer, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	read := make(chan error)
	go func() { read <- p.ReadLists(".") }()
	// This is more than a pipe holds, so the reader has it open before the writer ends.
	_, err = writer.WriteString(strings.Repeat("192.0.2.1\n", 200_000))
	if err := errors.Join(err, writer.Close(), <-read); err != nil || len(p.Lists[0].Entries) != 1 {
		t.Errorf("with a writer: got %v, %v", p.Lists[0].Entries, err)
	}
}
