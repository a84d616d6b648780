package policy

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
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
		"<html>": "not an IP address", "192.0.2.1/33": "0 to 32", "192.0.2.1 192.0.2.2": "one entry", "192.0.2.1,spam": "one entry",
		"192.0.2.1;192.0.2.2": "line of its own", "192.000.002.001": "leading zeros", "::ffff:192.0.2.1": "write 192.0.2.1",
		"::ffff:192.0.2.0/24": "IPv4-mapped", "# feed\r192.0.2.1": "CR alone", strings.Repeat("1", 1<<17): "too long", "@other": "not an IP",
	} {
		_, err := ParseList("f", strings.NewReader("# feed\n192.0.2.1\n"+line+"\n192.0.2.2\n"))
		wantError(t, line, err, "f:3: ", want)
	}
}

func TestLimitOfAListCountsDistinctEntries(t *testing.T) {
	var text []byte
	for a, i := netip.MustParseAddr("10.0.0.0"), 0; i < MaxListEntries; a, i = a.Next(), i+1 {
		text = append(a.AppendTo(text), '\n')
	}
	if got, err := ParseList("f", strings.NewReader(string(text)+"10.0.0.0")); len(got) != MaxListEntries {
		t.Errorf("got %d entries, %v", len(got), err)
	}
	_, err := ParseList("f", strings.NewReader(string(text)+"192.0.2.1"))
	wantError(t, "one more", err, "1,000,000")
}

func TestRefusedLists(t *testing.T) {
	for text, want := range map[string]string{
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
