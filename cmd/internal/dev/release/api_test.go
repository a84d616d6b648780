package release

import (
	"go/types"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"
)

const module = "github.com/xdp-policer/policer"

// exported loads the packages that another module can import.
func exported(t *testing.T, folder string) *apidiff.Module {
	t.Helper()
	config := &packages.Config{Dir: folder, Mode: packages.NeedName | packages.NeedTypes}
	loaded, err := packages.Load(config, module+"/policy/...", module+"/loader")
	if err != nil || packages.PrintErrors(loaded) > 0 {
		t.Fatalf("loading the packages in %s: %v", folder, err)
	}
	m := &apidiff.Module{Path: module}
	for _, p := range loaded {
		m.Packages = append(m.Packages, p.Types)
	}
	return m
}

func breaks(released, current *apidiff.Module) (found []string) {
	for _, change := range apidiff.ModuleChanges(released, current).Changes {
		if !change.Compatible {
			found = append(found, change.Message)
		}
	}
	return found
}

func TestGoAPIOfTheReleaseStillHolds(t *testing.T) {
	source, err := Last.Source()
	if err != nil {
		t.Fatal(err)
	}
	released, current := exported(t, source), exported(t, ".")
	for _, change := range breaks(released, current) {
		t.Errorf("this breaks programs written against %s: %s", Last.Commit, change)
	}

	// Had the release held one more name in each package, each must now be missed.
	for _, p := range released.Packages {
		p.Scope().Insert(types.NewVar(0, p, "Withdrawn", types.Typ[types.Int]))
	}
	if found := strings.Join(breaks(released, current), "\n"); strings.Count(found, "Withdrawn: removed") != 3 {
		t.Errorf("a name that went from each of three packages is reported as:\n%s", found)
	}
}
