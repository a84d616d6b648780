package e2e

import (
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"
)

// confirmWithin leaves the test time to act while the change is on trial.
const confirmWithin = 10 * time.Second

// onTrial replaces firstPolicy with secondPolicy from a session of its own, and then
// kills that session outright. It returns what show printed before, and now.
func (h *host) onTrial(within time.Duration) (before, trial string) {
	h.t.Helper()
	h.apply(firstPolicy)
	before = h.shown()

	session := command(h.t, "sh -c")
	applied := filepath.Join(h.t.TempDir(), "applied")
	session.Args = append(session.Args, `"$0" apply b0 "$1" --confirm "$2" && : >"$3" && exec sleep 100`,
		binary, file(h.t, secondPolicy), within.String(), applied)
	session.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	must(h.t, h.namespace.Start(session.Cmd))
	eventually(h.t, "apply has returned", func() bool {
		_, err := os.Stat(applied)
		return err == nil
	})
	must(h.t, syscall.Kill(-session.Process.Pid, syscall.SIGKILL))
	session.ended(session.Wait())

	if trial = h.shown(); trial == before {
		h.t.Fatal("the new policy is not in force")
	}
	return before, trial
}

// leftRunning lists the binary's processes in the host's namespace.
func (h *host) leftRunning() []int { return h.running(binary) }

func (h *host) running(path string) (pids []int) {
	h.t.Helper()
	ours, err := os.Readlink(h.namespace.Path())
	must(h.t, err)
	folders, err := filepath.Glob("/proc/[0-9]*")
	must(h.t, err)
	for _, folder := range folders {
		program, _ := os.Readlink(folder + "/exe")
		if namespace, _ := os.Readlink(folder + "/ns/net"); namespace == ours && program == path {
			pid, _ := strconv.Atoi(filepath.Base(folder))
			pids = append(pids, pid)
		}
	}
	return pids
}

func (h *host) awaitTimerEnd() {
	h.t.Helper()
	eventually(h.t, "the timer's process has ended", func() bool { return len(h.leftRunning()) == 0 })
}

func TestConfirmedChangeStays(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	_, trial := h.onTrial(time.Hour)
	h.policer("set b0 web --burst 9").exits(1).remarks("confirm")
	h.ok("confirm b0")
	h.awaitTimerEnd()
	h.wantShown(trial)
	h.wantEnforced(trial)
	h.policer("confirm b0").exits(1)
}

func TestUnconfirmedChangeIsRevertedAfterItsSessionDies(t *testing.T) {
	t.Parallel()
	notWhenShort(t)
	h := newHost(t)
	before, trial := h.onTrial(confirmWithin)
	h.wantEnforced(trial)
	h.awaitTimerEnd()
	h.wantShown(before)
	h.wantEnforced(before)
	h.policer("confirm b0").exits(1)
}

func TestOverdueChangeIsRevertedByTheNextWriter(t *testing.T) {
	t.Parallel()
	notWhenShort(t)
	h := newHost(t)
	before, _ := h.onTrial(confirmWithin)
	timers := h.leftRunning()
	if len(timers) != 1 {
		t.Fatalf("processes %v are left running, want one timer", timers)
	}
	must(t, syscall.Kill(timers[0], syscall.SIGKILL))
	time.Sleep(confirmWithin)

	h.ok("attach b0")
	h.wantShown(before)
	h.wantEnforced(before)
}
