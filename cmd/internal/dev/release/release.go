// Package release builds the releases from the clone's history, for the tests
// that hold today's code to what they promised.
package release

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Release is a commit that users run.
type Release struct {
	Commit string
	// Layout is the version of the state that it keeps in the kernel.
	Layout int
}

var (
	// All are the releases, the oldest first.
	All = []Release{{"df99f5e", 1}, {"163636e", 2}}
	// Last has every command, field and exported name of those before it.
	Last = All[len(All)-1]
)

// Source returns a folder that holds the release's source and its binary, policer. That is
// under $POLICER_RELEASED, or else under build/, where the first call makes it with git and Go.
func (r Release) Source() (string, error) {
	name := "release-" + r.Commit
	if built := os.Getenv("POLICER_RELEASED"); built != "" {
		return filepath.Join(built, name), nil
	}
	module, err := run("", "go", "env", "GOMOD")
	if err != nil {
		return "", err
	}
	root := filepath.Dir(module)
	folder := filepath.Join(root, "build", name)
	if _, err := os.Stat(folder); err == nil {
		return folder, nil
	}
	return folder, r.build(root, folder)
}

// Binary returns the path of the binary in [Release.Source].
func (r Release) Binary() (string, error) {
	folder, err := r.Source()
	return filepath.Join(folder, "policer"), err
}

// build renames the finished folder into place, since packages are tested side by side.
func (r Release) build(root, folder string) error {
	draft := fmt.Sprint(folder, ".", os.Getpid())
	if err := os.MkdirAll(draft, 0o755); err != nil {
		return err
	}
	defer os.RemoveAll(draft)
	for _, step := range [][]string{
		{"git", "-C", root, "archive", "--output", filepath.Join(draft, "source.tar"), r.Commit},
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
