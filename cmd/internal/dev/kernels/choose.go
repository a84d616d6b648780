package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
)

// marker, on a line above a test, says that its result depends on the kernel's version.
const marker = "//kernels:chosen"

// choice is the tests that are worth a guest's time on every change, and their folders.
type choice struct{ tests, packages []string }

// choose finds the tests that are marked, and those in files that only guests build.
func choose() (c choice, err error) {
	err = filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		// The last release's source is unpacked there.
		if path == "build" {
			return fs.SkipDir
		}
		if err != nil || !strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
		if err != nil {
			return err
		}
		forGuests := len(file.Comments) > 0 && hasLine(file.Comments[0], "//go:build guest")
		for _, declaration := range file.Decls {
			f, ok := declaration.(*ast.FuncDecl)
			if ok && strings.HasPrefix(f.Name.Name, "Test") && (forGuests || hasLine(f.Doc, marker)) {
				c.tests, c.packages = append(c.tests, f.Name.Name), append(c.packages, "./"+filepath.Dir(path))
			}
		}
		return nil
	})
	slices.Sort(c.packages)
	c.packages = slices.Compact(c.packages)
	return c, err
}

func hasLine(comment *ast.CommentGroup, line string) bool {
	return comment != nil && slices.ContainsFunc(comment.List, func(c *ast.Comment) bool { return c.Text == line })
}
