//go:build long

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/bedtest"
)

// listsRecipe returns the blocks of code under a heading of the manual, for this binary and device.
func listsRecipe(t *testing.T, heading string) (blocks []string) {
	t.Helper()
	page, err := os.ReadFile("../../../../docs/lists.md")
	must(t, err)
	_, section, _ := strings.Cut(string(page), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, block := range regexp.MustCompile("(?s)```[a-z]+\n(.*?)```").FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, strings.NewReplacer("policer ", binary+" ", "eth0", "b0").Replace(block[1]))
	}
	return blocks
}

// hoursLeft is rounded up. It is 0 for an entry that lasts, and -1 for one that is missing.
func (h *host) hoursLeft(list, address string) int {
	for line := range strings.Lines(h.ok("list show b0 " + list).output()) {
		if words := append(strings.Fields(line), "#", "0s"); words[0] == address {
			left, err := time.ParseDuration(words[2])
			must(h.t, err)
			return int((left + time.Hour - 1) / time.Hour)
		}
	}
	return -1
}

func TestRecipeForFail2ban(t *testing.T) {
	bedtest.Need(t, "fail2ban-server", "fail2ban-client")
	h, recipe, dir := newHost(t), listsRecipe(t, "fail2ban"), t.TempDir()
	h.run(command(t, recipe[1])).exits(0)

	// The distribution's jails and filters, with every path in this test's folder.
	must(t, os.CopyFS(dir, os.DirFS("/etc/fail2ban")))
	must(t, os.RemoveAll(filepath.Join(dir, "jail.d")))
	for name, text := range map[string]string{
		"action.d/policer.conf": recipe[0],
		"auth.log":              "",
		"fail2ban.local":        "[DEFAULT]\nlogtarget = DIR/log\nsocket = DIR/socket\npidfile = DIR/pid\ndbfile = DIR/db\n",
		"jail.local": "[DEFAULT]\nbanaction = policer\nusedns = no\nignoreself = false\nbackend = polling\n" +
			"[sshd]\nenabled = true\nbackend = polling\nlogpath = DIR/auth.log\nmaxretry = 2\nbantime = 1h\nbantime.increment = true\n",
	} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(strings.ReplaceAll(text, "DIR", dir)), 0o600))
	}
	own := fmt.Sprintf(" -c %[1]s -s %[1]s/socket -p %[1]s/pid ", dir)
	client := func(args string) *process { return h.run(command(t, "fail2ban-client"+own+args)) }
	server := command(t, "fail2ban-server"+own+"-f start")
	must(t, h.namespace.Start(server.Cmd))
	t.Cleanup(func() {
		if said, err := os.ReadFile(filepath.Join(dir, "log")); t.Failed() {
			t.Log(string(said), err)
		}
	})
	eventually(t, "the jail runs", func() bool { return client("status sshd").ProcessState.Success() })

	log, err := os.OpenFile(filepath.Join(dir, "auth.log"), os.O_WRONLY|os.O_APPEND, 0)
	must(t, err)
	defer log.Close()
	// The filter takes the lines of one process for those of one client.
	pid := 1000
	guess := func(address string) {
		pid++
		line := fmt.Sprintf("%s host sshd[%d]: Failed password for root from %s port 4242 ssh2\n", time.Now().Format(time.Stamp), pid, address)
		_, err := log.WriteString(line + line)
		must(t, err)
	}
	await := func(address string, hours int) {
		eventually(t, fmt.Sprint(address, " has ", hours, " hours left"), func() bool { return h.hoursLeft("sshd", address) == hours })
	}
	for _, address := range []string{"203.0.113.5", "2001:db8::5"} {
		guess(address)
		await(address, 1)
	}
	h.wantBlocked("203.0.113.5 2001:db8::5 !203.0.113.6")
	client("set sshd unbanip 203.0.113.5").exits(0)
	await("203.0.113.5", -1)
	h.wantBlocked("!203.0.113.5")

	t.Log("a second ban is longer, and one without an end lasts")
	client("set sshd bantime 2").exits(0)
	guess("203.0.113.7")
	await("203.0.113.7", 1)
	await("203.0.113.7", -1)
	eventually(t, "the ban is over", func() bool { return !strings.Contains(client("status sshd").output(), "203.0.113.7") })
	client("set sshd bantime 3600").exits(0)
	guess("203.0.113.7")
	await("203.0.113.7", 2)
	client("set sshd bantime -1").exits(0)
	guess("203.0.113.8")
	await("203.0.113.8", 0)

	client("stop").exits(0)
	server.ended(server.Wait()).exits(0)
	h.wantBlocked("!2001:db8::5 !203.0.113.7 !203.0.113.8")
}

// The bouncer passes an action, a decision's address or range, its seconds, its reason and its JSON.
func TestRecipeForCrowdSec(t *testing.T) {
	h, script := newHost(t), file(t, listsRecipe(t, "CrowdSec")[0])
	h.ok("set b0 bans --src @crowdsec --conform drop")
	for _, args := range []string{"add 203.0.113.5 14399", "add 203.0.113.5 60", "add 192.0.2.0/24 60", "add 203.0.113.6 60", "del 203.0.113.6 -3", "add 203.0.113.7 -1"} {
		h.run(command(t, "sh "+script+" "+args+" crowdsecurity/ssh-bf {}")).exits(0)
	}
	h.wantBlocked("203.0.113.5 192.0.2.9 !203.0.113.6 !203.0.113.7")
	if hours := h.hoursLeft("crowdsec", "203.0.113.5"); hours != 4 {
		t.Errorf("%d hours are left", hours)
	}
}
