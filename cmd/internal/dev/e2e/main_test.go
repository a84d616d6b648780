// Package e2e tests the built binary as an operator uses it, on real devices in
// private namespaces. It runs $POLICER_BINARY, or builds one.
package e2e

import (
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
)

// binary is the program under test, where an unprivileged user can run it too.
var binary string

// Some tests give up a thread, which must not be the main one.
func init() { runtime.LockOSThread() }

func TestMain(m *testing.M) {
	folder, err := os.MkdirTemp("", "policer-e2e")
	if err != nil {
		log.Fatal(err)
	}
	binary = filepath.Join(folder, "policer")
	provide := exec.Command("go", "build", "-o", binary, "../../../policer")
	if built := os.Getenv("POLICER_BINARY"); built != "" {
		provide = exec.Command("cp", built, binary)
	}
	if out, err := provide.CombinedOutput(); err != nil {
		log.Fatalf("%s: %v\n%s", provide, err, out)
	}
	for _, path := range []string{folder, binary} {
		if err := os.Chmod(path, 0o755); err != nil {
			log.Fatal(err)
		}
	}
	defer os.RemoveAll(folder)
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// unlessShort is full, or brief under -short, which the emulated guests use.
func unlessShort[T any](full, brief T) T {
	if testing.Short() {
		return brief
	}
	return full
}

// notWhenShort spares the emulated guests a test that they cannot run in time, or in
// which the kernel's version plays no part.
func notWhenShort(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("left out under -short")
	}
}
