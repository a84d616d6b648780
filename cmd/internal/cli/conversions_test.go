package cli

import (
	"bytes"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/bedtest"
	"github.com/xdp-policer/policer/policy"
)

func TestManualConvertsOtherFormatsOfLists(t *testing.T) {
	samples := map[string]struct{ text, want string }{
		"drop_v4.json": {`{"cidr":"192.0.2.0/24","sblid":"SBL1","rir":"arin"}` + "\n" + `{"type":"metadata","records":1}`, "[192.0.2.0/24] []"},
		"ipset-save.txt": {
			"create bad hash:net family inet timeout 0\nadd bad 192.0.2.0/24 timeout 0\nadd bad 192.0.2.7 timeout 0 nomatch\nadd bad 203.0.113.1 timeout 90\n",
			"[192.0.2.0/24] [{203.0.113.1/32 1m30s}]",
		},
		"dshield-block.txt": {"#\n# top 20\nStart\tEnd\tNetblock\tAttacks\n192.0.2.0\t192.0.2.255\t24\t345\tSOME NET\tZZ\t-\n", "[192.0.2.0/24] []"},
		"delegated-apnic-latest": {
			"2|apnic|20260101|4|19830613|20251231|+1000\napnic|*|ipv4|*|2|summary\napnic|NZ|asn|64500|1|20020801|allocated\n" +
				"apnic|NZ|ipv4|198.18.255.0|768|20110412|allocated\napnic|AU|ipv4|192.0.2.0|256|20110811|assigned\napnic|NZ|ipv6|2001:db8::|32|20030101|allocated\n",
			"[198.18.255.0/24 198.19.0.0/23 2001:db8::/32] []",
		},
	}
	block := captured("(?s)### Other formats.*?```sh\n(.*?)\n```", page(t, "docs/lists.md"))[0]
	for line := range strings.SplitSeq(block, "\n") {
		words := strings.Fields(line)
		name := words[len(words)-1]
		bedtest.Need(t, words[0])
		var l policy.List
		if err := l.Read(name, strings.NewReader(samples[name].text)); err == nil || !strings.Contains(err.Error(), "Other formats") {
			t.Errorf("%s as it comes gave %v", name, err)
		}
		convert := exec.CommandContext(t.Context(), "sh", "-c", line)
		convert.Dir = t.TempDir()
		must(t, os.WriteFile(filepath.Join(convert.Dir, name), []byte(samples[name].text), 0o600))
		converted, err := convert.Output()
		must(t, err)
		must(t, l.Read(name, bytes.NewReader(converted)))
		if got := fmt.Sprint(slices.SortedFunc(slices.Values(l.Entries), netip.Prefix.Compare), l.Timed); got != samples[name].want {
			t.Errorf("%s gave %s", name, got)
		}
		delete(samples, name)
	}
	if len(samples) > 0 {
		t.Errorf("the manual does not convert %v", samples)
	}
}
