package subscribers

import (
	"strings"
	"testing"

	"github.com/xdp-policer/policer/policy"
)

// libreQoS reads the samples, after replacing pairs of texts in both.
func libreQoS(t *testing.T, direction Direction, oldNew ...string) (*policy.Policy, []string, error) {
	edited := func(name string) File {
		return File{name, strings.NewReader(strings.NewReplacer(oldNew...).Replace(sample(t, name)))}
	}
	return LibreQoS(edited("ShapedDevices.csv"), edited("network.json"), direction, Options{})
}

func TestLibreQoSDownload(t *testing.T) {
	p, _, err := libreQoS(t, Download)
	must(t, err)
	// 104 lies inside the prefix of 103, and under a virtual node. 103 asks for more than its node has.
	wantPolicy(t, p, `
groups:
  - {name: &hill Hill-Top-tjjwxu7k7c, description: Hill Top, rate: 1gbit, fair: children}
  - {name: Sector_1, rate: 250.5mbit, parent: *hill, fair: children, weight: 2}
rules:
  - {name: "104", description: Caretaker, match: {dst: 100.64.8.77}, rate: 50mbit, parent: *hill, guarantee: 1mbit}
  - name: "101"
    description: Bakery, Hauptstraße 4
    match: {dst: [100.64.0.1, 100.64.0.9, "2001:db8:0:100::/56"]}
    rate: 115mbit
    parent: Sector_1
    guarantee: 1mbit
  - {name: "102", description: Mill, match: {dst: 100.64.0.2}, rate: 10.5mbit, parent: Sector_1, guarantee: 500kbit}
  - {name: "103", description: School, match: {dst: [100.64.8.0/24, 100.64.0.4, "2001:db8:0:400::/56"]}, rate: 1gbit, parent: *hill, guarantee: 20mbit}
  - {name: "105", description: Depot, match: {dst: 100.64.0.6}, rate: 30mbit}`)
}

func TestLibreQoSUpload(t *testing.T) {
	p, _, err := libreQoS(t, Upload)
	must(t, err)
	r := p.Rules[2]
	if len(r.Match.Src) != 1 || r.Match.Dst != nil || r.Rate.String() != "2.5mbit" || r.Guarantee.String() != "250kbit" || p.Groups[1].Rate.String() != "50mbit" {
		t.Errorf("got:\n%s", printed(t, p))
	}
}

func TestLibreQoSWarnings(t *testing.T) {
	for want, edit := range map[string][]string{
		"row 3: its node is not in network.json": {"Radio,Sector_1", "Radio,Sector_9"},
		"row 7: the circuit has no address":      {"100.64.0.6", ""},
		`the minimums under "Sector_1" add up`:   {"0.5,0.25,10.5", "250,0.25,250"},
	} {
		_, warnings, err := libreQoS(t, Download, edit...)
		must(t, err)
		if len(warnings) != 1 || !strings.Contains(warnings[0], want) {
			t.Errorf("got %q, want %q", warnings, want)
		}
	}
}

func TestLibreQoSRefusals(t *testing.T) {
	for want, edit := range map[string][]string{
		"row 3, column 11 (Download Max Mbps): the rate is empty": {"10.5", ""},
		"row 3, column 14: the row has 14 cells":                  {"10.5", "10,5"},
		"row 5, column 5 (Parent Node): the circuit has another":  {"Annex,Hill Top", "Annex,Sector_1"},
		`no column "IPv6"`:                    {"IPv6", "v6"},
		"network.json:4: not valid JSON":      {"1000,", "1000,,"},
		"downloadBandwidthMbps is 0: give a ": {"250.5", "0"},
	} {
		_, _, err := libreQoS(t, Download, edit...)
		wantRefusal(t, err, want)
	}
}
