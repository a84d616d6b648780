package follow

import (
	"os"
	"path/filepath"
	"testing"
)

func TestListFilesAreFollowedToo(t *testing.T) {
	folder := t.TempDir()
	write := func(name, text string) string {
		path := filepath.Join(folder, name)
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
		return path
	}
	path := write("policy.yaml", "lists: [{name: blocked, file: blocked.txt}]\nrules: []")
	files := fileStates{}
	if _, err := files.readPolicy(path); err == nil || !files.equal(files.again()) {
		t.Fatalf("without its list, the policy gave %v, or seems to change by itself", err)
	}
	for entries, text := range []string{"# none", "192.0.2.1"} {
		write("blocked.txt", text)
		if files.equal(files.again()) {
			t.Errorf("writing %q went unseen", text)
		}
		if p, err := files.readPolicy(path); err != nil || len(p.Lists[0].Entries) != entries {
			t.Errorf("with %q, got %+v and %v", text, p, err)
		}
	}
}
