package policy

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestContentKeysFillTheirFields(t *testing.T) {
	got := mustParse(t, `rules:
  - {name: a, match: {payload: ["4:'a, b'", 254:?f0?], dns-zone: [Example.COM., .], dns-type: ANY, mark: [16, 0x10/0xf0]}}
  - {name: b, match: {icmp-type: [Echo-Request, 3-4, packet-too-big], icmp-code: 1, ttl: 1-5, ip-length: 28}}`).Rules
	want := Match{
		Payload: []Payload{{4, "a, b", "\xff\xff\xff\xff"}, {254, "\x0f\x00", "\x0f\xf0"}}, DNSZone: []string{"example.com", "."},
		DNSType: []Range{{255, 255}}, Mark: []Mark{{0x10, 0xffffffff}, {0x10, 0xf0}},
	}
	if !reflect.DeepEqual(got[0].Match, want) {
		t.Errorf("got  %+v\nwant %+v", got[0].Match, want)
	}
	for family, types := range map[Family][]Range{IPv4: {{3, 4}, {8, 8}}, IPv6: {{3, 4}, {128, 128}, {2, 2}}} {
		if got := got[1].Match.ICMPTypes(family); !reflect.DeepEqual(got, types) {
			t.Errorf("family %d has the types %v, want %v", family, got, types)
		}
	}
}

func TestContentKeysAreShownPlainlyAndReadBack(t *testing.T) {
	for _, c := range [][3]string{
		{"payload", "0x10 : 0xFF FF 5?", `"16:ffff5?"`},
		{"payload", "0:47455420", `"0:'GET '"`},
		{"payload", "0:ffff'ping'0a", `"0:ffff70696e670a"`},
		{"payload", "0:'a,b',1:'é#: '", `["0:612c62", "1:c3a9233a20"]`},
		{"payload", "0:'$(id)',0:'\"x\"',0:'\t\n\x1b'", `["0:2428696429", "0:227822", "0:090a1b"]`},
		{"payload", "0:'{a: [#@'", `"0:'{a: [#@'"`},
		{"dns-zone", "NO.,null,1.2,.,_sip._udp.example,0/25.2.0.192.in-addr.arpa", `["no", "null", "1.2", ".", "_sip._udp.example", "0/25.2.0.192.in-addr.arpa"]`},
		{"dns-type", "10,255,65280-65534", `["null", any, 65280-65534]`},
		{"mark", "0,16 / 240,1/0xffffffff", "[0x0, 0x10/0xf0, 0x1]"},
		{"icmp-type", "3,ECHO-REPLY", "[echo-reply, 3]"},
	} {
		p := &Policy{Rules: []Rule{{Name: "a"}}}
		mustSet(t, &p.Rules[0], c[0], c[1])
		text := shown(t, p)
		if want := fmt.Sprintf("match: {%s: %s}", c[0], c[2]); !strings.Contains(text, want) || !reflect.DeepEqual(mustParse(t, text), p) {
			t.Errorf("%q is shown as\n%swant %s, and the same when it is read back", c[1], text, want)
		}
	}
}

func TestBadContentValuesAreRefusedWithAGoodOne(t *testing.T) {
	const hex, text = `"0:ffffffff54"`, `"4:'GET '"`
	for _, c := range [][4]string{
		{"payload", "ffff", "no offset", hex},
		{"payload", "'a:b'", "no offset", text},
		{"payload", "4:GET ", "neither hex", text},
		{"payload", "4:‘GET’", "neither hex", text},
		{"payload", `4:"GET"`, "neither hex", text},
		{"payload", "4:'GET", "does not close", text},
		{"payload", `0:'\xff'`, "no escapes", "0d0a"},
		{"payload", "0:fff", "within a byte", "ff5?"},
		{"payload", "0:''", "no bytes", hex},
		{"payload", "-1:ff", "0 to 255", hex},
		{"payload", "255:ffff", "first 256", hex},
		{"payload", "0:" + strings.Repeat("ab", 33), "33 bytes", hex},
		{"dns-zone", "*.example.com", "names under it", "in example.com"},
		{"dns-zone", "a..b", "between the dots", "in example.com"},
		{"dns-zone", "https://example.com", "between the dots", "in example.com"},
		{"dns-zone", strings.Repeat("a", 64), "1 to 63", "in example.com"},
		{"dns-zone", strings.Repeat("a.", 126) + "aa", "253", "in example.com"},
		{"dns-zone", "\u212a.example", "not ASCII", "xn--"},
		{"dns-type", "text", "nearest is txt", "0 to 65535"},
		{"icmp-type", "echo_request", "nearest is echo-request", "0 to 255"},
		{"icmp-code", "port-unreachable", "not a whole number", "0 to 255"},
		{"ttl", "256", "out of range", "0 to 255"},
		{"ip-length", "0:32", "not a whole number", "10-20"},
		{"mark", "1-5", "not a whole number", "0x10/0xf0"},
		{"mark", "0x100000000", "out of range", "0x10/0xf0"},
		{"mark", "0x11/0xf0", "outside the mask", "0x10/0xf0"},
		{"mark", "0/0", "every packet", "0x10/0xf0"},
	} {
		var r Rule
		wantError(t, c[0]+" "+c[1], r.Set(c[0], c[1]), c[2], c[3])
	}
}

func TestContentKeysThatNoPacketMeetsAreRefused(t *testing.T) {
	for keys, want := range map[string]string{
		"match: {dns-zone: a, proto: tcp}":                    "dns-zone: reads DNS over UDP only",
		"match: {dns-type: a, tcp-flags: syn}":                "dns-type: reads DNS over UDP only",
		"match: {payload: '0:00', proto: sctp}":               "payload: reads TCP and UDP only",
		"match: {payload: '0:00', icmp-type: echo-reply}":     "icmp-type: ICMP has no",
		"match: {tcp-window: 0, proto: udp}":                  "tcp-window: only TCP",
		"match: {icmp-code: 0, proto: udp}":                   "icmp-code: needs proto icmp",
		"match: {icmp-type: packet-too-big, proto: icmp}":     "packet-too-big exists only",
		"match: {icmp-type: source-quench, src: '::1'}":       "source-quench exists only",
		"match: {ttl: 1, family: other}":                      "no other packet",
		"match: {dns-zone: a, family: other}":                 "no other packet",
		"rate: 1pps, per: [flow, mark]":                       "flow,mark is too wide",
		"rate: 1pps, per: [dst, sport, ttl, ip-length, mark]": "too wide",
	} {
		_, err := Parse("f", strings.NewReader("rules: [{name: a, "+keys+"}]"))
		wantError(t, keys, err, want)
	}
	for want, m := range map[string]Match{
		"differ in length": {Payload: []Payload{{Bytes: "a"}}},
		"suit its mask":    {Payload: []Payload{{Bytes: "a", Mask: "\xf0"}}},
		"write a.example":  {DNSZone: []string{"A.example."}},
		"unknown":          {ICMPNames: []string{"ping!"}},
		"mask of 0":        {Mark: []Mark{{}}},
		"limit is 5,000":   {Payload: slices.Repeat([]Payload{{0, "a", "\xff"}}, maxPatterns), Mark: []Mark{{1, 1}}},
		"limit is 200,000": {DNSZone: slices.Repeat([]string{"a"}, maxZones+1)},
	} {
		wantError(t, want, (&Policy{Rules: []Rule{{Name: "a", Match: m}}}).Validate(), want)
	}
}
