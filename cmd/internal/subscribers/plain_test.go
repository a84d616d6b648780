package subscribers

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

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
  - {name: Tower-Nord-su6rnrvwqy, description: Tower Nord, rate: 1gbit}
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
		"Jos\xe9,192.0.2.1,1mbit":                   "not UTF-8",
		"a,,1mbit":                                  "would take every packet",
		"a\"b,192.0.2.1,1mbit":                      "row 2, column 1 (name): bare",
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
