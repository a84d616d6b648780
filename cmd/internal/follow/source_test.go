package follow

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// desk is a source of real files, on a clock of the test's.
type desk struct {
	*source
	t            *testing.T
	policy, list string
	now          time.Time
	fault        error
}

func ruleNamed(name string) string {
	return "lists: [{name: blocked, file: blocked.txt}]\nrules:\n  - name: " + name + "\n"
}

func newDesk(t *testing.T) *desk {
	folder := t.TempDir()
	d := &desk{t: t, policy: filepath.Join(folder, "policy.yaml"), list: filepath.Join(folder, "blocked.txt"), now: time.Now()}
	d.source = newSource(d.policy)
	d.write(d.policy, ruleNamed("first"))
	d.write(d.list, "192.0.2.1\n")
	d.poll(true)
	d.want("first [192.0.2.1/32]", "")
	return d
}

func (d *desk) write(path, text string) { must(d.t, os.WriteFile(path, []byte(text), 0o644)) }

func (d *desk) poll(force bool) {
	var next version
	d.now = d.now.Add(pollInterval)
	next, d.fault = d.refresh(d.now, force)
	d.latest.Store(&next)
}

// pass lets a time go by, and does something before each poll.
func (d *desk) pass(length time.Duration, meanwhile ...func()) {
	for range length / pollInterval {
		for _, do := range meanwhile {
			do()
		}
		d.poll(false)
	}
}

func (d *desk) want(offer, fault string) {
	d.t.Helper()
	v := d.latest.Load()
	got := fmt.Sprint(v.policy.Rules[0].Name, " ", v.policy.Lists[0].Entries)
	if !strings.HasPrefix(got, offer) || v.current != (fault == "") || !strings.Contains(fmt.Sprint(d.fault), fault) {
		d.t.Fatalf("the source offers %q (current: %t, fault: %v), want %q with the fault %q", got, v.current, d.fault, offer, fault)
	}
}

func TestBusyFileHoldsBackNothing(t *testing.T) {
	d, entries := newDesk(t), "10.0.0.2\n"
	d.write(d.policy, ruleNamed("second"))
	d.pass(1400*time.Millisecond, func() {
		entries += "10.0.0.2\n"
		d.write(d.list, entries)
	})
	d.want("second [10.0.0.2/32]", "")

	d.pass(2 * time.Second)
	last := d.latest.Load().policy
	if d.pass(5 * time.Second); d.latest.Load().policy != last {
		t.Error("files that stand still give new versions")
	}
}

func TestFileWrittenInStepsIsReadAtTheEnd(t *testing.T) {
	d := newDesk(t)
	d.write(d.list, "10.0.0.0/2")
	d.pass(holdStill)
	d.want("first [192.0.2.1/32]", "")
	d.write(d.list, "10.0.0.0/24")
	d.pass(time.Second)
	d.want("first [10.0.0.0/24]", "")
}

func TestLastGoodContentStaysWhileAWriterHasTheFile(t *testing.T) {
	d := newDesk(t)
	begin := func(path, half string) (finish func(rest string)) {
		writer, err := os.Create(path)
		must(t, err)
		fmt.Fprint(writer, half)
		return func(rest string) {
			fmt.Fprint(writer, rest)
			must(t, writer.Close())
			d.pass(time.Second)
		}
	}
	finish := begin(d.list, "10.0.0.0/2")
	d.write(d.policy, ruleNamed("second"))
	d.pass(time.Minute)
	d.poll(true)
	d.want("second [192.0.2.1/32]", "blocked.txt is open for writing")
	finish("4")
	d.want("second [10.0.0.0/24]", "")

	// Closing a file leaves its stamp as it is.
	finish = begin(d.policy, ruleNamed("third"))
	d.pass(time.Minute)
	d.want("second", "policy.yaml is open for writing")
	finish("")
	d.want("third", "")
}

func TestChangeOfTheSameSizeAndTimeIsSeen(t *testing.T) {
	d := newDesk(t)
	before, err := os.Stat(d.list)
	must(t, err)
	// Before Linux 6.13, the times of files move in steps of up to 10 ms.
	time.Sleep(20 * time.Millisecond)
	d.write(d.list, "192.0.2.2\n")
	must(t, os.Chtimes(d.list, time.Time{}, before.ModTime()))
	d.pass(time.Second)
	d.want("first [192.0.2.2/32]", "")
}

func TestBadFileHoldsBackOnlyItself(t *testing.T) {
	for fault, spoil := range map[string]func(path string) error{
		"not a regular file": func(path string) error { return unix.Mkfifo(path, 0o644) },
		"no such file":       func(string) error { return nil },
		"nonsense":           func(path string) error { return os.WriteFile(path, []byte("nonsense: 1"), 0o644) },
	} {
		d := newDesk(t)
		replace := func(path, other, text string) {
			must(t, os.Remove(path))
			must(t, spoil(path))
			must(t, os.RemoveAll(other))
			d.write(other, text)
			d.pass(time.Second)
		}
		replace(d.list, d.policy, ruleNamed("second"))
		d.want("second [192.0.2.1/32]", fault)
		must(t, os.RemoveAll(d.list))
		replace(d.policy, d.list, "")
		d.want("second []", fault)
	}
}

func TestOtherFilesDoNotRenewTimedEntries(t *testing.T) {
	d := newDesk(t)
	d.write(d.list, "10.0.0.1 # 1h0m0s left\n10.0.0.2 # 5s left\n")
	d.pass(time.Minute)
	d.write(d.policy, ruleNamed("second"))
	d.pass(time.Second)
	d.want("second []", "")
	if timed := d.latest.Load().policy.Lists[0].Timed; len(timed) != 1 || timed[0].ExpiresIn.Round(time.Minute) != 59*time.Minute {
		t.Errorf("after a minute, the timed entries are %v", timed)
	}
}

func TestPolicyWaitsForANewListsFile(t *testing.T) {
	d := newDesk(t)
	d.write(d.policy, strings.Replace(ruleNamed("second"), "blocked.txt", "blocked.txt.new", 1))
	d.pass(time.Second)
	d.want("first [192.0.2.1/32]", "list blocked")
	d.write(d.list+".new", "192.0.2.7")
	d.pass(time.Second)
	d.want("second [192.0.2.7/32]", "")
}
