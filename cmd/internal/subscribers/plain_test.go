package subscribers

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/xdp-policer/policer/policy"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sample(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile("testdata/" + name)
	must(t, err)
	return string(text)
}

func plain(text string, o Options, columns ...string) (*policy.Policy, []string, error) {
	var mappings []Mapping
	for _, c := range columns {
		m, err := ParseMapping(c)
		if err != nil {
			return nil, nil, err
		}
		mappings = append(mappings, m)
	}
	return Plain(File{"t.csv", strings.NewReader(text)}, mappings, o)
}

func printed(t *testing.T, p *policy.Policy) string {
	t.Helper()
	var text strings.Builder
	_, err := p.WriteTo(&text)
	must(t, err)
	return text.String()
}

func wantPolicy(t *testing.T, got *policy.Policy, text string) {
	t.Helper()
	want, err := policy.Parse("want", strings.NewReader(text))
	must(t, err)
	if printed(t, got) != printed(t, want) {
		t.Errorf("got:\n%s\nwant:\n%s", printed(t, got), printed(t, want))
	}
}

func wantRefusal(t *testing.T, err error, phrase string) {
	t.Helper()
	if !errors.As(err, new(*policy.Error)) || !strings.Contains(err.Error(), phrase) {
		t.Errorf("got %v, want an invalid policy with %q", err, phrase)
	}
}

// The names are spelled out because they must not change between releases: buckets go by name.
const samplePolicy = `
groups:
  - {name: Tower-Nord-su6rnrvwqy, description: Tower Nord, rate: 1gbit, fair: children}
rules:
  - {name: alice, match: {dst: [198.51.100.7, "2001:db8:7::/56"]}, rate: 100mbit, parent: Tower-Nord-su6rnrvwqy}
  - {name: Jose-Garcia-s6hn7gnfvv, description: José García, match: {dst: 198.51.100.8}, rate: 2.5mbit, burst: 128000, parent: Tower-Nord-su6rnrvwqy}
  - {name: "1042", match: {dst: [198.51.100.16/29, "2001:db8:10::/56"]}, rate: 1500kbit}`

func TestTablesAsSpreadsheetsSaveThem(t *testing.T) {
	clean := sample(t, "subscribers.csv")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	must(t, err)
	for name, text := range map[string]string{
		"clean":           clean,
		"byte order mark": "\ufeff" + clean,
		"UTF-16":          utf16,
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(clean, "\n", "\r"),
		"tabs":            strings.ReplaceAll(clean, ",", "\t"),
		"semicolons":      strings.Replace(strings.ReplaceAll(clean, ",", ";"), "2.5mbit", "2,5 Mbit/s", 1),
		"empty rows":      strings.ReplaceAll(clean, "\n", "\n,,,,\n\n"),
		"title":           "Export of May\n\n" + clean,
		"headings":        strings.Replace(clean, "name,dst,rate", " Name ,DST,Rate", 1),
		"exponent":        strings.Replace(clean, "128000", "1.28E+05", 1),
		"thousands":       strings.Replace(clean, "128000", "128\u00a0000", 1),
		"decomposed":      strings.Replace(clean, "é", "e\u0301", 1),
	} {
		t.Run(name, func(t *testing.T) {
			p, warnings, err := plain(text, Options{})
			must(t, err)
			wantPolicy(t, p, samplePolicy)
			if warnings != nil {
				t.Errorf("warned: %q", warnings)
			}
		})
	}
}

func TestColumnsBaseAndDefaults(t *testing.T) {
	base, err := policy.Parse("base", strings.NewReader("groups: [{name: n, description: North, rate: 1gbit}]\nrules: [{name: ssh, match: {proto: tcp, dport: 22}}]"))
	must(t, err)
	p, warnings, err := plain("Account;Name;v4;v6;Down Mbps;parent;Phone\n7;Mill;192.0.2.1;2001:db8::1;1,500;North;555\n",
		Options{Base: *base, Defaults: policy.Rule{Overhead: 24}, Decimal: Comma},
		"account=name", "Name=description", "v4=dst", "v6=dst", "Down Mbps=rate:mbit")
	must(t, err)
	wantPolicy(t, p, `
groups: [{name: n, description: North, rate: 1gbit}]
rules:
  - {name: ssh, match: {proto: tcp, dport: 22}}
  - {name: "7", description: Mill, match: {dst: [192.0.2.1, "2001:db8::1"]}, rate: 1.5mbit, overhead: 24, parent: n}`)
	if len(warnings) != 1 || !strings.Contains(warnings[0], "Phone") {
		t.Errorf("got %q, want a warning of the unused column", warnings)
	}
}

func TestDeviceColumnIsAMatchOnlyIfMapped(t *testing.T) {
	const table = "name,dst,rate,Device\nann,192.0.2.1,10mbit,hAP-ac2\n"
	for want, columns := range [][]string{nil, {"Device=device"}} {
		p, _, err := plain(table, Options{}, columns...)
		must(t, err)
		if got := p.Rules[0].Match.Device; len(got) != want {
			t.Errorf("with the mappings %q, the rule matches on the devices %q", columns, got)
		}
	}
}

func TestBadCellsAreNamed(t *testing.T) {
	for rows, want := range map[string]string{
		"a,192.0.2.1,fast":                          "row 2, column 3 (rate)",
		"\n\na,192.0.2.300,1mbit":                   "row 4, column 2 (dst)",
		"a,\"192.0.2.1\n192.0.2.2\",1mbit\nb,x,1/s": "row 3, column 2 (dst)",
		"a,192.0.2.1,2,5mbit":                       "row 2, column 4: the row has 4 cells",
		"a,192.0.2.1,1.500mbit":                     "--decimal",
		"a,192.0.2.1,1mbit\na,192.0.2.2,2mbit":      `row 3, column 3 (rate): "2mbit" differs from "1mbit" in row 2`,
		",192.0.2.1,1mbit":                          "row 2, column 1 (name): the name is empty",
		"1.2E+11,192.0.2.1,1mbit":                   "rounded",
		"Jos\xe9,192.0.2.1,1mbit":                   "--encoding windows-1252",
		"a,,1mbit":                                  "would take every packet",
		"\"a\"b,192.0.2.1,1mbit":                    "row 2, column 1 (name): extraneous",
		"":                                          "would lift every limit",
	} {
		_, _, err := plain("name,dst,rate\n"+rows, Options{})
		wantRefusal(t, err, want)
	}
}

func TestTextStaysText(t *testing.T) {
	for _, text := range []string{`x", conform: drop}`, "a: b # c", "*alias", "&anchor", "!tag", "- item", "{a}", "null", "true", "0x10", "|", `\`, "'", "---", "<<", "东京"} {
		cell := `"` + strings.ReplaceAll(text, `"`, `""`) + `"`
		p, _, err := plain("dst,name,rate\n192.0.2.1,"+cell+",1mbit", Options{})
		must(t, err)
		again, err := policy.Parse("printed", strings.NewReader(printed(t, p)))
		must(t, err)
		if r := again.Rules[0]; !reflect.DeepEqual(again.Rules, p.Rules) || r.Name != text && r.Description != text {
			t.Errorf("%q came back as %+v", text, again.Rules)
		}
	}
}

func TestNamesDependOnNoOtherRow(t *testing.T) {
	alike := []string{"José", "Jose", "Josè", "Jo se", "Jo-se", "東京", "大阪", strings.Repeat("a", 70), strings.Repeat("a", 71)}
	namesOf := func(originals []string) (names []string) {
		var rows strings.Builder
		for i, original := range originals {
			fmt.Fprintf(&rows, "%s,192.0.2.%d,1mbit\n", original, i)
		}
		p, _, err := plain("name,dst,rate\n"+rows.String(), Options{})
		must(t, err)
		for _, r := range p.Rules {
			names = append(names, r.Name)
		}
		return names
	}
	all := namesOf(alike)
	for i := range alike {
		if rest := namesOf(alike[i:]); len(rest) != len(alike)-i || !slices.Equal(rest, all[i:]) {
			t.Errorf("without the first %d rows, %q became %q", i, all[i:], rest)
		}
	}
}

func TestAnotherEncoding(t *testing.T) {
	western, err := charmap.Windows1252.NewEncoder().String(sample(t, "subscribers.csv"))
	must(t, err)
	p, _, err := plain(western, Options{Encoding: charmap.Windows1252})
	must(t, err)
	wantPolicy(t, p, samplePolicy)
	_, _, err = plain("name,dst,D\xe9bit\na,192.0.2.1,1", Options{}, "Débit=rate:mbit")
	wantRefusal(t, err, "--encoding")
}

func TestGroupsAreFairUnlessTheirRowsSayOtherwise(t *testing.T) {
	p, _, err := plain(`name,dst,rate,parent,per,weight
site,,1gbit,,,
north,,500mbit,site,,
south,,500mbit,site,,7
homes,,50mbit,site,dst,
a,10.0.0.1,1mbit,north,,3
b,10.0.0.2,1mbit,north,,
c,10.0.0.3,1mbit,south,,
d,10.0.1.0/24,1mbit,homes,,`, Options{})
	must(t, err)
	p.Rules = nil
	wantPolicy(t, p, `
groups:
  - {name: site, rate: 1gbit, fair: children}
  - {name: north, rate: 500mbit, parent: site, fair: children, weight: 4}
  - {name: south, rate: 500mbit, parent: site, fair: children, weight: 7}
  - {name: homes, rate: 50mbit, parent: site, per: dst, weight: 1}`)
}

func TestAfterComesLast(t *testing.T) {
	const uplink = "groups: [{name: uplink, rate: 1gbit}]\n"
	var o Options
	for into, text := range map[*policy.Policy]string{&o.Base: uplink + "rules: [{name: ssh, match: {dport: 22}}]", &o.After: uplink + "rules: [{name: rest, rate: 1mbit, parent: uplink}]"} {
		p, err := policy.Parse("f", strings.NewReader(text))
		must(t, err)
		*into = *p
	}
	p, _, err := plain("name,dst,rate,parent\na,192.0.2.1,5mbit,uplink", o)
	must(t, err)
	wantPolicy(t, p, uplink+"rules: [{name: ssh, match: {dport: 22}}, {name: a, match: {dst: 192.0.2.1}, rate: 5mbit, parent: uplink}, {name: rest, rate: 1mbit, parent: uplink}]")
	_, _, err = plain("name,dst,rate\nrest,192.0.2.1,5mbit", o)
	wantRefusal(t, err, "row 2, column 1 (name): the policy of --base or --after also has")
	_, _, err = plain("name,dst,rate\n", o)
	wantRefusal(t, err, "would lift every limit")
}

const badTable = `name,dst,rate,parent,guarantee
tower,,1gbit,,
good,192.0.2.1,1mbit,tower,
lost,192.0.2.2,1mbit,towre,
two,192.0.2.300,fast,tower,
good,192.0.2.4,2mbit,,
greedy,192.0.2.5,1mbit,tower,2mbit
bare,,1mbit,,
"a"b,192.0.2.6,1mbit,,
good,192.0.2.7,,,
`

var badCells = []string{
	"row 4, column 4 (parent): there is no group", "row 5, column 2 (dst)", "row 5, column 3 (rate)", "row 6, column 3 (rate)",
	"row 7, column 5 (guarantee)", "row 8: ", "row 9, column 1 (name)",
}

func TestManyBadCellsAreNamedAtOnce(t *testing.T) {
	_, _, err := plain(badTable, Options{})
	if wantRefusal(t, err, ""); !slices.EqualFunc(strings.Split(err.Error(), "\n"), badCells, strings.Contains) {
		t.Errorf("got:\n%v", err)
	}
	_, _, err = plain("name,dst,rate\n"+strings.Repeat("a,x,1mbit\n", 1000), Options{})
	if wantRefusal(t, err, "more cells are bad"); strings.Count(err.Error(), "(dst)") != 20 {
		t.Errorf("got:\n%v", err)
	}
}

func TestSkipBadLeavesRowsOut(t *testing.T) {
	p, warnings, err := plain(badTable, Options{SkipBad: true})
	must(t, err)
	wantPolicy(t, p, "groups: [{name: tower, rate: 1gbit, fair: children}]\nrules: [{name: good, match: {dst: [192.0.2.1, 192.0.2.7]}, rate: 1mbit, parent: tower}]")
	if !slices.EqualFunc(warnings, append(slices.Clone(badCells), "left out 6 bad rows"), strings.Contains) {
		t.Errorf("got %q", warnings)
	}
	// None of these may quietly take the limits off other rows.
	for want, text := range map[string]string{
		"is the parent of other rows": strings.Replace(badTable, "1gbit", "fast", 1),
		"a group needs a rate":        strings.Replace(badTable, "1gbit", "", 1),
		"runs on into later rows":     strings.Replace(badTable, "lost", `"lost`, 1),
		"would lift every limit":      "name,dst,rate\na,x,1mbit",
	} {
		_, _, err := plain(text, Options{SkipBad: true})
		wantRefusal(t, err, want)
	}
}

func numbered(n int, format string) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format, i, i>>16, byte(i>>8), byte(i))
	}
	return text.String()
}

// The bytes that are allocated stand for the work, since they are the same on every machine.
func TestOddTablesCostLittle(t *testing.T) {
	const header, row = "name,dst,rate", "r%d,10.%d.%d.%d,1mbit\n"
	for name, c := range map[string]struct{ text, refusal string }{
		"empty headings":    {header + strings.Repeat(",", 10_000) + "\n" + numbered(4000, row), ""},
		"repeated headings": {header + strings.Repeat(",dst", 10_000) + "\n" + numbered(4000, row), ""},
		"a huge cell":       {header + "\na,\"" + strings.Repeat("1,", 4<<20) + "\",1mbit", "row 2: the row is too long"},
		"a huge row":        {header + "\na" + strings.Repeat(",\"\n\"", 1<<20), "row 2: the row is too long"},
		"a huge header":     {header + strings.Repeat(",", 8<<20), "found no header"},
		"many lines":        {header + strings.Repeat("\n,", 2<<20), "2,000,000 lines"},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, _, err := plain(c.text, Options{})
		runtime.ReadMemStats(&after)
		if spent := (after.TotalAlloc - before.TotalAlloc) >> 20; spent > 100 {
			t.Errorf("%s took %d MiB", name, spent)
		}
		if c.refusal == "" {
			must(t, err)
		} else {
			wantRefusal(t, err, c.refusal)
		}
	}
}

func TestPolicyThatCouldNotBeReadIsNotPrinted(t *testing.T) {
	for want, c := range map[string]struct {
		letter string
		rules  int
	}{"64 MiB": {"\U000e0001", 27_000}, "8,000,000": {",?", 21_000}} {
		p := &policy.Policy{Rules: make([]policy.Rule, c.rules)}
		for i := range p.Rules {
			p.Rules[i] = policy.Rule{Name: "r", Description: strings.Repeat(c.letter, 254/len([]rune(c.letter)))}
		}
		_, err := Print(p)
		wantRefusal(t, err, want)
	}
}
