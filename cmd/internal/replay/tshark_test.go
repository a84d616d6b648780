package replay

import (
	"cmp"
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
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/policytest"
	"github.com/xdp-policer/policer/policy"
)

// TestCapturesMeetTheRulesThatTsharkPredicts gives each packet a rule that spells
// out all that tshark reads in it.
func TestCapturesMeetTheRulesThatTsharkPredicts(t *testing.T) {
	dir := os.Getenv("POLICER_CAPTURES")
	if dir == "" {
		t.Skip("POLICER_CAPTURES names no folder of captures")
	}
	bedtest.Need(t, "tshark")
	paths, err := filepath.Glob(filepath.Join(dir, "*.pcap*"))
	if len(paths) == 0 {
		t.Fatalf("no captures in %s: %v", dir, err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			p, want := predict(t, path)
			onBothEngines(t, p, func(t *testing.T, engine Engine) {
				packets, err := capture.Open(path, nil)
				must(t, err)
				defer packets.Close()
				var trace strings.Builder
				result, err := (&Replay{Policy: p, Engine: engine, Trace: &trace}).Run(packets.Reader)
				must(t, err)
				if trace.String() != want || result.Malformed.Packets > 0 || want == "" {
					var rules strings.Builder
					_, _ = p.WriteTo(&rules)
					t.Errorf("%d malformed; got\n%swant\n%sunder\n%s", result.Malformed.Packets, &trace, want, &rules)
				}
			})
		})
	}
}

var tsharkFields = strings.Fields(`frame.protocols frame.len ieee8021ad.id ieee8021ad.svid vlan.id
	ip.src ip.dst ip.dsfield.dscp ip.proto ip.flags.mf ip.frag_offset ipv6.src ipv6.dst ipv6.tclass.dscp
	tcp.srcport tcp.dstport tcp.flags udp.srcport udp.dstport icmp.type icmpv6.type
	ip.ttl ipv6.hlim icmp.code icmpv6.code tcp.window_size_value udp.payload tcp.payload`)

func predict(t *testing.T, path string) (p *policy.Policy, trace string) {
	args := []string{"-n", "-r", path, "-o", "ip.defragment:FALSE", "-o", "ipv6.defragment:FALSE", "-T", "fields", "-E", "occurrence=f"}
	for _, field := range tsharkFields {
		args = append(args, "-e", field)
	}
	out, err := exec.CommandContext(t.Context(), "tshark", args...).Output()
	must(t, err)
	var matches, rules, lines []string
	for line := range strings.Lines(string(out)) {
		fields := map[string]string{}
		for i, value := range strings.Split(strings.TrimSuffix(line, "\n"), "\t") {
			fields[tsharkFields[i]] = value
		}
		match := matchOf(t, fields)
		if !slices.Contains(matches, match) {
			rules, matches = append(rules, fmt.Sprintf("- {name: r%d, match: {%s}}", len(rules), match)), append(matches, match)
		}
		lines = append(lines, fmt.Sprintf("%d r%d conform pass\n", len(lines)+1, slices.Index(matches, match)))
	}
	return policytest.Parse(t, "rules:\n"+strings.Join(rules, "\n")), strings.Join(lines, "")
}

func matchOf(t *testing.T, f map[string]string) string {
	var keys []string
	add := func(key, value string) {
		if value != "" {
			keys = append(keys, fmt.Sprintf("%s: %q", key, value))
		}
	}
	add("length", f["frame.len"])
	// A tag further in belongs to a tunnel's inner frame.
	if outer, _, _ := strings.Cut(f["frame.protocols"], ":mpls"); strings.Contains(outer, "vlan") || strings.Contains(outer, "ieee8021ad") {
		add("vlan", cmp.Or(f["ieee8021ad.id"], f["ieee8021ad.svid"], f["vlan.id"]))
	}
	layers := slices.DeleteFunc(strings.Split(f["frame.protocols"], ":")[1:], func(layer string) bool {
		return strings.HasPrefix(layer, "ipv6.") || slices.Contains([]string{"ethertype", "vlan", "ieee8021ad", "mpls", "pppoes", "ppp"}, layer)
	})
	layers = append(layers, "", "")
	network, transport := layers[0], layers[1]
	switch network {
	case "ip":
		add("dscp", f["ip.dsfield.dscp"])
		add("proto", f["ip.proto"])
		add("fragment", strconv.FormatBool(slices.Contains([]string{"1", "True"}, f["ip.flags.mf"]) || f["ip.frag_offset"] != "0"))
	case "ipv6":
		add("dscp", f["ipv6.tclass.dscp"])
		add("proto", map[string]string{"tcp": "6", "udp": "17", "icmpv6": "58"}[transport])
		add("fragment", strconv.FormatBool(strings.Contains(f["frame.protocols"], "ipv6.fraghdr")))
	default:
		add("family", "other")
		return strings.Join(keys, ", ")
	}
	add("src", f[network+".src"])
	add("dst", f[network+".dst"])
	add("sport", f[transport+".srcport"])
	add("dport", f[transport+".dstport"])
	add("icmp-type", f[transport+".type"])
	add("icmp-code", f[transport+".code"])
	add("ttl", f[network+".ttl"]+f[network+".hlim"])
	add("tcp-window", f[transport+".window_size_value"])
	if digits := f[transport+".payload"]; digits != "" {
		add("payload", "0:"+digits[:min(len(digits), 2*policy.LongestPayload)])
	}
	if transport == "tcp" {
		bits, err := strconv.ParseUint(f["tcp.flags"], 0, 16)
		must(t, err)
		flags := strings.Fields("fin syn rst psh ack urg ece cwr")
		for i := range flags {
			if bits>>i&1 == 0 {
				flags[i] = "!" + flags[i]
			}
		}
		add("tcp-flags", strings.Join(flags, ","))
	}
	return strings.Join(keys, ", ")
}
