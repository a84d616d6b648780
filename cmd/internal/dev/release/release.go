// Package release builds the last release from the clone's history, for the
// tests that hold today's code to what it promised.
package release

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Commit is the last release.
const Commit = "df99f5e"

// Source returns a folder under build/ that holds the release's source and its
// binary, policer. The first call makes it, with git and Go.
func Source() (string, error) {
	module, err := run("", "go", "env", "GOMOD")
	if err != nil {
		return "", err
	}
	root := filepath.Dir(module)
	folder := filepath.Join(root, "build", "release-"+Commit)
	if _, err := os.Stat(folder); err == nil {
		return folder, nil
	}
	return folder, build(root, folder)
}

// Binary returns the path of the release's binary: $POLICER_RELEASED, for a
// machine without the clone, or else the one in [Source].
func Binary() (string, error) {
	if path := os.Getenv("POLICER_RELEASED"); path != "" {
		return path, nil
	}
	folder, err := Source()
	return filepath.Join(folder, "policer"), err
}

// build renames the finished folder into place, since packages are tested side by side.
func build(root, folder string) error {
	draft := fmt.Sprint(folder, ".", os.Getpid())
	if err := os.MkdirAll(draft, 0o755); err != nil {
		return err
	}
	defer os.RemoveAll(draft)
	for _, step := range [][]string{
		{"git", "-C", root, "archive", "--output", filepath.Join(draft, "source.tar"), Commit},
		{"tar", "--extract", "--file", "source.tar"},
		{"go", "build", "-trimpath", "-buildvcs=false", "-o", "policer", "./cmd/policer"},
	} {
		if _, err := run(draft, step...); err != nil {
			return err
		}
	}
	if err := os.Rename(draft, folder); !os.IsExist(err) {
		return err
	}
	return nil
}

func run(folder string, words ...string) (string, error) {
	var complaints strings.Builder
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Dir, cmd.Stderr = folder, &complaints
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &complaints)
	}
	return strings.TrimSpace(string(out)), nil
}
