package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/xdp-policer/policer/"

// layers lists folders from the bottom up. A package belongs to the longest one
// that holds it, and imports nothing from a later one. The binaries come before
// dev, so nothing under it can reach them.
var layers = []string{
	"internal/parallel", "internal/cidr", "policy", "internal", "policy/model", "loader/internal", "loader",
	"cmd/internal", "cmd/internal/cli", "cmd", "cmd/internal/dev",
}

func layerOf(path string) int {
	best := -1
	for i, folder := range layers {
		if strings.HasPrefix(path+"/", module+folder+"/") && (best < 0 || len(folder) > len(layers[best])) {
			best = i
		}
	}
	return best
}

func TestImportsRunOneWay(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"...").Output()
	if err != nil {
		t.Fatal(err)
	}
	var packages []string
	for line := range strings.Lines(string(out)) {
		paths := strings.Fields(line)
		importer := paths[0]
		packages = append(packages, importer)
		if layerOf(importer) < 0 {
			t.Errorf("%s is in no layer", importer)
		}
		for _, imported := range paths[1:] {
			if layerOf(imported) > layerOf(importer) {
				t.Errorf("%s imports %s, which is above it", importer, imported)
			}
		}
	}
	if !slices.Contains(packages, module+"cmd/policer") {
		t.Errorf("the binary is not among the packages: %s", packages)
	}
}
