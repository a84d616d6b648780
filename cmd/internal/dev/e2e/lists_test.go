package e2e

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

const blockListed = "set b0 block --src @blocked --conform drop"

// wantBlocked sends a frame from each source. One that starts with "!" must pass.
func (h *host) wantBlocked(sources string) {
	h.t.Helper()
	for source := range strings.FieldsSeq(sources) {
		h.wantPassed(testbed.UDP{Src: netip.MustParseAddr(strings.TrimPrefix(source, "!"))}, 1, strings.Count(source, "!"))
	}
}

type listEntry struct {
	Prefix    string
	ExpiresIn int `json:"expires_in"`
}

func (h *host) entries() (entries []listEntry) {
	h.t.Helper()
	must(h.t, json.Unmarshal([]byte(h.ok("list show b0 blocked --json").output()), &entries))
	return entries
}

// listed returns the entries of the list "blocked", with a "*" after those that will expire.
func (h *host) listed() string {
	h.t.Helper()
	var words []string
	for _, e := range h.entries() {
		words = append(words, e.Prefix+strings.Repeat("*", min(e.ExpiresIn, 1)))
	}
	return strings.Join(words, " ")
}

func (h *host) wantListed(want string) {
	h.t.Helper()
	if got := h.listed(); got != want {
		h.t.Fatalf("the list holds %q, want %q", got, want)
	}
}

//kernels:chosen
func TestListChangesWhileThePolicyStays(t *testing.T) {
	t.Parallel()
	at(t, unlessShort(allPlaces, []string{"native", "egress"}), func(t *testing.T, h *host) {
		h.ok(blockListed).remarks("blocked is a new list")
		program := h.program()
		h.ok("list add b0 blocked 10.1.0.0/16 10.1.2.3 2001:db8:bad::/48")
		h.ok("list add b0 @blocked 10.2.0.1 10.1.2.3 --for 1h")
		h.wantListed("10.1.0.0/16 10.1.2.3 10.2.0.1* 2001:db8:bad::/48")
		h.wantBlocked("10.1.255.255 10.2.0.1 !10.2.0.2 2001:db8:bad::1 !2001:db8:bae::1")
		wantPhrases(t, h.ok("status b0").output(), "list blocked: 4 entries, 1 of them timed")

		h.ok("list remove b0 blocked 10.1.2.3 10.2.0.1 10.9.9.9").remarks("10.1.0.0/16 is still")
		h.ok("list add b0 blocked 10.3.0.1 --for 1ms")
		h.wantListed("10.1.0.0/16 2001:db8:bad::/48")
		h.wantBlocked("10.1.2.3 !10.2.0.1 !10.3.0.1")

		h.ok("list add b0 blocked 10.3.0.1 --for 1h")
		h.ok("list load b0 blocked " + file(t, "10.4.0.9/24 ; SBL1\r\n"))
		h.wantBlocked("10.4.0.1 !10.1.2.3 !10.3.0.1")
		if h.program() != program {
			t.Error("a change of entries loaded a program")
		}
	})
}

func TestMACAddressesMatchAndKeyBuckets(t *testing.T) {
	t.Parallel()
	at(t, allPlaces, func(t *testing.T, h *host) {
		h.ok("set b0 other --src-mac 0200.0000.000b --conform drop")
		h.ok("set b0 peer --src-mac 02-00-00-00-00-0A --dst-mac 02:00:00:00:00:0b --src 10.0.0.1-10.0.0.2 --per src-mac --rate 1/hour --burst 3")
		h.wantPassed(testbed.UDP{Src: h.newSource()}, 2, 2)
		h.wantPassed(testbed.UDP{Src: h.newSource()}, 5, 1)
		h.wantPassed(testbed.UDP{Src: h.newSource()}, 5, 5)
		wantPhrases(t, h.ok("flows b0").output(), "src-mac 02:00:00:00:00:0a")
		wantPhrases(t, h.ok("flows b0 --json").output(), `"key":{"src-mac":"02:00:00:00:00:0a"}`)
	})
}

func TestMistakesWithListsChangeNothing(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.policer("list add b0 blocked 10.0.0.1").exits(1).remarks("no policer")
	h.ok(blockListed)
	h.ok("list add b0 blocked 10.0.0.1")
	for args, phrase := range map[string]string{
		"list": "add, remove, load or show", "list b0": "add, remove, load or show", "list add b0 blocked": "missing PREFIX",
		"list add b0 bloked 10.0.0.2": "nearest is blocked", "list show b0 bloked": "nearest is blocked",
		"list add b0 blocked 10.0.0.2 nonsense": `"nonsense"`, "list add b0 blocked 10.0.0.2/8": "bits set",
		"list add b0 blocked 10.0.0.2 --for 0s": "1ms to", "list add b0 blocked @other": "only addresses",
		"list load b0 blocked " + file(t, "10.0.0.2\n\n10.0.0.256\n"): `:3: "10.0.0.256"`,
		"delete b0 @blocked": "rule block matches",
		"apply b0 " + file(t, "lists: [{name: blocked, file: missing.txt}]\nrules: []"): "has no file",
	} {
		h.policer(args).exits(2).remarks(phrase)
	}
	h.policer("list load b0 blocked /no/such/file").exits(1)
	h.wantListed("10.0.0.1")
	h.ok("delete b0 block")
	h.ok("delete b0 @blocked")
	h.wantShown("rules: []\n")
}

// listPolicy saves a policy beside the file of its list.
func listPolicy(t *testing.T, entries string) string {
	t.Helper()
	path := file(t, "lists: [{name: spare}, {name: blocked, file: feed.txt}]\nrules: [{name: block, match: {src: '@blocked'}, conform: drop}]")
	must(t, os.WriteFile(filepath.Join(filepath.Dir(path), "feed.txt"), []byte(entries), 0o644))
	return path
}

func TestApplyLoadsFilesAndKeepsEntries(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.ok(blockListed)
	h.ok("list add b0 blocked 10.0.0.1")
	h.ok("list add b0 blocked 10.0.0.2 10.0.0.3 --for 1h")
	h.apply("lists: [{name: spare}, {name: blocked}]\nrules: [{name: other, match: {src: '@blocked'}, conform: drop}]")
	h.wantBlocked("10.0.0.1 10.0.0.2")

	path := listPolicy(t, "10.0.0.3\n10.0.0.4\n")
	wantPhrases(t, h.ok("apply b0 --dry-run "+path).output(), "~ list blocked: gains 2 entries, loses 1 entry")
	h.wantListed("10.0.0.1 10.0.0.2* 10.0.0.3*")
	h.ok("apply b0 " + path)
	h.wantListed("10.0.0.2* 10.0.0.3 10.0.0.4")
	h.wantBlocked("!10.0.0.1 10.0.0.2 10.0.0.4")
	program := h.program()
	wantPhrases(t, h.ok("apply b0 "+file(t, h.shown())).output(), "no changes")
	if h.program() != program {
		t.Error("applying what show printed loaded a program")
	}

	// Only apply reads the file.
	must(t, os.Remove(filepath.Join(filepath.Dir(path), "feed.txt")))
	h.ok("set b0 web --dport 80 --rate 1mbit")
	h.ok("set b0 web --rate 2mbit")
	h.wantBlocked("10.0.0.2 10.0.0.4")
	wantPhrases(t, h.ok("__complete set b0 block --src @").output(), "@blocked")

	h.apply("rules: []")
	h.ok(blockListed)
	h.wantListed("")
}

func TestUndoneChangeBringsEntriesBack(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.ok(blockListed)
	h.ok("list add b0 blocked 10.0.0.1")
	before := h.shown()
	for _, path := range []string{listPolicy(t, "10.0.0.2"), file(t, "rules: []")} {
		h.ok("apply b0 --confirm 1s " + path)
		eventually(t, "the change is undone", func() bool { return h.shown() == before })
		h.wantBlocked("10.0.0.1 !10.0.0.2")
	}
	h.ok("apply b0 --confirm 1m " + listPolicy(t, "10.0.0.2"))
	h.ok("confirm b0")
	h.wantBlocked("!10.0.0.1 10.0.0.2")
}

func TestKillDuringListLoadLeavesTheOldEntriesOrTheNew(t *testing.T) {
	t.Parallel()
	const old, next = "10.0.0.1 2001:db8::1", "10.0.0.2 2001:db8::2"
	h := newHost(t)
	h.ok(blockListed)
	h.ok("list add b0 blocked " + old)
	load := "list load b0 blocked " + file(t, strings.ReplaceAll(next, " ", "\n"))
	seen := map[string]int{}
	for n, killed := 1, true; killed; n++ {
		_, killed = h.failNth(load, n, call.mayChangeState, func(process *os.Process) unix.Errno {
			_ = process.Kill()
			return unix.EINTR
		})
		held := h.listed()
		if h.wantBlocked(held); killed {
			seen[held]++
		}
		if held == next {
			h.ok("list load b0 blocked " + file(t, strings.ReplaceAll(old, " ", "\n")))
		}
	}
	if len(seen) != 2 || seen[old] == 0 || seen[next] == 0 {
		t.Errorf("the kills left %v, want both the old entries and the new, and nothing else", seen)
	}
}

// Each of these ranges is 100 prefixes.
func hundreds(count int) string {
	return lines("", count, func(i int) string { return fmt.Sprintf("%x::1-%[1]x:f:ffff:ffff:ffff:ffff:ffff:ffff\n", i+1) })
}

func TestListsHoldFourMillionEntriesInAll(t *testing.T) {
	t.Parallel()
	notWhenShort(t)
	h := newHost(t)
	h.ok("set b0 block --src @blocked,@spare --conform drop")
	h.ok("list load b0 spare " + file(t, hundreds(39_999)+lines("", 99, func(i int) string { return fmt.Sprintln(nthAddress(2 * i)) })))
	h.ok("list add b0 blocked 192.0.2.77 --for 1ms")
	h.ok("list add b0 spare 192.0.2.78")
	h.ok("list add b0 spare 192.0.2.78")
	for _, oneMore := range []string{
		"list add b0 blocked 192.0.2.79", "list load b0 blocked " + file(t, "192.0.2.79"),
		"apply b0 " + listPolicy(t, "192.0.2.79"), "apply b0 --dry-run " + listPolicy(t, "192.0.2.79"),
	} {
		h.policer(oneMore).exits(2).remarks("4,000,000")
	}
	h.wantBlocked(fmt.Sprintf("%s !%s 192.0.2.78 !192.0.2.79 9c3f:f::1 !9c3f:10::", nthAddress(2*98), nthAddress(2*98+1)))
}

func TestUndoneChangeLeavesWhatListCommandsDidMeanwhile(t *testing.T) {
	t.Parallel()
	for name, trial := range map[string]string{
		"kept":     file(t, "lists: [{name: blocked}]\nrules: [{name: other, match: {src: '@blocked'}, conform: drop}]"),
		"refilled": listPolicy(t, "10.0.0.9"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newHost(t)
			h.ok(blockListed)
			before := h.shown()
			h.ok("apply b0 --confirm 1s " + trial)
			// With no timer, the change stays on trial until the next writer of the policy.
			for _, timer := range h.leftRunning() {
				must(t, unix.Kill(timer, unix.SIGKILL))
			}
			h.ok("list load b0 blocked " + file(t, "10.0.0.1\n10.0.0.2"))
			h.ok("list add b0 blocked 10.0.0.3 --for 1h")
			h.ok("list remove b0 blocked 10.0.0.2")
			eventually(t, "the change is undone", func() bool { h.policer("attach b0"); return h.shown() == before })
			h.wantListed("10.0.0.1 10.0.0.3*")
			h.wantBlocked("10.0.0.1 !10.0.0.2 10.0.0.3 !10.0.0.9")
		})
	}
}

func (h *host) fed(input, args string) *process {
	h.t.Helper()
	p := h.command(args)
	p.Stdin = strings.NewReader(input)
	return h.run(p).exits(0)
}

// wantHoursLeft wants the entries of the list "blocked", each with its time left rounded up to hours.
func (h *host) wantHoursLeft(want string) {
	h.t.Helper()
	var words []string
	for _, e := range h.entries() {
		words = append(words, fmt.Sprint(e.Prefix, "=", (e.ExpiresIn+3599)/3600))
	}
	if got := strings.Join(words, " "); got != want {
		h.t.Errorf("the hours left are %q, want %q", got, want)
	}
}

func TestTimesAsBanToolsGiveThemAndShowPrintsThem(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.ok(blockListed)
	h.fed("10.0.0.1\n10.0.0.2,ssh\n10.0.0.3\n10.0.0.4", "list add b0 blocked - --for 7200")
	h.ok("list add b0 blocked 10.0.0.1 10.0.0.5 --for 1h --extend")
	h.ok("list add b0 blocked 10.0.0.2 --for 1w --extend")
	h.ok("list add b0 blocked 10.0.0.3 --for 1h")
	h.fed("10.0.0.4 # 1h left", "list remove b0 blocked -")
	h.ok("list add b0 blocked 10.0.0.6 --for -1")
	const hours = "10.0.0.1=2 10.0.0.2=168 10.0.0.3=1 10.0.0.5=1 10.0.0.6=0"
	h.wantHoursLeft(hours)
	wantPhrases(t, h.ok("attach b0").output(), "1 list of 5 entries")

	saved := h.ok("list show b0 blocked").output()
	h.fed("10.0.0.7\n10.0.0.8 # 1h left", "list load b0 blocked - --for 1d")
	h.wantHoursLeft("10.0.0.7=24 10.0.0.8=1")
	h.fed(saved, "list load b0 blocked -")
	h.wantHoursLeft(hours)
	h.fed("", "list load b0 blocked -")
	h.ok("apply b0 " + listPolicy(t, saved))
	h.wantHoursLeft(hours)
}

func TestWarningBeforeAListCutsTheHostOff(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	must(t, h.bed.Address())
	for _, gateway := range []netip.Addr{testbed.PeerIPv4, testbed.PeerIPv6} {
		must(t, h.namespace.Netlink.RouteAdd(&netlink.Route{LinkIndex: h.link().Attrs().Index, Gw: gateway.AsSlice()}))
	}
	wantQuiet := func(p *process) {
		t.Helper()
		if strings.Contains(p.stderr.String(), "warning") {
			t.Errorf("%s: %s", p.Cmd, &p.stderr)
		}
	}
	h.ok("set b0 friends --src @blocked")
	wantQuiet(h.ok("list add b0 blocked 198.51.0.0/16"))
	h.ok("apply b0 " + file(t, "lists: [{name: blocked}]\nrules: [{name: block, match: {src: '@blocked'}, conform: drop}]")).
		remarks("198.51.0.0/16 covers the subnet of b0, 198.51.100.0/24")
	wantQuiet(h.ok("list add b0 blocked 198.51.100.7 fe80::/10"))
	h.ok("list add b0 blocked 198.51.100.2 --for 1h").remarks("covers the gateway of b0, 198.51.100.2")
	h.fed("2001:db8::/32 # 5s left", "list load b0 blocked -").remarks("gateway of b0, 2001:db8:ffff::2", "subnet of b0, 2001:db8:ffff::/64")
	h.ok("apply b0 --dry-run "+listPolicy(t, "198.51.100.0/24\n10.0.0.0/2")).remarks("covers the subnet", "0.0.0.0/2 from the line 10.0.0.0/2")
	h.fed("10.0.0.0/2", "list add b0 blocked -").remarks("looks cut off")
}

// Linux 5.18 takes no batch for an array of maps.
func TestListsNeedNoBatchForAnArrayOfMaps(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	for _, args := range []string{blockListed, "list load b0 blocked " + file(t, "10.0.0.1")} {
		h.intercept(args, func(_ *os.Process, c call) unix.Errno {
			if c.isBPF(unix.BPF_MAP_UPDATE_BATCH) {
				return unix.EINVAL
			}
			return 0
		}).exits(0)
	}
	h.wantBlocked("10.0.0.1")
}

func TestListOfAnUndoneTrialLeavesNoEntries(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.ok("set b0 other --src @other")
	// The table then has room, so the trial's entry goes into the one that both policies share.
	h.ok("list add b0 other 10.0.0.2")
	before := h.shown()
	h.ok("apply b0 --confirm 3s " + file(t, "lists: [{name: other}, {name: blocked}]\nrules: []"))
	// On a busy machine the list may have gone already.
	h.policer("list add b0 blocked 10.0.0.1 --for 1h")
	eventually(t, "the change is undone", func() bool { return h.shown() == before })
	wantPhrases(t, h.ok("status b0").output(), "list other: 1 entry")
	h.ok(blockListed)
	h.wantListed("")
}

func TestBanOnOnePortHoldsWhereverItsListIsNamed(t *testing.T) {
	t.Parallel()
	at(t, []string{"native", "egress"}, func(t *testing.T, h *host) {
		h.ok(banning + " --dport 22 --ban-into @blocked").remarks("blocked is a new list")
		h.policer("delete b0 @blocked").exits(2).remarks("bans into")
		h.ok(blockListed + " --first")
		for source := range strings.FieldsSeq("10.0.0.1 10.0.0.2 10.0.0.3 10.0.0.4 2001:db8::1") {
			h.wantPassed(testbed.UDP{Src: netip.MustParseAddr(source), DstPort: 22, Length: 1200}, 1, 0)
		}
		h.ok("list add b0 blocked 10.0.0.1")
		h.ok("list add b0 blocked 10.0.0.2 --for 1ms")
		h.ok("list add b0 blocked 10.0.0.3 --for 1ms --extend")
		h.ok("list remove b0 blocked 10.0.0.4 2001:db8::1").remarks("2001:db8::/64 is still")
		h.ok("reset b0 web").remarks("stay in the list blocked")
		h.wantListed("10.0.0.1 10.0.0.3* 2001:db8::/64*")
		h.wantBlocked("10.0.0.1 !10.0.0.2 10.0.0.3 !10.0.0.4 2001:db8::2")
		wantPhrases(t, h.ok("status b0").output(), "ban 10min into @blocked", "3 entries, 2 of them timed")
		wantPhrases(t, h.ok("apply b0 "+file(t, h.shown())).output(), "no changes")
		h.fed("10.0.0.9", "list load b0 blocked -")
		h.wantBlocked("!10.0.0.3 !2001:db8::2 10.0.0.9")
	})
}
