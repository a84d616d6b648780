package review

import (
	"fmt"
	"strings"
	"testing"

	"github.com/xdp-policer/policer/loader"
)

func TestRulesHiddenByTheirContent(t *testing.T) {
	for _, c := range []struct {
		first, second string
		hidden        bool
	}{
		{"dns-zone: example.com", "dns-zone: [a.example.com, b.example.com]", true},
		{"dns-zone: .", "dns-zone: org, dns-type: any", true},
		{"dns-zone: a.example.com", "dns-zone: example.com", false},
		{"dns-zone: example.com", "dns-zone: anexample.com", false},
		{"dns-zone: a.long-zone.example.com", "dns-zone: b.long-zone.example.com", false},
		{"dns-zone: example.com", "proto: udp", false},
		{"payload: '20:f?'", "payload: '19:00ff00'", true},
		{"payload: '20:ff'", "payload: '20:f?'", false},
		{"payload: '20:ff??'", "payload: '20:ff'", false},
		{"payload: '20:ff'", "proto: udp", false},
		{"mark: 0x10/0xf0", "mark: [0x11, 0x110]", true},
		{"mark: 0x10/0xf0", "mark: 0x20", false},
		{"icmp-type: echo-request", "icmp-type: 128, family: ipv6, icmp-code: 0", true},
		{"icmp-type: echo-request", "icmp-type: 128", false},
		{"ttl: 1-64", "ttl: 64, ip-length: 40", true},
	} {
		want := map[bool]string{true: "the earlier rule a hides it"}[c.hidden]
		wantWarning(t, fmt.Sprintf("rules: [{name: a, match: {%s}}, {name: b, match: {%s}}]", c.first, c.second), Ethernet, want)
	}
}

func TestExceptionBehindAWiderPayload(t *testing.T) {
	const rules = "rules: [{name: a, match: {payload: '20:ff'}, rate: 1pps}, {name: b, match: {payload: '%s', src: 192.0.2.1}}]"
	wantWarning(t, fmt.Sprintf(rules, "20:?f"), Ethernet, "the wider rule a comes earlier")
	wantWarning(t, fmt.Sprintf(rules, "20:?e"), Ethernet, "")
}

func TestTheOrderOfManyZonesIsChecked(t *testing.T) {
	var text strings.Builder
	for i := range 12_000 {
		fmt.Fprintf(&text, "- {name: r%d, match: {dport: 53, dns-zone: z%[1]d.example}}\n", i)
	}
	wantWarning(t, "rules:\n"+text.String()+"- {name: last, match: {dport: 53, dns-zone: www.z11000.example}}", Ethernet, "r11000 hides it")
}

func TestContentThatNoPacketHas(t *testing.T) {
	ingress := loader.Device{Name: "eth0", Ethernet: true, Direction: loader.Ingress}
	egress := loader.Device{Name: "eth0", Ethernet: true, Direction: loader.Egress}
	for _, c := range []struct {
		keys string
		link loader.Device
		want string
	}{
		{"match: {proto: [udp, tcp], dns-type: any}", Ethernet, "proto tcp of rule a never matches"},
		{"match: {proto: [udp, icmp], payload: '0:00'}", Ethernet, "proto icmp of rule a never matches"},
		{"match: {ip-length: '1,500'}", Ethernet, "ip-length 1 of rule a never matches"},
		{"match: {ip-length: 20}", Ethernet, ""},
		{"match: {ip-length: 0-32, payload: '4:00'}", Ethernet, "at least 33"},
		{"match: {ip-length: 0-33, payload: ['4:00', '9:00']}", Ethernet, ""},
		{"match: {ip-length: 0-44, dns-type: any}", Ethernet, "at least 45"},
		{"match: {family: other}, rate: 1pps, per: ttl", Ethernet, "per names ttl, which none of its packets has"},
		{"match: {icmp-type: echo-request}, rate: 1pps, per: sport", Ethernet, "per names sport"},
		{"match: {mark: 1}", ingress, "before nftables"},
		{"rate: 1pps, per: mark", ingress, "before nftables"},
		{"match: {mark: 1}", egress, ""},
		{"match: {mark: 1}", Ethernet, ""},
	} {
		wantWarning(t, "rules: [{name: a, "+c.keys+"}]", c.link, c.want)
	}
}
