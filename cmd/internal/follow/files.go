package follow

import (
	"io/fs"
	"maps"
	"os"
)

// fileStates are by path, and nil for a file that is missing.
type fileStates map[string]fs.FileInfo

func statesOf(path string) fileStates { return fileStates{path: nil}.again() }

func (s fileStates) again() fileStates {
	now := fileStates{}
	for path := range s {
		now[path], _ = os.Stat(path) // reading the file gives the reason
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
