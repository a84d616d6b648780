package cni

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
	"github.com/xdp-policer/policer/policy/model"
)

func limitsOf(t *testing.T, keys string) []limit {
	t.Helper()
	_, limits, err := readConfig([]byte("{" + keys + "}"))
	if err != nil {
		t.Fatal(err)
	}
	return limits
}

func wantPolicy(t *testing.T, got *policy.Policy, text string) {
	t.Helper()
	want, err := policy.Parse("want", strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	if textOf(got) != textOf(want) {
		t.Errorf("got:\n%s\nwant:\n%s", textOf(got), textOf(want))
	}
}

func TestKeysOfTheBandwidthPlugin(t *testing.T) {
	const plain = "rules: [{name: bandwidth, rate: 10mbit}]"
	for keys, want := range map[string]string{
		`"ingressRate": 10000000`:                                                                                plain,
		`"ingressRate": 10000000, "ingressBurst": 8000`:                                                          plain,
		`"ingressRate": 10000000, "ingressBurst": 8000000`:                                                       "rules: [{name: bandwidth, rate: 10mbit, burst: 1000000}]",
		`"ingressRate": 10000000, "ingressBurst": 2147483647`:                                                    plain,
		`"ingressRate": 10000000, "ingressBurst": 2147483648`:                                                    plain,
		`"ingressRate": 10000000, "ingressBurst": 4294967296`:                                                    plain,
		`"ingressRate": 10000000, "ingressBurst": 34359738368`:                                                   plain,
		`"ingressRate": 10000000, "ingressBurst": 34359738359`:                                                   plain,
		`"runtimeConfig": {"bandwidth": {"IngressRate": 10000000, "IngressBurst": 4294967295, "EgressRate": 0}}`: plain,
		`"ingressRate": 10000000, "runtimeConfig": {"bandwidth": {"ingressRate": 99000000, "egressRate": 1000}}`: plain,
		`"shapedSubnets": ["10.0.0.0/8"], "runtimeConfig": {"bandwidth": {"ingressRate": 10000000}}`:             "rules: [{name: bandwidth, match: {src: 10.0.0.0/8}, rate: 10mbit}]",
		`"ingressRate": 10000000, "unshapedSubnets": ["10.0.0.0/8"]`:                                             `rules: [{name: "bandwidth:unshaped", match: {src: 10.0.0.0/8}}, {name: bandwidth, rate: 10mbit}]`,
	} {
		t.Run(keys, func(t *testing.T) {
			limits := limitsOf(t, keys)
			if len(limits) != 1 || limits[0].hook != loader.Egress {
				t.Fatalf("got %+v, want a limit on what the host sends", limits)
			}
			wantPolicy(t, limits[0].policed(), want)
		})
	}
	if limits := limitsOf(t, `"capabilities": {"bandwidth": true}, "policy": {}, "args": {}`); limits != nil {
		t.Errorf("got %+v, want no limit", limits)
	}
}

func TestOperatorsRulesGoUnderTheLimit(t *testing.T) {
	const rules = `{"rules": [{"name": "smtp", "match": {"dport": 25}, "conform": "drop"}, {"name": "packets", "rate": "1kpps"}]}`
	limits := limitsOf(t, `"ingressRate": 10000000, "policy": `+rules)
	wantPolicy(t, limits[0].policed(), rules)
	wantPolicy(t, limits[1].policed(), `
groups: [{name: bandwidth, rate: 10mbit}]
rules:
  - {name: smtp, match: {dport: 25}, conform: drop}
  - {name: packets, rate: 1kpps, parent: bandwidth}
  - {name: "bandwidth:rest", parent: bandwidth}`)
	if limits := limitsOf(t, `"policy": {"egress": `+rules+`}`); len(limits) != 1 || limits[0].side != upload {
		t.Errorf("got %+v, want a limit on uploads alone", limits)
	}
	limits = limitsOf(t, `"egressRate": 1000000, "policy": {"egress": {"rules": [
		{"name": "marks", "rate": "1kpps", "exceed": "dscp cs1"}, {"name": "drops", "rate": "1kpps"}]}}`)
	if got := limits[0].loopholes(); !slices.Equal(got, []string{"marks"}) {
		t.Errorf("the loopholes are %q", got)
	}
}

func TestDownloadsAreShapedWhereEveryRuleCan(t *testing.T) {
	const rate = `"ingressRate": 100000000`
	rules := func(keys string) string {
		return rate + `, "policy": {"ingress": {"rules": [{"name": "own", "rate": "1kpps"` + keys + `}]}}`
	}
	for keys, want := range map[string]string{
		rate:                              "rules: [{name: bandwidth, rate: 100mbit, exceed: delay}]",
		rate + `, "ingressBurst": 800000`: "rules: [{name: bandwidth, rate: 100mbit, burst: 100000, exceed: delay}]",
		rules(""): `
groups: [{name: bandwidth, rate: 100mbit, burst: 25000}]
rules: [{name: own, rate: 1kpps, parent: bandwidth, exceed: delay}, {name: "bandwidth:rest", parent: bandwidth, exceed: delay}]`,
		rules(`, "exceed": "drop"`):     "",
		rules(`, "peak-rate": "2kpps"`): "",
		`"egressRate": 100000000`:       "",
	} {
		switch policies := limitsOf(t, keys)[0].policies; {
		case len(policies) != 1+min(len(want), 1):
			t.Errorf("%s: got %d policies to try", keys, len(policies))
		case want != "":
			wantPolicy(t, policies[0], want)
		}
	}
}

func TestNoKindOfFrameEscapesAnUploadLimit(t *testing.T) {
	const length, ethertype, nextHeader, hopLimit, icmpType = 1000, 12, 20, 21, 54
	ip := testbed.UDP{Src: netip.MustParseAddr("2001:db8::1"), Length: length}.Frame()
	notIP, discovery := slices.Clone(ip), slices.Clone(ip)
	notIP[ethertype] = 0x88
	discovery[nextHeader], discovery[hopLimit], discovery[icmpType] = 58, 255, 135
	oracle, err := model.New(limitsOf(t, `"egressRate": 1000000`)[0].policed())
	if err != nil {
		t.Fatal(err)
	}
	for name, frame := range map[string][]byte{"IP": ip, "not IP": notIP, "neighbour discovery": discovery} {
		passed := 0
		for range 1000 {
			if !oracle.Run(0, frame, length).Dropped {
				passed++
			}
		}
		if want := 64 << 10 / length; passed != want {
			t.Errorf("%s: %d frames passed, want %d", name, passed, want)
		}
	}
}

func TestBadConfigurations(t *testing.T) {
	for keys, want := range map[string]string{
		`"ingresRate": 1000`:                         "the nearest known key is ingressRate",
		`"egress_rate": 1000`:                        "the nearest known key is egressRate",
		`"egressRate": "10M"`:                        "egressRate",
		`"egressRate": -1`:                           "egressRate",
		`"egressRate": 2000000000000`:                "egress",
		`"egressBurst": 1000`:                        "egressBurst is given without egressRate",
		`"egressRate": 1000, "shapedSubnets": ["x"]`: "shapedSubnets",
		`"shapedSubnets": ["10.0.0.0/8"], "unshapedSubnets": ["10.0.0.0/9"]`: "keep one",
		`"policy": "file.yaml"`:                                                 "policy must be an object",
		`"policy": {"egress": {"rules": []}, "rules": []}`:                      "beside ingress or egress",
		`"policy": {"rules": [{"name": "a", "brust": 1}]}`:                      "the nearest known key is burst",
		`"policy": {"rules": [{"name": "a"}]}, "shapedSubnets": ["10.0.0.0/8"]`: "policy cannot go with",
	} {
		_, _, err := readConfig([]byte("{" + keys + "}"))
		if refusal, ok := errors.AsType[*types.Error](err); !ok || !strings.Contains(refusal.Msg, want) {
			t.Errorf("%s: got %v, want %q", keys, err, want)
		}
	}
}
