package capture

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/report"
)

const progressInterval = 250 * time.Millisecond

// File is a capture that is read from a file or from standard input.
type File struct {
	*Reader
	Info  fs.FileInfo
	input *progressReader
}

// Open reads the header of the capture at path, or of standard input for "-".
// If terminal is not nil, a line on it shows how far reading has got.
func Open(path string, terminal io.Writer) (*File, error) {
	file, name := os.Stdin, "<stdin>"
	if path != "-" {
		var err error
		if file, err = os.Open(path); err != nil {
			return nil, fmt.Errorf("reading the capture: %w", err)
		}
		name = path
	}
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	f := &File{Info: info, input: &progressReader{file: file, size: info.Size(), terminal: terminal, due: time.Now().Add(progressInterval)}}
	if f.Reader, err = NewReader(name, f.input); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Close also wipes the line of progress.
func (f *File) Close() {
	f.input.show("")
	_ = f.input.file.Close()
}

type progressReader struct {
	file       *os.File
	size, read int64
	terminal   io.Writer
	due        time.Time
	shown      string
}

func (r *progressReader) Read(p []byte) (int, error) {
	n, err := r.file.Read(p)
	r.read += int64(n)
	if r.terminal != nil && time.Now().After(r.due) {
		r.due = time.Now().Add(progressInterval)
		line := "read " + report.Size(uint64(r.read))
		if r.read <= r.size { // not a pipe, nor a file that is still growing
			line += fmt.Sprintf(" of %s (%d%%)", report.Size(uint64(r.size)), 100*r.read/max(r.size, 1))
		}
		r.show(line)
	}
	return n, err
}

func (r *progressReader) show(line string) {
	if line != r.shown {
		fmt.Fprint(r.terminal, "\r\x1b[K", line)
		r.shown = line
	}
}
