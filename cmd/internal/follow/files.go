package follow

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	"github.com/xdp-policer/policer/policy"
)

// fileStates are by path, and nil for a file that is missing.
type fileStates map[string]fs.FileInfo

// note comes before a file is read, so that no change falls between the two.
func (s fileStates) note(path string) {
	s[path], _ = os.Stat(path) // reading the file gives the reason
}

// readPolicy notes every file that it needs, even where it fails.
func (s fileStates) readPolicy(path string) (*policy.Policy, error) {
	s.note(path)
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	p, err := policy.Parse(path, file)
	if err != nil {
		return nil, err
	}
	for _, list := range p.Lists {
		if filepath.IsAbs(list.File) {
			s.note(list.File)
		} else if list.File != "" {
			s.note(filepath.Join(filepath.Dir(path), list.File))
		}
	}
	if err := p.ReadLists(filepath.Dir(path)); err != nil {
		return nil, err
	}
	return p, nil
}

func (s fileStates) again() fileStates {
	now := fileStates{}
	for path := range s {
		now.note(path)
	}
	return now
}

func (s fileStates) equal(other fileStates) bool {
	return maps.EqualFunc(s, other, func(a, b fs.FileInfo) bool {
		if a == nil || b == nil {
			return a == b
		}
		return os.SameFile(a, b) && a.Size() == b.Size() && a.Mode() == b.Mode() && a.ModTime().Equal(b.ModTime())
	})
}
