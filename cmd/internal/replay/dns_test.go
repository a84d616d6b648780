package replay

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/xdp-policer/policer/cmd/internal/capture"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/bedtest"
	"github.com/xdp-policer/policer/policy"
)

// reading is what tshark finds in a query, or what a rule asks for, by policy key.
type reading map[string]string

func (rule reading) takes(query reading) bool {
	for key, value := range rule {
		found, has := query[key]
		if found != value && (key != "dns-zone" || !has || value != "." && !strings.HasSuffix(found, "."+value)) {
			return false
		}
	}
	return true
}

func readQueries(t *testing.T, path string) (queries []reading) {
	args := []string{"-n", "-r", path, "-T", "fields", "-E", "occurrence=f"}
	for field := range strings.FieldsSeq("ip.ttl ipv6.hlim ip.len ipv6.plen udp.payload dns.qry.type dns.qry.name") {
		args = append(args, "-e", field)
	}
	out, err := exec.CommandContext(t.Context(), "tshark", args...).Output()
	must(t, err)
	for line := range strings.Lines(string(out)) {
		f := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		q := reading{"ttl": f[0] + f[1], "ip-length": f[2]}
		if behindHeader, err := strconv.Atoi(f[3]); err == nil {
			q["ip-length"] = strconv.Itoa(40 + behindHeader)
		}
		if isUDP := f[4] != ""; isUDP {
			q["payload"] = "2:" + f[4][4:24]
			if f[5] != "" && f[6] != "<Name too long>" {
				q["dns-type"], q["dns-zone"] = f[5], strings.ToLower(f[6])
			}
		}
		queries = append(queries, q)
	}
	return queries
}

// rulesFrom has a rule for some keys of every twentieth query, with its name or a zone above that.
func rulesFrom(queries []reading) (rules []reading) {
	choices := [][]string{{"dns-zone"}, {"dns-zone", "dns-type", "ttl"}, {"dns-type", "ip-length", "payload"}}
	for i := 0; i < len(queries); i += 20 {
		rule := reading{}
		for _, key := range choices[i%len(choices)] {
			rule[key] = queries[i][key]
		}
		if labels := strings.Split(rule["dns-zone"], "."); len(labels) > 1 {
			rule["dns-zone"] = strings.Join(labels[i/20%len(labels):], ".")
		}
		rules = append(rules, rule)
	}
	return append(rules, reading{"dns-type": "1"}, reading{"dns-type": "28"}, reading{"dns-zone": "."}, reading{})
}

func TestRealQueriesMeetTheRulesThatTsharkPredicts(t *testing.T) {
	dir := os.Getenv("POLICER_DATA")
	if dir == "" {
		t.Skip("POLICER_DATA names no folder with dns-queries.pcap.gz")
	}
	bedtest.Need(t, "tshark")
	t.Parallel()
	path := filepath.Join(dir, "dns-queries.pcap.gz")
	queries, p := readQueries(t, path), &policy.Policy{}
	rules := slices.DeleteFunc(rulesFrom(queries), func(rule reading) bool {
		r := policy.Rule{Name: fmt.Sprint("r", len(p.Rules))}
		for key, value := range rule {
			if strings.Contains(value, ",") || r.Set(key, value) != nil { // not every name that is asked for is a zone
				return true
			}
		}
		p.Rules = append(p.Rules, r)
		return false
	})
	if len(rules) < 300 {
		t.Fatalf("%d queries gave only %d rules", len(queries), len(rules))
	}
	want := make([]string, len(queries))
	for i, q := range queries {
		want[i] = fmt.Sprintf("%d r%d conform pass\n", i+1, slices.IndexFunc(rules, func(r reading) bool { return r.takes(q) }))
	}
	onBothEngines(t, p, func(t *testing.T, engine Engine) {
		packets, err := capture.Open(path, nil)
		must(t, err)
		defer packets.Close()
		var trace strings.Builder
		_, err = (&Replay{Policy: p, Engine: engine, Trace: &trace}).Run(packets.Reader)
		must(t, err)
		got := slices.Collect(strings.Lines(trace.String()))
		if len(got) != len(want) {
			t.Fatalf("%d packets, of which tshark finds %d", len(got), len(want))
		}
		for i := range got {
			if got[i] != want[i] {
				t.Errorf("%q: got %q, want %q", queries[i], got[i], want[i])
			}
		}
	})
}
