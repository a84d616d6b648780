package outfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func TestAFileIsReplacedWholeOrNotAtAll(t *testing.T) {
	dir := t.TempDir()
	path, link := filepath.Join(dir, "file"), filepath.Join(dir, "link")
	if err := errors.Join(os.WriteFile(path, []byte("old"), 0o600), os.Symlink("file", link)); err != nil {
		t.Fatal(err)
	}
	input, err := os.Stat(path)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		inputs         []fs.FileInfo
		fails, wantErr error
		want           string
	}{
		{nil, io.ErrUnexpectedEOF, io.ErrUnexpectedEOF, "old"},
		{[]fs.FileInfo{nil, input}, nil, ErrOverwritesInput, "old"},
		{nil, nil, nil, "new"},
	} {
		err := Write(link, c.inputs, func(w io.Writer) error {
			_, err := io.WriteString(w, "new")
			return errors.Join(err, c.fails)
		})
		got, _ := os.ReadFile(path)
		files, _ := os.ReadDir(dir)
		if !errors.Is(err, c.wantErr) || string(got) != c.want || len(files) != 2 {
			t.Errorf("got %v, %q and files %v; want %v and %q", err, got, files, c.wantErr, c.want)
		}
	}
	if info, err := os.Stat(path); err != nil || info.Mode() != input.Mode() {
		t.Errorf("the file's mode was not kept: %v, %v", info, err)
	}
}
