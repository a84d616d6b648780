// Package bedtest ties test beds to tests, and skips those that the machine cannot run.
package bedtest

import (
	"errors"
	"os"
	"os/exec"
	"testing"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

// New returns a bed that lasts as long as the test, or skips it for lack of privileges.
func New(t testing.TB) *testbed.Bed {
	t.Helper()
	bed, err := testbed.New()
	if errors.Is(err, os.ErrPermission) {
		Skip(t, "needs root: %v", err)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(bed.Close)
	return bed
}

// Receive counts what arrives on the bed's device until the test ends.
func Receive(t testing.TB, bed *testbed.Bed) *testbed.Receiver {
	t.Helper()
	receiver, err := bed.Receive()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(receiver.Close)
	return receiver
}

// Need skips the test unless the programs are installed.
func Need(t testing.TB, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			Skip(t, "needs %s, which is not installed", program)
		}
	}
}

// Skip skips the test, or fails it when CI=true: there, everything must run.
func Skip(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}
