package cli

import (
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/cmd/internal/review"
	"github.com/xdp-policer/policer/policy"
	"github.com/xdp-policer/policer/policy/model"
)

func recipe(t *testing.T, title string) string {
	t.Helper()
	_, rest, found := strings.Cut(page(t, "docs/recipes.md"), "\n## "+title)
	if !found {
		t.Fatalf("there is no recipe %q", title)
	}
	text, _, _ := strings.Cut(rest, "\n## ")
	return text
}

func TestDNSRecipeServesOthersUnderAFlood(t *testing.T) {
	for name, flood := range map[string]func(n int) testbed.UDP{
		"a known resolver's address": func(int) testbed.UDP { return testbed.UDP{Src: netip.MustParseAddr("192.0.2.1")} },
		"a reflection": func(n int) testbed.UDP {
			return testbed.UDP{Src: netip.AddrFrom4([4]byte{byte(1 + n%100), byte(n >> 8), byte(n), 1}), SrcPort: 123}
		},
	} {
		oracle, err := model.New(policiesIn(t, recipe(t, "A DNS server under"))[0])
		must(t, err)
		passes := func(n int, query testbed.UDP) bool {
			query.DstPort = 53
			frame := query.Frame()
			return !oracle.Run(uint64(n)*uint64(time.Microsecond), frame, len(frame)).Dropped
		}
		// A tenth of a second of this is more than the total's burst.
		const packets = 100_000
		passed := 0
		for n := range packets {
			if passes(n, flood(n)) {
				passed++
			}
			for _, client := range []string{"192.0.2.2", "203.0.113.1"} {
				if n%10_000 == 9999 && !passes(n, testbed.UDP{Src: netip.MustParseAddr(client)}) {
					t.Errorf("under %s, %s lost a query", name, client)
				}
			}
		}
		if passed > packets/50 {
			t.Errorf("%d of %d packets of %s passed", passed, packets, name)
		}
	}
}

func TestAnswersRecipeSparesTheVictimsOwnQueries(t *testing.T) {
	oracle, err := model.New(policiesIn(t, recipe(t, "A DNS server's answers"))[0])
	must(t, err)
	passes := func(n, length int) bool {
		frame := testbed.UDP{Src: netip.MustParseAddr("198.51.100.1"), Dst: netip.MustParseAddr("203.0.113.1"), SrcPort: 53, Length: length}.Frame()
		return !oracle.Run(uint64(n)*uint64(10*time.Microsecond), frame, len(frame)).Dropped
	}
	const answers = 5000
	large, small := 0, 0
	for n := range answers {
		if passes(n, 1200) {
			large++
		}
		if passes(n, 200) {
			small++
		}
	}
	if large > answers/50 || small != answers {
		t.Errorf("of %d answers of each size, %d large and %d small ones passed", answers, large, small)
	}
}

func TestOverheadsThatSellIPBytes(t *testing.T) {
	const shortestFrame, tag, pppoe = 60, 4, 8
	headers := map[string]int{"Ethernet": 14, "one VLAN tag": 14 + tag, "QinQ": 14 + 2*tag, "PPPoE": 14 + pppoe, "PPPoE in QinQ": 14 + 2*tag + pppoe}
	_, text, _ := strings.Cut(recipe(t, "ISP subscribers"), "To sell IP bytes")
	text, _, _ = strings.Cut(text, "The last column")
	rows := tableIn(text)
	for _, row := range rows {
		header := headers[row["Link"]]
		if row["`overhead`"] != strconv.Itoa(-header) || row["A received IP packet costs at least"] != strconv.Itoa(shortestFrame-header) {
			t.Errorf("%v: the link's headers take %d bytes", row, header)
		}
	}
	if len(rows) != len(headers) {
		t.Errorf("found %d rows", len(rows))
	}
}

// Each page's set commands build on each other, device by device.
func TestManualsSetCommandsDrawNoWarning(t *testing.T) {
	inEachPage(t, 12, func(t *testing.T, text string) (found int) {
		devices := map[string]*policy.Policy{}
		for _, line := range captured(`(?m)^(?:\$ )?(?:sudo )?policer set (.*)`, strings.ReplaceAll(text, "\\\n", "")) {
			words := shellWords(line)
			if devices[words[0]] == nil {
				devices[words[0]] = &policy.Policy{}
			}
			// One that edits what a file or another page has made is left out.
			p := devices[words[0]].Clone()
			if afterSetWords(p, words[1:]) != nil || p.Validate() != nil {
				continue
			}
			devices[words[0]], found = p, found+1
			warnings := review.RuleWarnings(p, words[1], review.Ethernet)
			if i := indexOfName(p.Rules, words[1]); i >= 0 {
				order, _ := review.OrderOf(p.Rules, i)
				warnings = append(warnings, order...)
			}
			for _, warning := range warnings {
				t.Errorf("policer set %s: %s", line, warning)
			}
		}
		return found
	})
}
