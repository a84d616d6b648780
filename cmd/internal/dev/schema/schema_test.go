package main

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"

	"github.com/xdp-policer/policer/policy"
)

const published = "../../../../docs/policy.schema.json"

func read(t *testing.T, path string) []byte {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestPublishedSchemaIsCurrent(t *testing.T) {
	if want, err := generate(); err != nil || !bytes.Equal(read(t, published), want) {
		t.Errorf("%s is stale: run go generate here (%v)", published, err)
	}
}

// judge returns a function that fails the test unless schema and parser both give the verdict.
func judge(t *testing.T) func(text string, valid bool) {
	compiled, err := jsonschema.NewCompiler().Compile(published)
	if err != nil {
		t.Fatal(err)
	}
	return func(text string, valid bool) {
		t.Helper()
		var document any
		if err := yaml.Unmarshal([]byte(text), &document); err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		_, parserErr := policy.Parse("f", strings.NewReader(text))
		if schemaErr := compiled.Validate(document); (schemaErr == nil) != valid || (parserErr == nil) != valid {
			t.Errorf("%s\nwant valid=%v; parser: %v; schema: %v", text, valid, parserErr, schemaErr)
		}
	}
}

func TestSchemaAgreesOnFiles(t *testing.T) {
	agree := judge(t)
	agree(string(read(t, "../../../../policy/testdata/everything.yaml")), true)
	agree(`{"$schema": "policy.schema.json", "rules": []}`, true)
	agree("x-plan: &p {rate: 1pps}\nrules: [{name: a, <<: *p}]", true)
	for _, text := range []string{
		"[]", "rule: []", "rules:", "malformed: accept", "rules: [{rate: 1pps}]", "rules: [{name: a b}]",
		"rules: [{name: a, dport: 53}]", "rules: [{name: a, match: {rate: 1pps}}]", "rules: [{name: a, burst: 5}]",
		"groups: [{name: g}]", "groups: [{name: g, rate: 1pps, observe: true}]",
	} {
		agree(text, false)
	}
}

func TestSchemaAgreesOnValues(t *testing.T) {
	agree := judge(t)
	for _, c := range []struct{ keys, valid, invalid string }{
		{"rate: %s", "1.5gbit|10 Mbit/s|10MB/s|64KiB/s|2KPPS|10/s|3/min|5/8s|20%|1GB/day", "10|10m|10mbps|10mb/s|10MB|fast|-1pps|[1pps]"},
		{"rate: 1mbit, burst: %s", "1500|1500B|64k|64kb|64KiB|80kbit|100ms|2 S", "-1|1.5|lots|null"},
		{"rate: 1pps, per: %s", "src|[src/24/48, dport]|'flow, vlan'", "source|src/24|[]"},
		{"rate: 1pps, per: src, max-flows: %s", "1|16777216", "0|16777217"},
		{"rate: 1pps, per: src, overflow: %s", "share|Drop", "evict"},
		{"rate: 1pps, algorithm: fixed-window, window: %s", "1s|1.5min", "10|soon"},
		{"rate: 1mbit, overhead: %s", "-128|1024", "-129|1025"},
		{"observe: %s", "true|false", "1|maybe"},
		{"conform: %s", "drop|dscp AF11|[dscp 10, ecn]|dscp ef pcp 1", "reject|dscp|[]"},
		{"match: {src: %s}", "192.0.2.1|[10.0.0.0/8, '::1']|'10.0.0.1, 2001:db8::/32'|10.0.0.1-10.0.0.9", "10.0.0.1-9|example.com|10.0.0|[]|5"},
		{"match: {dport: %s}", "0|65535|1-2|[53, 80-90]|'53,80'", "65536|-1|http|[[53]]|'053'"},
		{"match: {proto: %s}", "TCP|[udp, 47]|255", "256|tpc"},
		{"match: {dscp: %s}", "ef|63", "64|af44"},
		{"match: {vlan: %s}", "4095", "4096"},
		{"match: {icmp-type: %s}", "255|[Echo-Request, 3-4]|mld2-listener-report", "256|echo"},
		{"match: {icmp-code: %s}", "0|255", "256|echo-request"},
		{"match: {tcp-window: %s}", "0|1024-65535", "65536"},
		{"match: {ttl: %s}", "0|240-255", "256"},
		{"match: {ip-length: %s}", "65535|0-32", "65536"},
		{"match: {payload: %s}", `"0:FFff5?"|"4:'GET '"|["0x10:0xff 00", "0:ff'a,b'"]`, `ffff|"4:GET"|"4:'GET"|"0:"|5`},
		{"match: {dns-type: %s}", "ANY|[txt, 65535]|'null'", "text|65536"},
		{"match: {dns-zone: %s}", "Example.com.|[., _a.b-c]", "'*.example.com'|.com|a..b"},
		{"match: {mark: %s}", "0x10|4294967295|[0x10/0xf0, 0]", "4294967296|1-2|1/"},
		{"rate: 1pps, per: %s", "[ttl, ip-length, mark]", "payload"},
		{"match: {length: %s}", "4294967295", "4294967296"},
		{"match: {tcp-flags: %s}", "syn|'syn,!ack'|[syn, '!ack']", "sin|2"},
		{"match: {family: %s}", "ipv4|[ipv6, other]", "inet"},
		{"match: {fragment: %s}", "true|false", "first"},
	} {
		for valid, values := range map[bool]string{true: c.valid, false: c.invalid} {
			for value := range strings.SplitSeq(values, "|") {
				agree("rules: [{name: a, "+fmt.Sprintf(c.keys, value)+"}]", valid)
			}
		}
	}
}
