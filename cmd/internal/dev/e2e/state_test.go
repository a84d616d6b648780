package e2e

import (
	"bytes"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/bedtest"
)

const statefulPolicy = `
lists: [{name: blocked}]
rules:
  - {name: block, match: {src: "@blocked"}, conform: drop}
  - {name: strict, match: {src: 192.0.2.3}, per: src, rate: 1gbit, burst: 1000, ban: 1h}
  - {name: quota, match: {proto: udp}, per: src, rate: 1/day, burst: 5}`

func udpFrom(address string) testbed.UDP { return testbed.UDP{Src: netip.MustParseAddr(address)} }

// earnState gives a host with statefulPolicy some of each kind of state.
func (h *host) earnState() {
	h.ok("list add b0 blocked 192.0.2.1 --for 1h45m")
	h.ok("list add b0 blocked 2001:db8::/32")
	h.wantPassed(udpFrom("192.0.2.2"), 3, 3)
	h.wantPassed(testbed.UDP{Src: netip.MustParseAddr("192.0.2.3"), Length: 1200}, 1, 0)
}

// wantState uses up the quota.
func (h *host) wantState() {
	h.t.Helper()
	if got := h.status().Rules[2].Conform.Packets; got != 3 {
		h.t.Errorf("the quota has counted %d packets, want 3", got)
	}
	wantPhrases(h.t, h.ok("list show b0 blocked").output(), "# 1h4", "2001:db8::/32\n")
	h.wantPassed(udpFrom("192.0.2.1"), 1, 0)
	h.wantPassed(udpFrom("192.0.2.2"), 5, 2)
	h.wantPassed(udpFrom("192.0.2.3"), 1, 0)
}

func TestStateMovesToAnotherHost(t *testing.T) {
	t.Parallel()
	first, second := newHost(t), hostAt(t, "egress")
	path := filepath.Join(t.TempDir(), "b0.state")
	first.policer("save b0 " + path).exits(1).remarks("no policer")
	first.apply(statefulPolicy)
	first.earnState()
	must(t, os.WriteFile(path, nil, 0o644))
	first.ok("save b0 " + path)
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 {
		t.Errorf("others can read the file: %v, %v", info.Mode(), err)
	}
	piped := func(state, args string) *process {
		p := second.command("restore b0 - " + args)
		p.Stdin = strings.NewReader(state)
		return second.run(p)
	}
	state := first.ok("save b0").output()

	second.ok("apply b0 " + file(t, statefulPolicy))
	piped(state[:len(state)-1], "").exits(1).remarks("cut off")
	piped("", "").exits(1).remarks("empty")
	piped(state, "--only list").exits(2).remarks("use lists, bans")
	second.policer("restore b0 " + path + "x").exits(1).remarks("no such file")
	wantPhrases(t, piped(state, "--only bans").exits(0).output(), "restored 0 list entries, 1 ban, 0 regulars, 0 buckets")
	if listed := second.ok("list show b0 blocked").output(); listed != "" {
		t.Errorf("the list has %q", listed)
	}
	wantPhrases(t, second.ok("restore b0 "+path).output(), "restored 2 list entries, 1 ban, 0 regulars, 1 bucket")
	second.wantState()

	first.ok("detach b0")
	first.policer("restore b0 " + path).exits(1).remarks("apply its policy first")
	first.apply("lists: [{name: blocked, file: " + file(t, "10.0.0.0/8") + "}]")
	first.ok("restore b0 "+path).remarks("left out 1 lasting entry of @blocked", "left out 1 ban of strict")
	if listed := first.ok("list show b0 blocked").output(); strings.Contains(listed, "2001") || !strings.Contains(listed, "192.0.2.1") {
		t.Errorf("a list with a file has %q", listed)
	}
}

func TestStateOfSeveralDevicesIsSavedOnceAndRestoredToAll(t *testing.T) {
	t.Parallel()
	b0, path := newHost(t), filepath.Join(t.TempDir(), "both.state")
	b1, apply := b0.addLink(), "apply b0,b1 "+file(t, statefulPolicy)
	b0.ok(apply)
	b0.earnState()
	for _, names := range [][2]string{{"b0,b1", "b1"}, {"b1", "b1,b0"}} {
		b0.ok("save " + names[0] + " " + path)
		b0.ok("detach b0,b1")
		b0.ok(apply)
		wantPhrases(t, b0.ok("restore "+names[1]+" "+path).output(), "restored 2 list entries, 1 ban, 0 regulars, 1 bucket")
	}
	// What was earned on one device holds on the other, and both use up the one quota.
	b1.wantState()
	b0.wantPassed(udpFrom("192.0.2.2"), 1, 0)

	b0.ok("detach b1")
	b0.policer("save b0,b1 " + path).exits(1).remarks("b1 has no policer")
	b0.policer("restore b0,b1 " + path).exits(1).remarks("b1 has no policer")
}

func TestKilledRestoreIsFinishedByTheNext(t *testing.T) {
	t.Parallel()
	h, path := newHost(t), filepath.Join(t.TempDir(), "b0.state")
	h.apply(statefulPolicy)
	h.earnState()
	h.ok("save b0 " + path)
	h.ok("detach b0")
	h.apply(statefulPolicy)
	writes := func(c call) bool { return c.isBPF(unix.BPF_PROG_TEST_RUN, unix.BPF_MAP_UPDATE_ELEM) }
	n := 1
	for ; ; n++ {
		if _, killed := h.failNth("restore b0 "+path, n, writes, killProcess); !killed {
			break
		}
	}
	if n < 4 {
		t.Errorf("only %d steps were intercepted", n-1)
	}
	h.wantState()
}

func killProcess(process *os.Process) unix.Errno {
	_ = process.Kill()
	return unix.EINTR
}

func TestFailedSaveLeavesThePreviousFile(t *testing.T) {
	t.Parallel()
	h, folder := newHost(t), t.TempDir()
	must(t, unix.Mount("tmpfs", folder, "tmpfs", 0, "size=64k"))
	t.Cleanup(func() { must(t, unix.Unmount(folder, unix.MNT_DETACH)) })
	path := filepath.Join(folder, "b0.state")
	h.apply(statefulPolicy)
	h.ok("save b0 " + path)
	previous, err := os.ReadFile(path)
	must(t, err)
	wantPrevious := func(files int) {
		t.Helper()
		entries, _ := os.ReadDir(folder)
		if now, _ := os.ReadFile(path); !bytes.Equal(now, previous) || len(entries) != files {
			t.Errorf("the file has changed, or the folder holds not %d files but %v", files, entries)
		}
	}
	h.earnState()
	for _, n := range []int{1, 5} {
		p, _ := h.failNth("save b0 "+path, n, func(c call) bool { return c.number == unix.SYS_BPF }, killProcess)
		p.exits(-1)
		wantPrevious(2)
	}
	if os.WriteFile(filepath.Join(folder, "filler"), make([]byte, 1<<20), 0o600) == nil {
		t.Fatal("the disk is not full")
	}
	h.policer("save b0 "+path).exits(1).remarks(path, "no space left")
	wantPrevious(2)
}

func TestRunKeepsTheStateInAFolder(t *testing.T) {
	t.Parallel()
	h, folder := newHost(t), filepath.Join(t.TempDir(), "state")
	args := "b0 " + file(t, statefulPolicy) + " --state " + folder
	start := func() *process {
		run := h.startRun(args)
		h.awaitPage(runAddress+"/metrics", fileApplied("b0", 1))
		return run
	}
	run := start()
	h.earnState()
	run.stop()
	h.ok("detach b0")
	run = start()
	h.wantState()
	wantPhrases(t, run.stop().output(), "b0: restored 2 list entries")

	h.ok("detach b0")
	must(t, os.Truncate(filepath.Join(folder, "b0.state"), 30))
	run = start()
	h.wantPassed(udpFrom("192.0.2.2"), 6, 5)
	run.stop().remarks("b0.state was not restored", "cut off")
}

func TestBillingRecipeCountsWhatPassed(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("jq"); err != nil {
		bedtest.Skip(t, "needs jq")
	}
	page, err := os.ReadFile("../../../../docs/recipes.md")
	must(t, err)
	line := regexp.MustCompile(`(?m)^policer (status eth0 --json \| .*@csv')$`).FindSubmatch(page)[1]
	h := newHost(t)
	h.ok("set b0 sub:1 --proto udp --rate 1/day --burst 2 --excess-burst 1")
	h.wantPassed(testbed.UDP{Src: h.newSource(), Length: 100}, 5, 3)
	script := file(t, binary+" "+strings.Replace(string(line), "eth0", "b0", 1))
	if got := h.run(command(t, "sh "+script)).exits(0).output(); got != "\"sub:1\",300\n" {
		t.Errorf("the recipe prints %q", got)
	}
}
