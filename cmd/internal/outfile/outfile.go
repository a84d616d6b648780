// Package outfile writes a command's output file whole or not at all.
package outfile

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
)

// ErrOverwritesInput is the refusal to write over a file that is being read.
var ErrOverwritesInput = errors.New("is an input, and would be overwritten")

// Write makes the file at path, unless that is one of the inputs. The file takes
// its name only once it is complete, so a failure leaves what had that name before.
func Write(path string, inputs []fs.FileInfo, write func(io.Writer) error) error {
	return writeBy(replace, path, inputs, write)
}

func writeBy(replace func(string, fs.FileMode, func(io.Writer) error) error, path string, inputs []fs.FileInfo, write func(io.Writer) error) error {
	existing, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return replace(path, 0o666, write)
	case err != nil:
		return err
	case !existing.Mode().IsRegular(): // a pipe or a device must not be renamed over
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		return fill(file, write)
	case slices.ContainsFunc(inputs, func(input fs.FileInfo) bool { return os.SameFile(existing, input) }):
		return fmt.Errorf("%s %w: give another name", path, ErrOverwritesInput)
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return err
	}
	return replace(path, existing.Mode().Perm(), write)
}

func replace(path string, mode fs.FileMode, write func(io.Writer) error) error {
	partial := filepath.Join(filepath.Dir(path), ".policer-"+rand.Text())
	defer removeOnSignal(partial)()
	defer os.Remove(partial)
	file, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return fmt.Errorf("creating %s: %w", path, errors.Unwrap(err))
	}
	if err := fill(file, write); err != nil {
		return err
	}
	return os.Rename(partial, path)
}

func fill(file *os.File, write func(io.Writer) error) error {
	return cmp.Or(buffered(file, write), file.Close())
}

func buffered(file *os.File, write func(io.Writer) error) error {
	buffer := bufio.NewWriterSize(file, 64<<10)
	return cmp.Or(write(buffer), buffer.Flush())
}

// removeOnSignal ends the process itself, since the command may be blocked on its input.
func removeOnSignal(path string) (stop func()) {
	signals := make(chan os.Signal, 1)
	for _, s := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE} {
		if !signal.Ignored(s) {
			signal.Notify(signals, s)
		}
	}
	go func() {
		if s, ok := (<-signals).(syscall.Signal); ok {
			_ = os.Remove(path)
			os.Exit(128 + int(s))
		}
	}()
	return func() {
		signal.Stop(signals)
		close(signals)
	}
}
