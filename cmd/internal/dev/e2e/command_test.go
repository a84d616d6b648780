package e2e

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// patience bounds every wait. It is there to end a hang, not to measure speed.
const patience = 2 * time.Minute

// process is a command and, once it has ended, what it printed.
type process struct {
	*exec.Cmd
	t              *testing.T
	stdout, stderr strings.Builder
}

// command prepares a line of words, of which the first is the program.
func command(t *testing.T, line string) *process {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	words := strings.Fields(line)
	p := &process{Cmd: exec.CommandContext(ctx, words[0], words[1:]...), t: t}
	p.Stdout, p.Stderr, p.WaitDelay = &p.stdout, &p.stderr, patience
	return p
}

func policer(t *testing.T, args string) *process { return command(t, binary+" "+args) }

// ended takes the error of Run or Wait, and fails the test if the process never ran.
func (p *process) ended(err error) *process {
	p.t.Helper()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
		p.t.Fatalf("%s: %v", p.Cmd, err)
	}
	return p
}

func (p *process) exits(code int) *process {
	p.t.Helper()
	if p.ProcessState.ExitCode() != code {
		p.t.Fatalf("%s: %v, want exit status %d\n%.2000s%.2000s", p.Cmd, p.ProcessState, code, &p.stdout, &p.stderr)
	}
	return p
}

// remarks wants each phrase on stderr.
func (p *process) remarks(phrases ...string) *process {
	p.t.Helper()
	wantPhrases(p.t, p.stderr.String(), phrases...)
	return p
}

func (p *process) output() string { return p.stdout.String() }

func wantPhrases(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("want %q in:\n%.2000s", phrase, text)
		}
	}
}

// file saves a policy and returns its path.
func file(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "policy.yaml")
	must(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Since(start) > patience {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
