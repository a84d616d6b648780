package outfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// WritePrivate is [Write] for a file that only its owner may read, and that is to outlast
// a power cut. It leaves signals to its caller, and clears away what a killed writer has left.
func WritePrivate(path string, write func(io.Writer) error) error {
	return writeBy(replacePrivately, path, nil, write)
}

func replacePrivately(path string, _ fs.FileMode, write func(io.Writer) error) error {
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return fmt.Errorf("creating %s: %w", path, errors.Unwrap(err))
	}
	defer folder.Close()
	prefix := "." + filepath.Base(path) + ".partial-"
	removeAbandoned(folder, prefix)
	file, err := os.CreateTemp(folder.Name(), prefix)
	if err != nil {
		return fmt.Errorf("creating %s: %w", path, errors.Unwrap(err))
	}
	defer file.Close()
	defer os.Remove(file.Name())
	_ = lock(file) // without it, a second writer at the same time makes this one fail
	if err := cmp.Or(buffered(file, write), file.Sync()); err != nil {
		if failure, ok := errors.AsType[*fs.PathError](err); ok && failure.Path == file.Name() {
			failure.Path = path
		}
		return err
	}
	return cmp.Or(os.Rename(file.Name(), path), folder.Sync())
}

// lock marks a partial file as being written, until its writer ends.
func lock(file *os.File) error { return unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) }

func removeAbandoned(folder *os.File, prefix string) {
	entries, _ := folder.ReadDir(0) // what is not found only stays
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), prefix) || !entry.Type().IsRegular() {
			continue
		}
		if file, err := os.Open(filepath.Join(folder.Name(), entry.Name())); err == nil {
			if lock(file) == nil {
				_ = os.Remove(file.Name())
			}
			file.Close()
		}
	}
}
