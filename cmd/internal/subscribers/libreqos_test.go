package subscribers

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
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
		"row 3: its node is not in network.json":                                             {"Radio,Sector_1", "Radio,Sector_9"},
		"row 7: the circuit has no address":                                                  {"100.64.0.6", ""},
		"row 5: 100mbit differs from 1200mbit in row 4":                                      {"20,10,1200,500,second", "20,10,100,500,second"},
		"row 3: a cell that is not in quotes holds one":                                      {"Radio", `24" dish`},
		"row 4: 100.64.8.1/24 has bits set after its prefix, and is taken for 100.64.8.0/24": {"100.64.8.0/24", "100.64.8.1/24"},
		`row 7: circuit "105" does not get 100.64.0.2/32, because circuit "102" in row 3`:    {"100.64.0.6", "100.64.0.2"},
		`the minimums under "Sector_1" add up`:                                               {"0.5,0.25,10.5", "250,0.25,250"},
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

func TestLibreQoSFilesAsItsIntegrationsWriteThem(t *testing.T) {
	clean, _, err := libreQoS(t, Download)
	must(t, err)
	for name, edit := range map[string][]string{
		"no unit in a heading": {" Mbps", ""},
		"snake case":           {"Circuit ID", "circuit_id", "Circuit Name", "circuit_name", "Parent Node", "parent_node", "Download Min Mbps", "download_min", "Download Max Mbps", "download_max_mbps"},
		"camel case":           {"Circuit ID", "circuitID", "Parent Node", "ParentNode", "Download Max Mbps", "DownloadMax (Mbps)"},
		"id for the anchor":    {",MAC,", ",id,", "Radio,Sector_1,", "Radio,,ap:1"},
		"a number for an id":   {",MAC,", ",Parent Node ID,", "Radio,Sector_1,", "Radio,,17", `"ap:1"`, "17"},
		"virtual by type":      {`"virtual": true`, `"type": "Virtual", "downloadBandwidthMbps": 1`},
		"two plans":            {"20,10,1200,500,second", "5,5,100,100,second"},
		"a bare quote":         {"Router,Sector_1", `24" dish,Sector_1`, "second building", `24" dish, north`},
		"host bits":            {"100.64.8.0/24", "100.64.8.9/24", "400::/56", "400::1/56"},
		"comments":             {"Circuit ID", "#Circuit ID,Old\nCircuit ID", "102,Mill", "# \"old\" mill\n102,Mill"},
		"a cell at the end":    {"30,5,", "30,5,,cake"},
	} {
		t.Run(name, func(t *testing.T) {
			p, _, err := libreQoS(t, Download, edit...)
			must(t, err)
			wantPolicy(t, p, printed(t, clean))
		})
	}
}

const devicesHeader = "Circuit ID,Circuit Name,Parent Node,IPv4,IPv6,Download Min,Download Max\n"

func TestLongestPrefixWinsAddressByAddress(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	address := func(n int) netip.Addr { return netip.AddrFrom4([4]byte{100, 64, 8, byte(n)}) }
	for range 300 {
		owners, rows := map[netip.Prefix]string{}, devicesHeader
		for range 12 {
			prefix := netip.PrefixFrom(address(random.IntN(64)), 26+random.IntN(7)).Masked()
			if owners[prefix] == "" {
				owners[prefix] = fmt.Sprint("c", random.IntN(4))
				rows += fmt.Sprintf("%s,,,%s,,1,10\n", owners[prefix], prefix)
			}
		}
		p, _, err := LibreQoS(File{"d", strings.NewReader(rows)}, File{"n", strings.NewReader("{}")}, Download, Options{})
		must(t, err)
		for n := range 65 {
			var got, want string
			for bits := 26; bits <= 32; bits++ {
				want = cmp.Or(owners[netip.PrefixFrom(address(n), bits).Masked()], want)
			}
			for _, r := range slices.Backward(p.Rules) {
				if len(r.Match.Dst) == 0 || slices.ContainsFunc(r.Match.Dst, func(p netip.Prefix) bool { return p.Contains(address(n)) }) {
					got = r.Name
				}
			}
			if got != want {
				t.Fatalf("%s goes to %q, want %q:\n%s\n%s", address(n), got, want, rows, printed(t, p))
			}
		}
	}
}

func TestMinimumsAreScaledDownToFit(t *testing.T) {
	const network = `{"site": {"downloadBandwidthMbps": 100, "children": {"ap": {"downloadBandwidthMbps": 50}}}, "calm": {"downloadBandwidthMbps": 100}}`
	rows := devicesHeader + "a,,ap,10.0.0.1,,40,50\nb,,ap,10.0.0.2,,40,50\nc,,ap,10.0.0.3,,20,50\nd,,site,10.0.0.4,,75,100\ne,,calm,10.0.0.5,,100,100\n"
	p, warnings, err := LibreQoS(File{"d", strings.NewReader(rows)}, File{"n", strings.NewReader(network)}, Download, Options{})
	must(t, err)
	var got []string
	for _, r := range p.Rules {
		got = append(got, r.Guarantee.String())
	}
	// Those under ap are halved, and then site has 100 of the 125 that are left.
	if want := []string{"16mbit", "16mbit", "8mbit", "60mbit", "100mbit"}; !slices.Equal(got, want) || len(warnings) != 1 {
		t.Errorf("got %q and the warnings %q, want %q", got, warnings, want)
	}
}
