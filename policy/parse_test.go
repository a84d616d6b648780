package policy

import (
	"fmt"
	"io"
	"net/netip"
	"os"
	"reflect"
	"strings"
	"testing"
	"unicode/utf16"
)

func mustParse(t testing.TB, text string) *Policy {
	t.Helper()
	p, err := Parse("f", strings.NewReader(text))
	if err != nil {
		t.Fatalf("%.300q: %v", text, err)
	}
	return p
}

func mustSet(t testing.TB, r *Rule, key, value string) {
	t.Helper()
	if err := r.Set(key, value); err != nil {
		t.Fatal(err)
	}
}

func shown(t testing.TB, p *Policy) string {
	t.Helper()
	var text strings.Builder
	if n, err := p.WriteTo(&text); err != nil || int(n) != text.Len() {
		t.Fatalf("WriteTo wrote %d bytes and returned %d, %v", text.Len(), n, err)
	}
	return text.String()
}

// everything is a policy with every key in it, as WriteTo prints it.
func everything(t testing.TB) string {
	t.Helper()
	text, err := os.ReadFile("testdata/everything.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestParseFillsEachField(t *testing.T) {
	got := mustParse(t, `
rules:
  - name: a
    match: {src: 192.0.2.0/24, dst: "192.0.2.1, ::1", proto: tcp, sport: 1-2, dport: [53, 0x50], tcp-flags: "syn,!ack", dscp: ef, fragment: false}
    per: [src/24/48, dst, vlan]
    rate: 8kbit
    excess-burst: 2KiB
    exceed: dscp af12 pcp 3, ecn
`).Rules[0]
	want := Rule{
		Name: "a",
		Match: Match{
			Src:   []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")},
			Dst:   []netip.Prefix{netip.MustParsePrefix("192.0.2.1/32"), netip.MustParsePrefix("::1/128")},
			Proto: []Range{{6, 6}}, SrcPort: []Range{{1, 2}}, DstPort: []Range{{53, 53}, {80, 80}}, DSCP: []Range{{46, 46}},
			TCPFlags: TCPFlags{Set: 0x02, Clear: 0x10}, Fragment: NoFragments,
		},
		Per:         FlowKey{Src: AddressKey{true, 24, 48}, Dst: AddressKey{true, 32, 128}, VLAN: true},
		Rate:        Rate{Bytes, 1, 1e6},
		ExcessBurst: Burst{Tokens: 2048, InBytes: true},
		Exceed:      Action{Do: MarkDSCP | MarkPCP | MarkECN, DSCP: 12, PCP: 3},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestWriteToRepeatsACanonicalFile(t *testing.T) {
	sharing, err := os.ReadFile("testdata/sharing.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{everything(t), string(sharing)} {
		if got := shown(t, mustParse(t, text)); got != text {
			t.Errorf("got:\n%s", got)
		}
	}
	text := everything(t) + string(sharing)
	for _, k := range Keys() {
		if !strings.Contains(text, k.Name+": ") {
			t.Errorf("the sample lacks %s", k.Name)
		}
	}
}

func TestUnsetClearsEveryKey(t *testing.T) {
	for _, r := range mustParse(t, everything(t)).Rules {
		for key := range r.Settings() {
			if err := r.Unset(key); err != nil {
				t.Fatal(err)
			}
		}
		if !reflect.DeepEqual(r, Rule{Name: r.Name}) {
			t.Errorf("left %+v", r)
		}
	}
}

func TestAwkwardNamesRoundTrip(t *testing.T) {
	for _, name := range []string{"true", "No", "null", "007", "1e3", "0x10", "-", "---", "a:", ":", "1:30", ".inf", "...", "2026-01-01", "name"} {
		p := &Policy{Groups: []Rule{{Name: name, Rate: bitRate(1e6)}}, Rules: []Rule{{Name: "r", Parent: name}}}
		if back := mustParse(t, shown(t, p)); !reflect.DeepEqual(back, p) {
			t.Errorf("%q came back as %+v", name, back)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	clean := everything(t)
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(clean)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for name, text := range map[string]string{
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"byte order mark": "\ufeff" + clean,
		"UTF-16":          string(wide),
		"trailing spaces": strings.ReplaceAll(clean, "\n", "  \n"),
		"spaced colons":   strings.ReplaceAll(clean, ": ", " :  "),
		"document marks":  "---\n" + clean + "---\n",
		"upper case":      strings.ToUpper(clean),
	} {
		if got := shown(t, mustParse(t, text)); got != clean && (name != "upper case" || !strings.EqualFold(got, clean)) {
			t.Errorf("%s gave:\n%s", name, got)
		}
	}
}

func TestOtherSpellings(t *testing.T) {
	const flags = "rules:\n- name: a\n  match:\n    tcp-flags: "
	for text, same := range map[string]string{
		flags + "!ack":                         flags + `"!ack"`,
		flags + "! ack":                        flags + `"!ack"`,
		flags + "[syn, !ack]":                  flags + `"syn,!ack"`,
		flags + "syn, !ack":                    flags + `"syn,!ack"`,
		"rules: [{name: 007}]":                 `rules: [{name: "007"}]`,
		"%YAML 1.2\n---\nrules: [{name: 010}]": `rules: [{name: "010"}]`,
		"\ufeff# eth0\r\n\r\n%YAML  1.2 # new\r\n---\r\nrules: []":                                    "rules: []",
		"x-plan: &p {rate: 1pps}\nX-Ports: &q [1, 2]\nrules: [{name: a, <<: *p, match: {dport: *q}}]": "rules: [{name: a, rate: 1pps, match: {dport: [1, 2]}}]",
		"rules: !!seq [!!map {name: !!str 7, match: {dport: !!int 53}}]":                              "rules: [{name: 7, match: {dport: 53}}]",
		"rules: [{name: a, rate: 12.500mbit, burst: 1.500kB}]":                                        "rules: [{name: a, rate: 12.5mbit, burst: 1500B}]",
		`{"rules": [{"name": "a", "description": "\ud83d\uDE00 \u00fc \\ud83d\\ude00"}]}`:             `rules: [{name: a, description: 😀 ü \ud83d\ude00}]`,
		"{}": "rules: []",

		"\ufeff\n {\n\t\"$schema\": \"x\",\n\t\"rules\":[{\"name\":\"a\",\"rate\":\"10\\/s\"}]}": "rules: [{name: a, rate: 10pps}]",

		"rules: [{name: a, match: {src: [::1, 2001:DB8::/32]}}]": `rules: [{name: a, match: {src: "::1,2001:db8::/32"}}]`,

		"rules: [&a {name: a, rate: 1pps, burst: 2}, &b {name: b, rate: 3pps}, {<<: [*b, *a], name: c}]": "rules: " +
			"[{name: a, rate: 1pps, burst: 2}, {name: b, rate: 3pps}, {name: c, rate: 3pps, burst: 2}]",
	} {
		if got, want := mustParse(t, text), mustParse(t, same); !reflect.DeepEqual(got, want) {
			t.Errorf("%q gave:\n%s", text, shown(t, got))
		}
	}
}

func TestMalformedFiles(t *testing.T) {
	const rule = "rules:\n- name: a\n  "
	const match = rule + "match:\n    "
	for text, want := range map[string][]string{
		"":                                               {"f:1:", "rules: []"},
		"# nothing\n---\n":                               {"f:1:", "rules: []"},
		"rules:\n":                                       {"f:1:", "[] for none"},
		"- name: a":                                      {"f:1:", "rules:"},
		"rule: []":                                       {"f:1:", "nearest known key is rules"},
		"malformed: accept":                              {"f:1: malformed:", "drop or pass"},
		"rules: []\n---\nrules: []":                      {"f:2:", "second YAML document"},
		"rules:\n\t- name: a":                            {"f:2:", "tabs"},
		"rules:\n- name: \xe9":                           {"f:2:", "UTF-8"},
		"\n\n{\"rules\": 1}":                             {"f:3:", "must be a list"},
		"rules:\u00a0\n  - name: a":                      {"f:2:", "no-break"},
		"```yaml\nrules: []\n```":                        {"f:1:", "backticks"},
		"// eth0\n{\n\"rules\": []}":                     {"f:", `"#"`},
		match + "dport: 1,000":                           {"f:4:", "leading zero"},
		"rules:\n- rate: 1pps":                           {"f:2:", "no name"},
		"rules:\n- name: a b":                            {"f:2:", "not a name"},
		"rules:\n- name: a\n- name: a":                   {"f:3: a: name:"},
		rule + "brust: 1":                                {"f:3: a:", "nearest known key is burst"},
		rule + "rate: 1pps\n  Rate: 2pps":                {"f:4:", `"rate" is repeated`},
		rule + "dport: 53":                               {"f:3:", "under a rule's match"},
		rule + "rate:":                                   {"f:3: a: rate:", "missing"},
		rule + "rate: [1pps]":                            {"f:3: a: rate:", "not a list"},
		rule + "rate: 1pps\n  burst: 1kB":                {"f:4: a: burst:", "packets"},
		rule + "match:":                                  {"f:3:", "leave it out"},
		rule + "match: *m":                               {"f:3:", "unknown anchor"},
		rule + "match: {dport: 53,80}":                   {"f:3:", "brackets"},
		rule + "match: {tcp-flags: syn,!ack}":            {"f:3:", "quotes"},
		match + "tcp-flags: !ack,syn":                    {"f:4:", "quotes"},
		match + "src: 2001:db8::":                        {"f:4:", "quotes"},
		match + "src: [2001:db8::]":                      {"f:4:", "quotes"},
		match + "dprot: 53":                              {"f:4: a:", "nearest known key is dport"},
		rule + "match: {dport:53}":                       {"f:3:", `space after the colon, as in "dport: 53"`},
		match + "dport:53":                               {"f:4:", "space after the colon"},
		match + "proto: udp\n    dport:53\n  rate: 1pps": {"space after the colon"},
		"rules:\n- name:a":                               {"f:2:", "space after the colon"},
		"rules: [{name: a, rate:1pps}]":                  {"f:1:", "space after the colon"},
		match + "src: @blocked":                          {"f:4:", `"@blocked"`},
		match + "length: > 1000":                         {"f:4:", "write a range"},
		match + "src: '::ffff:0:0/96'":                   {"f:4: a: src:", "write 0.0.0.0/0"},
		rule + "description: Flat #3":                    {"f:3: a: description:", "comment"},
		"%YAML 2.0\n---\nrules: []":                      {"f:1:", "incompatible"},
		match + "src: []":                                {"f:4: a: src:", "empty"},
		match + `src: ""`:                                {"f:4: a: src:", "empty"},
		match + "src: ~":                                 {"f:4: a: src:", "null"},
		match + "src:\n    - ::1\n    - ::g":             {"f:6:", `"::g"`},
		match + "rate: 1pps":                             {"f:4:", "in line with"},
		match + "dport: 53\n    proto: icmp":             {"f:5: a: proto:", "no ports"},
		match + "src: ::1\n    dst: 192.0.2.1\n":         {"f:5: a: dst:", "one family"},
	} {
		_, err := Parse("f", strings.NewReader(text))
		wantError(t, text, err, want...)
	}
}

func TestNoNegationIsDropped(t *testing.T) {
	for _, match := range []string{
		"{src: ! [10.0.0.0/8]}", "{dport: != [22]}", "{src: !not [10.0.0.0/8]}", "! {dport: 22}", "!!not {dport: 22}",
		"{src: ! 10.0.0.0/8}", "{src: !10.0.0.0/8 }", "{dport: [53, ! 22]}", "{dport: !!not 22}", "{! dport: 22}", "\n    !dport: 22",
		"{dport: ! '22'}", "{dport: !<not> 22}", "{dport: !!binary 22}", "{tcp-flags: ! [syn]}", "{tcp-flags: ! 'syn,ack'}",
		"{<<: ! {dport: 22}}", "{<<: ! [{dport: 22}]}", "{dport: *not}", "*none", "{src: '!10.0.0.0/8'}", "{dport: not 22}", "{dport: '!= 22'}",
		"\n    src: !\n    - 10.0.0.0/8", "{src: ![10.0.0.0/8]}",
	} {
		text := "x-a: [&not ! [22], &none ! {dport: 22}]\nrules:\n- name: a\n  match: " + match
		_, err := Parse("f", strings.NewReader(text))
		wantError(t, text, err, "f:", "make an exception")
	}
	for _, text := range []string{"! {rules: []}", "rules: !include []", "rules: [!off {name: a}]", "rules: [{name: a, description: !x y}]"} {
		_, err := Parse("f", strings.NewReader(text))
		wantError(t, text, err, "as a tag")
	}
}

func TestRangeIsTheFewestPrefixes(t *testing.T) {
	for text, want := range map[string]string{
		"192.0.2.10-192.0.2.99":                          "192.0.2.10/31,192.0.2.12/30,192.0.2.16/28,192.0.2.32/27,192.0.2.64/27,192.0.2.96/30",
		"192.0.2.255 - 192.0.3.0":                        "192.0.2.255,192.0.3.0",
		"192.0.2.1-192.0.2.1":                            "192.0.2.1",
		"0.0.0.0-255.255.255.255":                        "0.0.0.0/0",
		"255.255.255.253-255.255.255.255":                "255.255.255.253,255.255.255.254/31",
		"2001:db8::ffff:ffff:ffff:ffff-2001:db8:0:1::ff": "2001:db8::ffff:ffff:ffff:ffff,2001:db8:0:1::/120",
	} {
		var r Rule
		if mustSet(t, &r, "dst", text); keysByName["dst"].get(&r) != want {
			t.Errorf("%s gave %v", text, r.Match.Dst)
		}
	}
}

// By reflection, so that a field which the table of keys lacks is found.
func TestCloneAndEqualKnowEveryField(t *testing.T) {
	for field := range reflect.TypeFor[Match]().Fields() {
		p := &Policy{Rules: []Rule{{}}}
		m := &p.Rules[0].Match
		value := reflect.ValueOf(m).Elem().FieldByIndex(field.Index)
		switch value.Kind() {
		case reflect.Slice:
			value.Set(reflect.MakeSlice(field.Type, 1, 1))
		case reflect.Struct:
			value.Field(0).SetUint(1)
		default:
			value.SetUint(1)
		}
		c := &p.Clone().Rules[0].Match
		if m.Equal(&Match{}) || !m.Equal(c) {
			t.Errorf("Equal misjudges %s", field.Name)
		}
		if value.Kind() == reflect.Slice && value.Pointer() == reflect.ValueOf(c).Elem().FieldByIndex(field.Index).Pointer() {
			t.Errorf("a clone shares %s", field.Name)
		}
	}
}

// endless repeats a text for ever.
type endless string

func (e endless) Read(p []byte) (int, error) {
	return copy(p, strings.Repeat(string(e), len(p)/len(e)+1)), nil
}

func numbered(n int, format string) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format, i, i+1)
	}
	return text.String()
}

func TestLimits(t *testing.T) {
	const nineMerges = "- &r%[2]d {name: r%[2]d, <<: [*r%[1]d, *r%[1]d, *r%[1]d, *r%[1]d, *r%[1]d, *r%[1]d, *r%[1]d, *r%[1]d, *r%[1]d]}\n"
	const aliases = "]}}\n- {name: b, match: *m}\n"
	for _, c := range []struct{ text, want string }{
		{"[" + strings.Repeat("1,", 31<<20), "1,000,000 prefixes"},
		{`["a #",` + strings.Repeat("1,", 2<<20), "1,000,000 prefixes"},
		{"src:\n" + strings.Repeat("- ::1\n", maxPrefixes+100), "1,000,000 prefixes"},
		{"rules:\n- {name: a, match: &m {dport: [" + strings.Repeat("1,", 32_000) + "1]}}\n" + numbered(125, "- {name: r%d-%d, match: *m}\n"), "f:126: r123-124: too many ports and other numbers: the limit is 4,000,000"},
		{strings.Repeat("- name: a\n"+strings.Repeat("  b:\n", 50), 90_000), "8,000,000"},
		{strings.Repeat("a: {"+strings.Repeat("b,", 900_000)+"}\n", 5), "8,000,000"},
		{strings.Repeat("&a ", 2<<20), "too long"},
		{strings.Repeat("[", 100_000), "nesting"},
		{strings.Repeat("- ", 100_000), "nesting"},
		{"rules:\n" + numbered(maxRules+1, "- name: r%d-%d\n"), "f:200002: too many rules: the limit is 200,000"},
		{"groups: [" + numbered(maxRules+1, "{name: r%d-%d},") + "]", "too many groups: the limit is 200,000"},
		{"rules:\n- &r0 {name: r0}\n" + numbered(20, nineMerges), "aliases"},
		{"rules: [&a {name: a, <<: *a}]", "loop"},
		{"rules:\n- {name: a, match: &m {src: ['::1" + strings.Repeat(",::1", maxPrefixes/2) + "'" + aliases, "too many prefixes"},
	} {
		_, err := Parse("f", strings.NewReader(c.text))
		wantError(t, c.text, err, c.want)
	}
	for _, r := range []io.Reader{endless("\x00"), endless("y\n")} {
		_, err := Parse("f", r)
		wantError(t, "endless", err, "64 MiB")
	}
}

func TestSizeCheckPassesWhatTheLimitsAllow(t *testing.T) {
	for _, text := range []string{
		"rules:\n" + numbered(125, "- {name: r%d-%d, match: {dport: ["+strings.Repeat("1,", 31_999)+"1]}}\n"),
		"rules:\n- name: a\n  match:\n    src:\n" + strings.Repeat("    - '::1' # a, b - c: [d]\n", maxPrefixes) + "- name: b\n",
		"groups:\n" + numbered(maxRules, "- name: g%d-%d\n") + "rules:\n" + numbered(maxRules, "- {name: r%d-%d}\n") + "\"lists\":\n- name: l\n",
		"rules:\n" + numbered(maxRules, "- name: r%d-%d\n  description: 'name: a'\n# name: b\n"),
		`{"groups": [{"name": "g"}], "rules": [` + numbered(maxRules-1, `{"name": "r%d-%d"},`) + `{"name": "r"}]}`,
	} {
		if err := checkSize([]byte(text)); err != nil {
			t.Errorf("%.80q: %v", text, err)
		}
	}
}

func TestTooManyEntriesAreRefusedBeforeLoading(t *testing.T) {
	for text, want := range map[string]string{
		"rules:\n" + numbered(maxRules+1, "  - {name: r%d-%d}\n"):                               "too many rules",
		"rules: []\ngroups: # all\n" + numbered(maxRules+1, "- rate: 1pps\n\n  name: g%d-%d\n"): "too many groups",
		`{"rules": [` + numbered(maxRules, `{"name": "r%d-%d"},`) + `{"name": "r"}]}`:           "too many rules",
	} {
		if err := checkSize([]byte(text)); err == nil || !strings.Contains(err.Message, want) {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}

func TestLargestPoliciesParse(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds")
	}
	var subscribers, hosts strings.Builder
	for i := range maxPrefixes {
		if i < maxRules {
			fmt.Fprintf(&subscribers, "- name: s%d\n  match: {dst: [10.%d.%d.%d, \"2001:db8:%[2]x:%x::/64\"]}\n  rate: 100mbit\n", i, i>>16, i>>8&255, i&255, i&0xffff)
		}
		fmt.Fprintf(&hosts, "    - 2001:db8::%x:%x\n", i>>16, i&0xffff)
	}
	if p := mustParse(t, "groups: [{name: g, rate: 1gbit}]\nrules:\n"+subscribers.String()); len(p.Rules) != maxRules {
		t.Errorf("got %d rules", len(p.Rules))
	}
	if p := mustParse(t, "rules:\n- name: a\n  match:\n    src:\n"+hosts.String()); len(p.Rules[0].Match.Src) != maxPrefixes {
		t.Errorf("got %d prefixes", len(p.Rules[0].Match.Src))
	}
}
